"""Merging a column's bins into groups, and each group's weight of evidence, from counts that may be noised.

WOE = log(a group's share of the good rows / its share of the bad ones), so a higher one is safer.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.tables.encode.encoding import MAX_BINS

LEAST_ROWS = 10
_LEAST_SHARE = 0.01  # Of the rows, in a group of ranges.
_READABLE = 3  # A group has so many deviations of its noise in rows.
_DISTINCT = 1.0  # The chi-square under which two neighbours are merged.
_TURN = 16.0  # The chi-square that a peak or valley must gain over the best monotone trend.
_PRIOR_DEVIATION = 1.0  # Of a WOE. A group with little evidence is drawn towards zero.
_MAX_WOE = 5
MAX_STANDARDISED = 15
_RUNS = 8
UNUSED = "unused"
"""The kind of a bin whose rows were counted in another."""


@dataclass(frozen=True)
class Totals:
    """What all columns' counts have in common."""

    good: float
    bad: float
    variance: float
    """Of the noise on one count."""

    @property
    def rate(self) -> float:
        return self.bad / (self.good + self.bad)


class _Group:
    def __init__(self, totals: Totals, bins: list[int], good: float, bad: float) -> None:
        self.totals, self.bins, self.good, self.bad = totals, bins, good, bad
        self.rows, self.noise = good + bad, totals.variance * len(bins)
        self.rate = min(max(bad / self.rows, 0), 1) if self.rows > 0 else totals.rate
        spread = totals.rate * (1 - totals.rate)
        # The rate's precision is rows^2 / (sampling variance + noise), and this is that over 1 / spread.
        self.evidence = spread * self.rows**2 / (spread * self.rows + self.noise) if self.rows > 0 else 0
        prior = 1 / (spread * _PRIOR_DEVIATION**2)
        self.smoothed = (self.rate * self.evidence + totals.rate * prior) / (self.evidence + prior)

    def __add__(self, other: "_Group") -> "_Group":
        return _Group(self.totals, self.bins + other.bins, self.good + other.good, self.bad + other.bad)

    def readable(self, least: float) -> bool:
        return self.rows >= max(least, _READABLE * math.sqrt(2 * self.noise))

    def chi_square(self, other: "_Group") -> float:
        """Of the difference between two groups' bad rates."""
        pooled = (self + other).smoothed
        variance = sum(pooled * (1 - pooled) / own.rows + own.noise / own.rows**2 for own in (self, other))
        return (self.rate - other.rate) ** 2 / variance

    @property
    def woe(self) -> float:
        woe = math.log(self.totals.bad / self.totals.good * (1 - self.smoothed) / self.smoothed)
        return min(max(woe, -_MAX_WOE), _MAX_WOE)


def _large_enough(groups: list[_Group], least: float) -> list[_Group]:
    """Merge the smallest into its smaller neighbour, until all are readable."""
    while small := [place for place, group in enumerate(groups) if not group.readable(least)]:
        if len(groups) == 1:
            return []
        place = min(small, key=lambda place: groups[place].rows)
        neighbours = [own for own in (place - 1, place + 1) if 0 <= own < len(groups)]
        first = min(place, min(neighbours, key=lambda own: groups[own].rows))
        groups[first : first + 2] = [groups[first] + groups[first + 1]]
    return groups


def _trends(groups: Sequence[_Group], sign: int) -> list[tuple[float, list[_Group]]]:
    """For each prefix: the chi-square lost, and its groups, once `sign * rate` only rises.

    This is the algorithm of pooling adjacent violators.
    """
    lost, pooled, prefixes = 0.0, list[_Group](), [(0.0, list[_Group]())]
    for group in groups:
        while pooled and sign * pooled[-1].smoothed >= sign * group.smoothed:
            lost += pooled[-1].chi_square(group)
            group = pooled.pop() + group
        pooled.append(group)
        prefixes.append((lost, [*pooled]))
    return prefixes


def _distinct(groups: list[_Group]) -> list[_Group]:
    while gaps := [first.chi_square(second) for first, second in pairwise(groups)]:
        first = int(np.argmin(gaps))
        if gaps[first] >= _DISTINCT:
            break
        groups[first : first + 2] = [groups[first] + groups[first + 1]]
    return groups


def _shaped(groups: list[_Group]) -> list[_Group]:
    """Monotone, unless the data clearly turns once."""
    shapes = []
    for sign in (1, -1):
        heads, tails = _trends(groups, sign), _trends(groups[::-1], sign)[::-1]
        for (lost, head), (lost_too, tail) in zip(heads, tails, strict=True):
            shapes.append((lost + lost_too + _TURN * bool(head and tail), sign, head, tail))
    _, sign, *runs = min(shapes, key=lambda shape: shape[0])
    # Smoothing moves a merged group's rate, so the trend is enforced once more.
    return [group for run in runs for group in _trends(_distinct(run), sign)[-1][1]]


@dataclass(frozen=True)
class Binning:
    woe: Floats
    """For each bin. Merged bins have the same, and a bin with too few rows to judge has 0."""
    iv: float
    """The information value, less what chance and the noise would give."""
    deviation: float
    """Of the WOE over the rows."""
    mean: float

    @property
    def standardised(self) -> Floats:
        return np.clip((self.woe - self.mean) / self.deviation, -MAX_STANDARDISED, MAX_STANDARDISED)


def runs(kinds: Sequence[str]) -> NDArray[np.intp]:
    """For each bin, the first of its run. Ranges form a few runs, and any other bin is its own."""
    firsts, ranges = np.arange(MAX_BINS), np.flatnonzero(np.array(kinds) == "range")
    for run in np.array_split(ranges, _RUNS):
        firsts[run] = run[:1]
    return firsts


def row_weights(labels: Floats, weights: Floats) -> Floats:
    """What a sum of each class's weights is divided by, to be as many rows as it has evidence of (Kish)."""
    sums, squares = (np.bincount(labels.astype(np.intp), own, 2) for own in (weights, weights**2))
    return np.divide(squares, sums, out=np.ones(2), where=sums > 0)


def merge_all(counts: Floats, kinds: Sequence[Sequence[str]], noise: float, units: Floats) -> list[Binning]:
    """`counts` is (columns, 2, bins), with `noise` as their deviation. `units` are the `row_weights`."""
    counts, noise = counts / units[:, None], noise / units.min()
    used = [np.flatnonzero(np.array(own) != UNUSED) for own in kinds]
    sums = [own[:, bins].sum(axis=1) for own, bins in zip(counts, used, strict=True)]
    good, bad = np.average(sums, axis=0, weights=[1 / len(bins) for bins in used]).tolist()
    if min(good, bad) < LEAST_ROWS:
        return [Binning(np.zeros(counts.shape[2]), 0, 0, 0)] * len(kinds)
    return [_merge(own, bins, Totals(good, bad, noise**2)) for own, bins in zip(counts, kinds, strict=True)]


def _merge(counts: Floats, kinds: Sequence[str], totals: Totals) -> Binning:
    """`counts` are the good rows in each bin, and the bad ones. Only ranges and levels are ever merged."""
    singles = [_Group(totals, [place], *pair) for place, pair in enumerate(counts.T[: len(kinds)].tolist())]
    ranges = [group for group, kind in zip(singles, kinds, strict=True) if kind == "range"]
    levels, apart = list[_Group](), list[_Group]()
    for group, kind in zip(singles, kinds, strict=True):
        if kind not in ("range", UNUSED) and group.readable(LEAST_ROWS):
            (levels if kind == "level" else apart).append(group)
    least = max(LEAST_ROWS, _LEAST_SHARE * (totals.good + totals.bad))
    groups = _shaped(_large_enough(ranges, least)) + apart
    groups += _distinct(sorted(levels, key=lambda group: group.smoothed))

    woe = np.zeros(counts.shape[1])
    if len(groups) < 2:
        return Binning(woe, 0, 0, 0)
    for group in groups:
        woe[group.bins] = group.woe
    own, rows, evidence, rates = np.array([(g.woe, g.rows, g.evidence, g.rate) for g in groups]).T
    shares = rows / rows.sum()
    mean = shares @ own
    # The IV is the good rows' mean WOE, less that of the bad ones.
    contrast = shares * (totals.rate - rates) @ (own - mean) / (totals.rate * (1 - totals.rate))
    chance = shares @ (1 / (evidence * totals.rate * (1 - totals.rate) + _PRIOR_DEVIATION**-2))
    return Binning(woe, max(contrast - chance, 0), math.sqrt(shares @ (own - mean) ** 2), mean)
