"""The shift and scale of an encoded column: its mean and deviation, either exact or coarse.

Coarse ones serve a binned encoding. They are those of the winsorised column, in which the nine most extreme
values at each end count as the tenth. The scale is rounded to a power of two, the shift to eighths of it.
"""

import math
from typing import NotRequired, TypedDict

import numpy as np

from protocols.arrays import Floats
from protocols.tables.encode.encoding import MAX_SCALED, MIN_LEVEL_ROWS
from protocols.tables.encode.tallies import NumberTally

_SHIFT_STEPS = 8
_ROOM_TO_DRIFT = 2
_COARSEST = 2.0**16
"""With a scale of more deviations than this, a value would not open to 1e-6 of a deviation."""


class Scaling(TypedDict):
    """Fields of `EncodedColumn`."""

    shift: float
    scale: float
    indicator: NotRequired[bool]
    levels: NotRequired[tuple[float, float]]
    fill: NotRequired[float]


def deviation(tally: NumberTally, rows: int) -> float:
    """With missing values at the mean."""
    return math.sqrt(tally.squares / rows) or tally.high - tally.low


def exact(tally: NumberTally, rows: int) -> Scaling:
    if tally.low == tally.high:
        return Scaling(shift=tally.low, scale=1)
    if not tally.few:
        return Scaling(shift=tally.mean, scale=deviation(tally, rows))
    # Missing values count as the lower of the two, so that training still guards it as an indicator.
    highs = (tally.mean - tally.low) / (tally.high - tally.low) * tally.present
    return _two_valued(tally.low, tally.high, highs / rows)


def _two_valued(low: float, high: float, share: float) -> Scaling:
    scale = (high - low) * math.sqrt(share * (1 - share)) or high - low
    return Scaling(shift=low + share * (high - low), scale=scale, indicator=True, levels=(low, high))


def indicator(ones: int, rows: int, *, binned: bool) -> Scaling:
    if ones == rows:
        return Scaling(shift=1, scale=1)
    scaling = _two_valued(0, 1, ones / rows)
    if binned and rows - ones < MIN_LEVEL_ROWS:
        scaling.update({"shift": 1, "scale": 1})
    elif binned:
        scaling["scale"] = _nearest_power(scaling["scale"])
        scaling["shift"] = _on_grid(scaling["shift"], scaling["scale"])
    return scaling


def _depth(tally: NumberTally) -> int:
    """How many values at each end count as extreme."""
    return min(MIN_LEVEL_ROWS - 1, tally.present // 4)


def usual_range(tally: NumberTally) -> tuple[float, float]:
    """The range without the extremes, half as wide again at each end, but not across zero, and rounded."""
    low, high = float(tally.lowest[_depth(tally)]), float(tally.highest[_depth(tally)])
    margin = (high - low) / 2
    if not margin:
        return low, high
    digits = 1 - math.floor(math.log10(margin))
    start, stop = round(low - margin, digits), round(high + margin, digits)
    return max(start, 0) if low >= 0 else start, min(stop, 0) if high <= 0 else stop


def coarse(tally: NumberTally, rows: int, sample: Floats) -> Scaling:
    """`sample` has some or all of the column's values that are not missing."""
    depth = _depth(tally)
    low, high = float(tally.lowest[depth]), float(tally.highest[depth])
    extremes = np.append(tally.lowest[:depth], tally.highest[:depth])
    before, after = extremes - tally.mean, extremes.clip(low, high) - tally.mean
    step = float((after - before).sum()) / tally.present
    mean = tally.mean + step
    squares = max(tally.squares + float((after**2 - before**2).sum()) - tally.present * step**2, 0)

    at_ends = [np.count_nonzero(sample == end) for end in (low, high)]
    two_valued = bool(tally.few) or min(at_ends) >= MIN_LEVEL_ROWS > len(sample) - sum(at_ends)
    if two_valued:  # As in `exact`, missing values count as the lower one. One odd row must not change that.
        share = tally.present / rows
        mean, squares = low + (mean - low) * share, squares + (mean - low) ** 2 * tally.present * (1 - share)
    if low < high:
        scale = _nearest_power(math.sqrt(squares / rows) or high - low)
    else:
        mean, scale = low, _nearest_power(min(_COARSEST * deviation(tally, rows), 1) or 1)
    # Only here does an outlier show: its cell must stay in range.
    needed = max(tally.high - mean, mean - tally.low) * _ROOM_TO_DRIFT / MAX_SCALED
    if needed > scale:
        scale = 2.0 ** math.ceil(math.log2(needed))
    shift = _on_grid(mean, scale) if low < high else low
    scaling = Scaling(shift=shift, scale=scale, fill=low if two_valued else shift)
    if tally.few and tally.low < tally.high:
        scaling.update({"indicator": True, "levels": (tally.low, tally.high)})
    return scaling


def _nearest_power(value: float) -> float:
    return 2.0 ** round(math.log2(value))


def _on_grid(mean: float, scale: float) -> float:
    return round(mean / scale * _SHIFT_STEPS) / _SHIFT_STEPS * scale
