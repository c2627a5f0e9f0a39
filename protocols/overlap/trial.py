"""`overlap` in experiments and fault tests."""

import json
from pathlib import Path

from protocols.privacy.counts import CountNoise
from protocols.trials import generated
from runtime.job import Catalog
from runtime.sim.experiments.design import Point
from runtime.sim.experiments.trials import Trial, WrongAnswerError


def _verify(folder: Path, point: Point, _catalog: Catalog, client: str) -> dict[str, float]:
    note = json.loads((folder / "out" / client / "report.json").read_text())["steps"]["overlap"]
    plain, noise = len(generated.plain_join(folder)), CountNoise(0 if point.exact else note["deviation"])
    minimum = noise.minimum(point.settings.get("provider.overlap.minimum"))
    possible = {
        noise.estimate(noised, note["ids"]) if noise.reaches(noised, minimum) else None
        for noised in range(plain, plain + noise.most_fillers + 1)
    }
    if note["common"] not in possible:
        raise WrongAnswerError("the count is not that of the plain join")
    return {}


TRIAL = Trial(generated.two_tables, _verify)
