"""What an encoding needs to know about a column, gathered run by run."""

import math

import numpy as np
from numpy.typing import NDArray


class NumberTally:
    def __init__(self) -> None:
        self.present = self.missing = 0
        self.low, self.high = math.inf, -math.inf
        self.mean = 0.0
        self.squares = 0.0
        """The sum of squared distances from the mean."""
        self.whole = True
        self.few: set[float] | None = set()
        """The distinct values, while there are at most two."""

    def add(self, values: NDArray[np.float64]) -> None:
        low = float(values.min())
        if math.isnan(low):
            present = values[~np.isnan(values)]
            self.missing += len(values) - len(present)
            if len(present):
                self.add(present)
            return
        high, mean = float(values.max()), float(values.mean())
        self.low, self.high = min(self.low, low), max(self.high, high)
        self.whole = self.whole and bool((values == np.rint(values)).all())
        if self.few is not None:
            self.few |= {low, high}
            if len(self.few) > 2 or not ((values == low) | (values == high)).all():
                self.few = None
        # Merging centred sums keeps a small deviation beside a large mean.
        centred, total, step = values - mean, self.present + len(values), mean - self.mean
        self.squares += (
            float(np.einsum("i,i", centred, centred)) + step**2 * self.present * len(values) / total
        )
        self.mean += step * (len(values) / total)
        self.present = total


class CategoryTally:
    def __init__(self, categories: int) -> None:
        self.counts = np.zeros(categories + 1, np.int64)
        """Rows for each code, and last those with none."""

    def add(self, codes: NDArray[np.float64]) -> None:
        self.counts += np.bincount(self.slots(codes), minlength=len(self.counts))

    def slots(self, codes: NDArray[np.float64]) -> NDArray[np.intp]:
        return np.fmin(codes, len(self.counts) - 1).astype(np.intp)
