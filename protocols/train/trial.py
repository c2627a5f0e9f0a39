"""`train` in experiments."""

import contextlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from protocols.arrays import Floats
from protocols.blocks import marks, shares
from protocols.blocks.shares import StoredJoin
from protocols.models.holdout import lot_cut
from protocols.models.model import ModelHalf, prediction
from protocols.roles import PROVIDER
from protocols.tables.encode.encoding import FRACTION_BITS
from protocols.train.settings import TrainSettings
from protocols.trials import generated, plain
from runtime import logs
from runtime.job import Catalog
from runtime.sim.experiments.design import Point
from runtime.sim.experiments.trials import Trial, WrongAnswerError
from runtime.store.store import Store

_ALLOWED_AUC_LOSS = 0.1  # Against the true form of the generated labels, for a model that must find it.
_ALLOWED_REACHES = 3  # Of a 95% interval: six deviations.


def _opened(
    own: Store, other: Store, client: str, halves: list[ModelHalf], rows: int, part: float
) -> tuple[Floats, Floats, Floats]:
    """Of so many training rows of an exact regression: features, labels and logits."""
    items = shares.shelf(own, PROVIDER).get(halves[0].join), shares.shelf(other, client).get(halves[0].join)
    if not (items[0] and items[1]):
        raise WrongAnswerError("a half of the model's join is not stored")
    tables, logits = [], []
    for half in halves:
        with (
            StoredJoin(items[0]).columns_of(half.side) as first,
            StoredJoin(items[1]).columns_of(half.side) as second,
        ):
            cells = np.ldexp((first.read() + second.read()).view(np.int64), -FRACTION_BITS)
        words = half.encoding.words
        tables.append(cells * [word.scale for word in words] + [word.shift for word in words])
        logits.append(half.linear(half.encoding)(tables[-1][:, : half.encoding.features]))
    training = np.arange(rows)
    if (join := StoredJoin(items[0])).sealed:
        training = np.flatnonzero((join.marks() + StoredJoin(items[1]).marks())[:, marks.LOT] < lot_cut(part))
    if len(training) != rows:
        raise WrongAnswerError("the number of training rows is not that of the lots")
    table = np.hstack(tables)[training]
    return table[:, :-1], table[:, -1], (logits[0] + logits[1])[training]


def _check_metrics(
    folder: Path, store: Store, halves: list[ModelHalf], metrics: dict[str, Any], part: float
) -> dict[str, float]:
    """The halves must rank the plaintext join well, and as the report says of its held-out rows."""
    table, own = generated.plain_join(folder), halves[1]
    labels = table[generated.LABEL].to_numpy().astype(float)
    logits = np.add(*(plain.scores(table, half, half.encoding) for half in halves))
    best = plain.optimum(table.drop(generated.ID, generated.LABEL).to_numpy().astype(float), labels, 1)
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
    with contextlib.ExitStack() as stack:
        own, other = (
            stack.enter_context(contextlib.closing(Store(folder / "state" / name, logs.make_log())))
            for name in (client, PROVIDER)
        )
        last = ModelHalf.last(own, PROVIDER)
        if (partner := ModelHalf.load(other, client, last.id)) is None:
            raise WrongAnswerError("the provider's half of the model is not stored")
        part = point.settings.get("client.train.holdout", settings.holdout)
        if last.coefficients is None or not point.exact:
            return _check_metrics(folder, own, [partner, last], step["metrics"], part)
        features, labels, logits = _opened(own, other, client, [partner, last], step["training_rows"], part)
    gaps = plain.gaps(features, labels, logits, point.settings.get("client.train.C", settings.C))
    if not gaps["log_loss_gap"] <= plain.ALLOWED_LOSS_GAP:
        raise WrongAnswerError("the log-loss is not that of the optimum")
    return gaps


TRIAL = Trial(generated.tables_to_train_on, _verify)
