"""What an encoding needs to know about a table, gathered from each run alone, and then added up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.tables.encode.encoding import MIN_LEVEL_ROWS
from protocols.tables.encode.expanding import is_missing
from protocols.tables.parse.parsers import CategoryParser, Parser

SAMPLE_ROWS = 2**16
_SAMPLE_CELLS = 2**21
_FIRST_VALUES = 512  # Their extremes rule most others out, which spares sorting those.


def _lowest(values: Floats) -> Floats:
    """In order, and filled up with infinity."""
    bound = np.sort(np.append(values[:_FIRST_VALUES], [math.inf] * MIN_LEVEL_ROWS))[:MIN_LEVEL_ROWS]
    rest = values[_FIRST_VALUES:]
    return np.sort(np.append(bound, rest[rest < bound[-1]]))[:MIN_LEVEL_ROWS]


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

    @classmethod
    def of(cls, values: Floats) -> "NumberTally":
        if (missing := is_missing(values)).any():
            values = values[~missing]
        if not len(values):
            return cls()
        lowest, highest, mean = _lowest(values), -_lowest(-values), float(values.mean())
        low, high, centred = float(lowest[0]), float(highest[0]), values - mean
        few = {low, high} if ((values == low) | (values == high)).all() else None
        whole = bool((values == np.rint(values)).all())
        return cls(len(values), mean, float(np.einsum("i,i", centred, centred)), whole, few, lowest, highest)

    def add(self, other: "NumberTally") -> None:
        if not other.present:
            return
        self.lowest = _lowest(np.append(self.lowest, other.lowest))
        self.highest = -_lowest(-np.append(self.highest, other.highest))
        self.whole = self.whole and other.whole
        both = None if self.few is None or other.few is None else self.few | other.few
        self.few = both if both and len(both) <= 2 else None
        # Chan's update of centred sums keeps a small deviation beside a large mean.
        total, step = self.present + other.present, other.mean - self.mean
        self.squares += other.squares + step**2 * self.present * other.present / total
        self.mean += step * (other.present / total)
        self.present = total


class CategoryTally:
    def __init__(self, codes: Floats) -> None:
        self._counts = np.bincount(slots(codes) + 1)  # The missing values come first.

    def add(self, other: "CategoryTally") -> None:
        shorter, longer = sorted((self._counts, other._counts), key=len)
        self._counts = longer + np.pad(shorter, (0, len(longer) - len(shorter)))

    def counts(self, categories: int) -> NDArray[np.int64]:
        """Rows for each of a parser's codes, and last those with none."""
        return np.roll(np.pad(self._counts, (0, categories + 1 - len(self._counts))), -1)


def slots(codes: Floats) -> NDArray[np.intp]:
    """A parser's codes as indices, with -1 for a missing value."""
    return np.fmax(codes, -1).astype(np.intp)


class Tallied(NamedTuple):
    """A run of parsed rows."""

    tallies: list[Any]
    """A `CategoryTally` or a `NumberTally` for each column."""
    id_hashes: NDArray[np.uint64]
    values: Floats

    @classmethod
    def of(cls, ids: pl.Series, values: Floats, parsers: Sequence[Parser]) -> "Tallied":
        tallies = [
            CategoryTally(own) if isinstance(parser, CategoryParser) else NumberTally.of(own)
            for parser, own in zip(parsers, values, strict=True)
        ]
        return cls(tallies, ids.hash().to_numpy(), values)


class Sample:
    """The rows whose ids have the lowest hashes, which are the same in any order of the rows."""

    def __init__(self, columns: int) -> None:
        self._size = min(SAMPLE_ROWS, max(_SAMPLE_CELLS // max(columns, 1), SAMPLE_ROWS // 32))
        self._hashes, self._values = [np.empty(0, np.uint64)], [np.empty((columns, 0))]
        self._limit = np.uint64(2**64 - 1)

    def add(self, hashes: NDArray[np.uint64], values: Floats) -> None:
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
