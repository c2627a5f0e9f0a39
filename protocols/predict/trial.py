"""`predict` in experiments."""

from pathlib import Path

import numpy as np
import polars
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.models import disclosure, registry
from protocols.models.model import ModelHalf, Part
from protocols.roles import PROVIDER
from protocols.tables.encode.encoding import Encoding
from protocols.trials import generated
from protocols.trials.plain import scores as scores_of
from runtime import logs
from runtime.config.loader import load_folder
from runtime.job import Catalog
from runtime.protocol.steps import seats_of
from runtime.sim.experiments.design import Point
from runtime.sim.experiments.trials import Trial, WrongAnswerError
from runtime.store.store import Store

Held = NDArray[np.bool_]


def _make(folder: Path, point: Point) -> list[object]:
    return [*generated.tables_to_train_on(folder, point), "--score", folder / "client.csv"]


def _logits(table: polars.DataFrame, part: Part, encoding: Encoding) -> Floats:
    if part.coefficients is None:
        return scores_of(table, part, encoding)
    terms = (table[name].to_numpy() * weight for name, weight in part.coefficients.items())
    return sum(terms, np.full(len(table), part.intercept))


def _partial(
    store: Store, client: str, model: str, table: polars.DataFrame, held: Held, exact: bool
) -> Floats:
    """A provider's part for each of the client's rows. `table` has its own rows of those that it holds."""
    half, rounding = ModelHalf.load(store, client, model), disclosure.stored(store, client, model)
    if half is None:
        raise WrongAnswerError("a provider lacks its half")
    if rounding is None and not exact:
        raise WrongAnswerError("a provider does not round its scores")
    partial = np.full(len(held), half.no_record(half.encoding))
    partial[held] = _logits(table, half, half.encoding)
    if rounding and not exact and not half.card:
        return np.asarray((np.rint(16 * partial) / 16).clip(rounding.centre - 8, rounding.centre + 127 / 16))
    return partial


def _verify(folder: Path, point: Point, catalog: Catalog, client: str) -> dict[str, float]:
    stores = {config.name: config.store for config in load_folder(folder, catalog)}
    with Store(stores[client], logs.make_log()) as store:
        own = registry.chosen(store)
    rows = polars.read_csv(folder / "client.csv")
    logits, found = _logits(rows, own, own.encoding), np.zeros(len(rows), bool)
    for name in seats_of(PROVIDER, point.providers):
        ids, theirs = rows.lazy().select(generated.ID), polars.scan_csv(folder / f"{name}.csv")
        table = ids.join(theirs, generated.ID, maintain_order="left").collect()
        held = rows[generated.ID].is_in(table[generated.ID].implode()).to_numpy()
        with Store(stores[name], logs.make_log()) as store:
            logits = logits + _partial(store, client, own.id, table, held, point.exact)
        found |= held
    alone = _logits(rows, own.baseline, own.encoding) if own.baseline else np.nan
    plain = {"score": np.where(found, logits, np.nan), "fallback_score": np.where(found, np.nan, alone)}
    scores = polars.read_csv(folder / "out" / client / "scores.csv", infer_schema_length=None)
    if scores["found"].to_list() != found.tolist() or not all(
        np.allclose(scores[name].cast(polars.Float64), 1 / (1 + np.exp(-expected)), 0, 1e-6, True)
        for name, expected in plain.items()
    ):
        raise WrongAnswerError("the scores are not those of the model's parts")
    return {}


TRIAL = Trial(_make, _verify)
