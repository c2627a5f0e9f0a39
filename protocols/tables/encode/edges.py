"""Cuts a column of numbers into intervals, each with a group of rows, at edges that point to nobody."""

import math
from decimal import ROUND_FLOOR, Decimal

import numpy as np

from protocols.arrays import Floats
from protocols.tables.encode.encoding import MIN_LEVEL_ROWS

_GROWTH = 2 ** (1 / 8)


def edges(sample: Floats, most_intervals: int) -> list[float]:
    """Where each interval but the first begins.

    A value that fills an interval by itself gets its own. The others are cut near their quantiles.
    """
    ordered = np.sort(sample)
    values, counts = np.unique(ordered, return_counts=True)
    size = float(MIN_LEVEL_ROWS)
    while True:
        heavy = counts >= size
        # Twice the least, so that an edge has room to be rounded.
        pieces = int(counts[~heavy].sum() // max(size, 2 * MIN_LEVEL_ROWS))
        if np.count_nonzero(heavy) + pieces <= most_intervals:
            light = np.repeat(values[~heavy], counts[~heavy])
            cuts = _around(values[heavy], ordered) | _near_quantiles(light, pieces)
            if len(found := _between_groups(sorted(cuts), ordered)) < most_intervals:
                return found
        size *= _GROWTH


def _around(heavy: Floats, ordered: Floats) -> set[float]:
    """An edge at each heavy value, and one above it if a group of other rows comes before the next."""
    cuts = set(heavy.tolist())
    for value, last in zip(heavy, np.searchsorted(ordered, heavy, "right") + MIN_LEVEL_ROWS - 1, strict=True):
        if last < len(ordered) and not ((value < heavy) & (heavy <= ordered[last])).any():
            cuts.add(_roundest(value, ordered[last]))
    return cuts


def _near_quantiles(light: Floats, pieces: int) -> set[float]:
    """Each edge is the roundest number within a quarter of an interval's rows from its quantile."""
    ranks = (np.arange(1, pieces)[:, None] + [-0.25, 0.25]) * len(light) / max(pieces, 1)
    return {_roundest(low, high) for low, high in light[ranks.astype(np.intp)]}


def _roundest(low: float, high: float) -> float:
    """A number in (low, high] that is a multiple of as large a step of ..., 10, 5, 2, 1, 0.5, ... as any."""
    if low == high:
        return float(low)
    if low < 0 <= high:
        return 0.0
    exponent, top = math.ceil(math.log10(max(-low, high))), Decimal(repr(float(high)))
    while True:
        for step in (Decimal(digit).scaleb(exponent) for digit in (5, 2, 1)):
            if (edge := float((top / step).to_integral_value(ROUND_FLOOR) * step)) > low:
                return edge
        exponent -= 1


def _between_groups(cuts: list[float], ordered: Floats) -> list[float]:
    kept, start = [], 0
    for cut, rank in zip(cuts, np.searchsorted(ordered, cuts).tolist(), strict=True):
        if min(rank - start, len(ordered) - rank) >= MIN_LEVEL_ROWS:
            kept.append(cut)
            start = rank
    return kept
