"""`predict` in experiments."""

import contextlib
from pathlib import Path

import numpy as np
import polars

from protocols.models import disclosure
from protocols.models.model import ModelHalf
from protocols.trials import generated
from protocols.trials.plain import scores as scores_of
from runtime import logs
from runtime.config.loader import load_folder
from runtime.job import Catalog
from runtime.sim.experiments.design import Point
from runtime.sim.experiments.trials import Trial, WrongAnswerError
from runtime.store.store import Store


def _make(folder: Path, point: Point) -> list[object]:
    return [*generated.tables_to_train_on(folder, point), "--score", folder / "client.csv"]


def _logit(table: polars.DataFrame, half: ModelHalf) -> polars.Expr:
    if half.coefficients is None:
        return polars.lit(polars.Series(scores_of(table, half, half.encoding)))
    terms = (polars.col(name) * weight for name, weight in half.coefficients.items())
    return sum(terms, polars.lit(half.intercept))


def _verify(folder: Path, point: Point, catalog: Catalog, client: str) -> dict[str, float]:
    stores = {config.name: config.store for config in load_folder(folder, catalog)}
    with contextlib.closing(Store(stores[client], logs.make_log())) as store:
        own = ModelHalf.last(store, "provider")
    with contextlib.closing(Store(stores["provider"], logs.make_log())) as store:
        theirs = ModelHalf.load(store, client, own.id)
        rounding = disclosure.stored(store, client, own.id)
    if theirs is None:
        raise WrongAnswerError("the provider lacks its half")
    table = generated.plain_join(folder)
    partial = _logit(table, theirs)
    if rounding is None and not point.exact:
        raise WrongAnswerError("the provider does not round its scores")
    if rounding and not point.exact and not theirs.card:
        partial = ((16 * partial).round() / 16).clip(rounding.centre - 8, rounding.centre + 127 / 16)
    logit = _logit(table, own) + partial
    plain = table.select(generated.ID, plain=1 / (1 + (-logit).exp()))
    scores = polars.read_csv(
        folder / "out" / client / "scores.csv", schema_overrides={"score": polars.Float64}
    )
    both = scores.join(plain, on=generated.ID, how="left")
    complete = (len(scores), scores["found"].sum()) == (point.batch, len(plain))
    if not complete or not np.allclose(both["score"], both["plain"], 0, 1e-6, True):
        raise WrongAnswerError("the scores are not those of the two halves")
    return {}


TRIAL = Trial(_make, _verify)
