"""`lookup` in experiments."""

from pathlib import Path

import polars

from protocols.trials import generated
from runtime.job import Catalog
from runtime.sim.experiments.design import Point
from runtime.sim.experiments.trials import Trial, WrongAnswerError


def _verify(folder: Path, _point: Point, _catalog: Catalog, client: str) -> dict[str, float]:
    provider, own = (
        polars.scan_csv(folder / f"{side}.csv", infer_schema=False) for side in ("provider", "client")
    )
    expected = own.select(generated.ID).join(provider, on=generated.ID, maintain_order="left")
    rows = polars.read_csv(folder / "out" / client / "rows.csv", infer_schema=False)
    if not rows.equals(expected.collect(engine="streaming")):
        raise WrongAnswerError("the rows are not the provider's for these ids")
    return {}


TRIAL = Trial(generated.two_tables, _verify)
