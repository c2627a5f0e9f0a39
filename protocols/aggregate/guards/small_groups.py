"""The guards of an owner's single columns against small groups, and the bounds that it tells the authority.

Whoever is alone in a level, in a missing-value flag or beside an otherwise constant number has a row of the
sums to themselves, which is their whole record. So each such group has no rows here, or ten, unless the
authority assures that another owner of the sum brings ten. `leverage` finds whoever still stands out.
"""

import math

import numpy as np

from protocols.aggregate.design import Mask
from protocols.aggregate.schema import Column, Support
from protocols.arrays import Floats
from protocols.tables.encode import encoding
from protocols.tables.encode.encoding import MIN_LEVEL_ROWS

_DOMINANCE = 9
"""A value is an outlier if its squared distance from the median is this many times all smaller ones' sum."""
_HEAD_ROWS = 1 << 14
_MODE_ROWS = 1000
SMALL_COUNT = 9
"""A count up to this, among nine counts of 1, stays within the guard on leverage."""


def present_in(values: Floats) -> Floats:
    missing = np.isnan(values)
    return values[~missing] if missing.any() else values


def usual_in(present: Floats) -> tuple[float, int]:
    """The mode of the first twenty values, and how many differ from it: under ten, if a few stand out."""
    candidates, counts = np.unique(present[: 2 * MIN_LEVEL_ROWS], return_counts=True)
    usual = float(candidates[counts.argmax()])
    return usual, int(np.count_nonzero(present != usual))


def groups_of(values: Floats, is_category: bool) -> list[Mask]:
    """The rows of each level. For numbers: the missing ones, the others, and those beside the usual value."""
    if is_category:
        return [values == level for level in np.unique(values)]
    if not len(present := present_in(values)):
        return []
    missing, (distinct, counts) = np.isnan(values), np.unique(present[:_MODE_ROWS], return_counts=True)
    return [missing, ~missing, ~missing & (values != distinct[counts.argmax()])]


def entries_of(values: Floats, is_category: bool) -> list[Floats | Mask]:
    """What a column adds to z, up to shift and scale."""
    if is_category or (missing := np.isnan(values)).all():
        return [*groups_of(values, is_category)[1:]]
    return [np.where(missing, 0, values - np.median(values[~missing])), *[missing] * bool(missing.any())]


def ordinary_range(present: Floats) -> tuple[float, float] | None:
    """The least and greatest number but for a few that dwarf the rest. None if it rests on under ten rows."""
    if not len(present):
        return None
    usual, others = usual_in(present)
    if others < MIN_LEVEL_ROWS:
        return (usual, usual) if len(present) - others >= MIN_LEVEL_ROWS else None
    low, high = float(present.min()), float(present.max())
    if (high - low) ** 2 * MIN_LEVEL_ROWS < len(head := present[:_HEAD_ROWS]) * head.var():
        return low, high  # No square is a tenth of their sum, so the sorting can be spared.
    squares = (present - np.median(present)) ** 2
    rising = np.sort(squares[squares > 0])
    first = len(rising) - min(MIN_LEVEL_ROWS - 1, len(rising) // 2)
    dwarfing = rising[first:][rising[first:] > _DOMINANCE * rising.cumsum()[first - 1 : -1]]
    if not len(dwarfing):
        return low, high
    ordinary = present[squares < dwarfing[0]]
    return ordinary_range(np.clip(present, ordinary.min(), ordinary.max()))  # Others may now stand out.


def coarse_bounds(present: Floats) -> list[float]:
    """Rounded outwards to a grid of half the range or more, so that neither is some person's value."""
    ends = ordinary_range(present)
    if ends is None or ends[0] == ends[1]:
        return list(ends or ())
    low, high = ends
    step = math.ldexp(0.5, math.frexp(high - low)[1])
    return [math.floor(low / step) * step, math.ceil(high / step) * step]


def flatten(values: Floats, bounds: list[float], varied_elsewhere: bool) -> Floats:
    """A few numbers beside a constant become that constant. If others' vary, they keep to the bounds."""
    present = present_in(values)
    if not len(present):
        return values
    usual, others = usual_in(present)
    if others >= MIN_LEVEL_ROWS:
        return values
    constant = [usual] * (len(present) - others >= MIN_LEVEL_ROWS)
    allowed = constant + bounds * varied_elsewhere
    return np.clip(values, min(allowed), max(allowed)) if allowed else np.full(len(values), np.nan)


def pool_rare_levels(codes: Floats, column: encoding.Column, support: Support) -> Floats:
    """Rare levels go to `other`, and if that stays rare, to the most common level."""
    other, slots = len(column.categories), codes.astype(np.intp)
    counts, targets = np.bincount(slots, minlength=other + 1), np.arange(other + 1)
    rare = counts < MIN_LEVEL_ROWS
    rare[[column.code(level) for level in support.levels]] = False
    rare[other] = True
    targets[rare] = other if counts[rare].sum() >= MIN_LEVEL_ROWS else np.where(rare, -1, counts).argmax()
    return targets[slots].astype(np.float64)


def hide_rare_numbers(values: Floats, column: Column, support: Support) -> Floats:
    """A few numbers that stand out, by their value or by being there or missing, become like the rest."""
    values = flatten(values, column.bounds, support.varied)
    missing = np.isnan(values)
    flagged = column.levels and (support.levels or missing.sum() >= MIN_LEVEL_ROWS)
    if missing.any() and not missing.all() and not flagged:
        return np.where(missing, np.median(values[~missing]), values)
    return values
