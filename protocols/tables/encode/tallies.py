"""What an encoding needs to know about a column of numbers, gathered run by run."""

import math
from dataclasses import dataclass, field

import numpy as np

from protocols.tables.encode.expanding import Floats


@dataclass
class Tally:
    present: int = 0
    low: float = math.inf
    high: float = -math.inf
    mean: float = 0.0
    squares: float = 0.0
    """The sum of squared distances from the mean."""
    whole: bool = True
    few: set[float] | None = field(default_factory=set)
    """The distinct values, while there are at most two."""

    def add(self, values: Floats) -> None:
        if (missing := np.isnan(values)).any():
            values = values[~missing]
        if not len(values):
            return
        low, high, mean = float(values.min()), float(values.max()), float(values.mean())
        self.low, self.high = min(self.low, low), max(self.high, high)
        self.whole = self.whole and bool((values == np.rint(values)).all())
        if self.few is not None:
            self.few |= {low, high}
            if len(self.few) > 2 or not ((values == low) | (values == high)).all():
                self.few = None
        # Chan's update of centred sums keeps a small deviation beside a large mean.
        centred, total, step = values - mean, self.present + len(values), mean - self.mean
        self.squares += (
            float(np.einsum("i,i", centred, centred)) + step**2 * self.present * len(values) / total
        )
        self.mean += step * (len(values) / total)
        self.present = total
