"""`overlap` in experiments and fault tests."""

import json
from pathlib import Path

from protocols.overlap.settings import OverlapSettings
from protocols.trials import generated
from runtime.job import Catalog
from runtime.sim.experiments.design import Point
from runtime.sim.experiments.trials import Trial, WrongAnswerError


def _verify(folder: Path, point: Point, _catalog: Catalog, client: str) -> dict[str, float]:
    told = json.loads((folder / "out" / client / "report.json").read_text())["steps"]["overlap"]["common"]
    plain = len(generated.plain_join(folder))
    minimum = point.settings.get("provider.overlap.minimum", OverlapSettings().minimum)
    if told != (plain if plain >= minimum else None):
        raise WrongAnswerError("the count is not that of the plain join")
    return {}


TRIAL = Trial(generated.two_tables, _verify)
