"""Marks: what a sealed join carries with each of the client's rows, so that it can be weighed and held out.

A row has its lot; then its day, if the table has dates or weights; then three forms of its weight, if any.
"""

import math

import numpy as np
from numpy.typing import NDArray

from protocols.tables.encode.encoding import MIN_LEVEL_ROWS

Floats = NDArray[np.float64]
LOT, DAY, EXACT_WEIGHT, EXACT_ROOT, CAPPED_WEIGHT = range(MOST_MARKS := 5)
LOT_BITS = WEIGHT_BITS = 16
_CAPS_PER_DOUBLING = 4


def exact_unit(weights: Floats) -> float:
    """What an exact weight of 1 stands for. As it is a power of two, whole weights lose nothing."""
    return 2.0 ** math.ceil(math.log2(weights.max()))


def capped_unit(weights: Floats) -> float:
    """The same under noise, where heavier rows are cut down to it. No few rows decide it."""
    heavy = np.sort(weights[weights > 0])[-MIN_LEVEL_ROWS:][0]
    return float(2 ** (math.ceil(_CAPS_PER_DOUBLING * math.log2(heavy)) / _CAPS_PER_DOUBLING))


def marks_of(lots: NDArray[np.uint64], days: Floats | None, weights: Floats | None) -> NDArray[np.int64]:
    """(rows, marks). Weights run from 0 to 2^WEIGHT_BITS."""
    columns = [lots.astype(float)]
    if days is not None or weights is not None:
        columns.append(np.zeros(len(lots)) if days is None else np.floor(days))
    if weights is not None:
        exact, capped = weights / exact_unit(weights), np.minimum(weights / capped_unit(weights), 1)
        columns += [np.ldexp(own, WEIGHT_BITS) for own in (exact, np.sqrt(exact), capped)]
    return np.array(np.rint(np.column_stack(columns)), np.int64)
