"""`train` in experiments."""

import contextlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import polars
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.blocks import marks, shares
from protocols.blocks.shares import StoredJoin
from protocols.models import registry
from protocols.models.holdout import lot_cut
from protocols.models.model import ModelHalf, prediction
from protocols.models.regression.shape import GROUP_ROWS
from protocols.roles import CLIENT, PROVIDER
from protocols.tables.encode.encoding import FRACTION_BITS
from protocols.train.settings import TrainSettings
from protocols.trials import generated, plain
from runtime import logs
from runtime.job import Catalog
from runtime.protocol.steps import seats_of
from runtime.sim.experiments.design import Point
from runtime.sim.experiments.trials import Trial, WrongAnswerError
from runtime.store.rowfile import read_rows
from runtime.store.store import Store

_ALLOWED_AUC_LOSS = 0.1  # Against the true form of the generated labels, for a model that must find it.
_ALLOWED_REACHES = 3  # Of a 95% interval: six deviations.


def _opened(
    joins: list[StoredJoin], halves: dict[str, ModelHalf], rows: int, part: float
) -> tuple[Floats, Floats, Floats]:
    """Of so many training rows of an exact regression: features, labels and logits."""

    def added(side: str, what: str = "") -> NDArray[np.int64]:
        each = [read_rows(shares.file_of(own.item.path, side, what)) for own in joins]
        return np.asarray(np.sum(each, axis=0)).view(np.int64)

    training = np.arange(rows)
    if joins[0].sealed:
        training = np.flatnonzero(np.sum([own.marks() for own in joins], 0)[:, marks.LOT] < lot_cut(part))
    if len(training) != rows:
        raise WrongAnswerError("the number of training rows is not that of the lots")
    columns, logits = [], np.zeros(rows)
    for side, half in halves.items():
        words, cells = half.encoding.words, np.ldexp(added(side)[training], -FRACTION_BITS)
        values = cells * [word.scale for word in words] + [word.shift for word in words]
        logits += half.linear(half.encoding)(values[:, : half.encoding.features])
        if half.keep == "all" and (absent := added(side, shares.PRESENT)[training] == 0).sum() >= GROUP_ROWS:
            logits += half.absence * absent[:, 0]
            columns.append(absent * 1.0)
        columns.append(values)
    table = np.hstack(columns)
    return table[:, :-1], table[:, -1], logits


def _logits(table: polars.DataFrame, half: ModelHalf) -> Floats:
    """A generated record has no empty cell."""
    found = table[half.encoding.columns[0].name].is_not_null()
    logits = np.full(len(table), half.no_record(half.encoding))
    logits[found.to_numpy()] = plain.scores(table.filter(found), half, half.encoding)
    return logits


def _check_metrics(
    folder: Path, store: Store, halves: list[ModelHalf], metrics: dict[str, Any], part: float
) -> dict[str, float]:
    """The halves must rank the plaintext join well, and as the report says of its held-out rows."""
    table, own = generated.plain_join(folder, len(halves) - 1), halves[-1]
    labels = table[generated.LABEL].to_numpy().astype(float)
    logits = np.sum([_logits(table, half) for half in halves], axis=0)
    features = table.drop(generated.ID, generated.LABEL).fill_null(strategy="mean")
    best = plain.optimum(features.to_numpy().astype(float), labels, 1)
    if not (loss := plain.auc(best, labels) - plain.auc(logits, labels)) <= _ALLOWED_AUC_LOSS:
        raise WrongAnswerError("the model ranks the rows far worse than the optimum")
    if not abs(prediction("logistic", logits).mean() - labels.mean()) <= 0.02 + len(labels) ** -0.5:
        raise WrongAnswerError("the model's mean is not the label's")
    if metrics and own.baseline:
        held = marks.lots_of(store, [str(key).encode() for key in table[generated.ID]]) >= lot_cut(part)
        alone = plain.scores(table, own.baseline, own.encoding)
        for scores, reported in ((logits, metrics), (alone, metrics["client_only"])):
            low, high = reported["intervals"]["auc"]
            reach = max(high - reported["auc"], reported["auc"] - low)
            if not abs(plain.auc(scores[held], labels[held]) - reported["auc"]) <= _ALLOWED_REACHES * reach:
                raise WrongAnswerError("a reported AUC is not that of the held-out rows")
    return {"auc_gap": loss}


def _verify(folder: Path, point: Point, _catalog: Catalog, client: str) -> dict[str, float]:
    step = json.loads((folder / "out" / client / "report.json").read_text())["steps"]["train"]
    settings = TrainSettings()
    sides = {seat: seat for seat in seats_of(PROVIDER, point.providers)} | {CLIENT: client}
    halves, joins = {}, []
    with contextlib.ExitStack() as stack:
        for side, name in sides.items():
            store = stack.enter_context(Store(folder / "state" / name, logs.make_log()))
            partner = store.shelf("models").names()[0] if side == CLIENT else client
            half = ModelHalf.load(store, partner, step["model"])
            if not (half and (join := shares.shelf(store, partner).get(half.join))):
                raise WrongAnswerError("a half of the model, or of its join, is not stored")
            halves[side] = half
            joins.append(StoredJoin(join))
        if registry.chosen(store).id != step["model"]:
            raise WrongAnswerError("the client's last model is another")
        part = point.settings.get("client.train.holdout", settings.holdout)
        if halves[CLIENT].coefficients is None or not point.exact:
            return _check_metrics(folder, store, [*halves.values()], step["metrics"], part)
        features, labels, logits = _opened(joins, halves, step["training_rows"], part)
    gaps = plain.gaps(features, labels, logits, point.settings.get("client.train.C", settings.C))
    if not gaps["log_loss_gap"] <= plain.ALLOWED_LOSS_GAP:
        raise WrongAnswerError("the log-loss is not that of the optimum")
    return gaps


TRIAL = Trial(generated.tables_to_train_on, _verify)
