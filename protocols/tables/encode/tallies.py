"""What an encoding needs to know about a table, gathered run by run."""

import math
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.tables.encode.encoding import MIN_LEVEL_ROWS
from protocols.tables.encode.expanding import Floats, is_missing

SAMPLE_ROWS = 2**16
_SAMPLE_CELLS = 2**21


def _lowest(held: Floats, values: Floats) -> Floats:
    return np.sort(np.partition(np.append(held, values), len(held) - 1)[: len(held)])


@dataclass
class NumberTally:
    present: int = 0
    mean: float = 0.0
    squares: float = 0.0
    """The sum of squared distances from the mean."""
    whole: bool = True
    few: set[float] | None = field(default_factory=set)
    """The distinct values, while there are at most two."""
    lowest: Floats = field(default_factory=lambda: np.full(MIN_LEVEL_ROWS, math.inf))
    highest: Floats = field(default_factory=lambda: np.full(MIN_LEVEL_ROWS, -math.inf))
    """The most extreme values, from the outside in."""

    @property
    def low(self) -> float:
        return float(self.lowest[0])

    @property
    def high(self) -> float:
        return float(self.highest[0])

    def add(self, values: Floats) -> None:
        if (missing := is_missing(values)).any():
            values = values[~missing]
        if not len(values):
            return
        low, high, mean = float(values.min()), float(values.max()), float(values.mean())
        self.lowest = _lowest(self.lowest, values[values < self.lowest[-1]])
        self.highest = -_lowest(-self.highest, -values[values > self.highest[-1]])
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


class CategoryTally:
    def __init__(self) -> None:
        self._counts = np.zeros(1, np.int64)  # The missing values come first.

    def add(self, codes: Floats) -> None:
        counts = np.bincount(slots(codes) + 1, minlength=len(self._counts))
        counts[: len(self._counts)] += self._counts
        self._counts = counts

    def counts(self, categories: int) -> NDArray[np.int64]:
        """Rows for each of a parser's codes, and last those with none."""
        return np.roll(np.pad(self._counts, (0, categories + 1 - len(self._counts))), -1)


def slots(codes: Floats) -> NDArray[np.intp]:
    """A parser's codes as indices, with -1 for a missing value."""
    return np.fmax(codes, -1).astype(np.intp)


class Sample:
    """The rows whose ids have the lowest hashes, which are the same in any order of the rows."""

    def __init__(self, columns: int) -> None:
        self._size = min(SAMPLE_ROWS, max(_SAMPLE_CELLS // max(columns, 1), SAMPLE_ROWS // 32))
        self._hashes, self._values = [np.empty(0, np.uint64)], [np.empty((columns, 0))]
        self._limit = np.uint64(2**64 - 1)

    def add(self, ids: pl.Series, values: Floats) -> None:
        hashes = ids.hash().to_numpy()
        chosen = hashes <= self._limit
        self._hashes.append(hashes[chosen])
        self._values.append(values.compress(chosen, axis=1))
        if sum(map(len, self._hashes)) > 2 * self._size:
            self.values()

    def values(self) -> Floats:
        hashes, values = np.concatenate(self._hashes), np.hstack(self._values)
        if len(hashes) > self._size:
            self._limit = np.partition(hashes, self._size - 1)[self._size - 1]
            hashes, values = hashes[hashes <= self._limit], values.compress(hashes <= self._limit, axis=1)
        self._hashes, self._values = [hashes], [values]
        return values
