"""`join` in experiments."""

from pathlib import Path

import numpy as np
import polars

from protocols.join.opening import open_join
from protocols.trials import generated
from runtime.job import Catalog
from runtime.sim.experiments.design import Point
from runtime.sim.experiments.trials import Trial, WrongAnswerError


def _verify(folder: Path, point: Point, catalog: Catalog, client: str) -> dict[str, float]:
    expected = generated.plain_join(folder, point.providers).drop(generated.ID).cast(polars.Float64)
    opened = open_join(folder, catalog, client).select(expected.columns).cast(polars.Float64)
    first, second = (table.sort(polars.all().round(4)).to_numpy() for table in (opened, expected))
    if first.shape != second.shape or not np.allclose(first, second, rtol=0, atol=1e-6, equal_nan=True):
        raise WrongAnswerError("the opened shares are not the join")
    return {}


TRIAL = Trial(generated.labelled_tables, _verify)
