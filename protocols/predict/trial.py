"""`predict` in experiments."""

import contextlib
from pathlib import Path

import numpy as np
import polars

from protocols.models.model import ModelHalf
from protocols.trials import generated
from runtime import logs
from runtime.config.loader import load_folder
from runtime.job import Catalog
from runtime.sim.experiments.design import Point
from runtime.sim.experiments.trials import Trial, WrongAnswerError
from runtime.store.store import Store


def _make(folder: Path, point: Point) -> list[object]:
    return [*generated.labelled_tables(folder, point), "--score", folder / "client.csv"]


def _verify(folder: Path, point: Point, catalog: Catalog, client: str) -> dict[str, float]:
    stores = {config.name: config.store for config in load_folder(folder, catalog)}
    with contextlib.closing(Store(stores[client], logs.make_log())) as store:
        own = ModelHalf.last(store, "provider")
    with contextlib.closing(Store(stores["provider"], logs.make_log())) as store:
        theirs = ModelHalf.load(store, client, own.id)
    if theirs is None:
        raise WrongAnswerError("the provider lacks its half")
    terms = (polars.col(name) * weight for name, weight in (own.coefficients | theirs.coefficients).items())
    logit = sum(terms, polars.lit(own.intercept + theirs.intercept))
    plain = generated.plain_join(folder).select(generated.ID, plain=1 / (1 + (-logit).exp()))
    scores = polars.read_csv(
        folder / "out" / client / "scores.csv", schema_overrides={"score": polars.Float64}
    )
    both = scores.join(plain, on=generated.ID, how="left")
    complete = (len(scores), scores["found"].sum()) == (point.batch, len(plain))
    if not complete or not np.allclose(both["score"], both["plain"], 0, 1e-6, True):
        raise WrongAnswerError("the scores are not those of the two halves")
    return {}


TRIAL = Trial(_make, _verify)
