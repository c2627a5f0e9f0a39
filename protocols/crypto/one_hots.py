"""Loops over one-hot matrices of 16- or 32-bit integers.

A row holds a run of entries for each column of a table. A run's width is a power of two.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Integers
from protocols.crypto.kernels import kernel, reads, writes

Widths = NDArray[np.int64]
_RINGS = ("uint16", "uint32")
_TOGETHER = 8  # Rows that are added up before a sum is stored. Far apart, they are read ahead best.


def _rotate(rows: Integers, turns: Integers, widths: Widths, result: Integers) -> None:
    one = np.uint64(1)  # With unsigned places, numba tests none for being negative.
    for row in range(len(rows)):
        source, target, start = rows[row], result[row], np.uint64(0)
        for column in range(len(widths)):
            width, turn = np.uint64(widths[column]), np.uint64(turns[row, column])
            for place in range(width):
                target[start + (np.uint64(place) + turn & width - one)] = source[start + np.uint64(place)]
            start += width


def _add_rows(rows: Integers, weights: Integers, result: Integers) -> None:
    gap = len(rows) // _TOGETHER
    for row in range(gap):
        r0, r1, r2, r3 = rows[row], rows[row + gap], rows[row + 2 * gap], rows[row + 3 * gap]
        r4, r5, r6, r7 = rows[row + 4 * gap], rows[row + 5 * gap], rows[row + 6 * gap], rows[row + 7 * gap]
        for vector in range(len(weights)):
            target, own = result[vector], weights[vector, row::gap]
            w0, w1, w2, w3, w4, w5, w6, w7 = own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7]
            for place in range(len(target)):
                first = w0 * r0[place] + w1 * r1[place] + w2 * r2[place] + w3 * r3[place]
                target[place] += first + w4 * r4[place] + w5 * r5[place] + w6 * r6[place] + w7 * r7[place]
    for row in range(_TOGETHER * gap, len(rows)):
        for vector in range(len(weights)):
            for place in range(rows.shape[1]):
                result[vector, place] += weights[vector, row] * rows[row, place]


_ROTATE = {
    name: kernel(reads(name, 2), reads("uint8", 2), reads("int64"), writes(name, 2))(_rotate)
    for name in _RINGS
}
_ADD_ROWS = {name: kernel(reads(name, 2), reads(name, 2), writes(name, 2))(_add_rows) for name in _RINGS}


def unit_vectors(places: Integers, widths: Widths, dtype: np.dtype[Any]) -> Integers:
    """A 1 in each run, at `places[row, column]` mod its width."""
    result = np.zeros((len(places), widths.sum()), dtype)
    np.put_along_axis(result, (places & widths - 1) + (widths.cumsum() - widths), 1, axis=1)
    return result


def rotated(rows: Integers, turns: Integers, widths: Widths) -> Integers:
    """Each run moved on by `turns[row, column]` places, in a circle."""
    if turns.shape != (len(rows), len(widths)) or rows.shape[1] != widths.sum() or widths.min() < 1:
        raise ValueError("the turns or widths do not fit the rows")
    result = np.empty_like(rows)
    _ROTATE[rows.dtype.name](rows, np.ascontiguousarray(turns), widths, result)
    return result


def weighted_rows(rows: Integers, weights: Integers) -> Integers:
    """`weights @ rows`, for a few vectors of weights."""
    if weights.shape[1] != len(rows):
        raise ValueError("there must be a weight for each row")
    result = np.zeros((len(weights), rows.shape[1]), rows.dtype)
    _ADD_ROWS[rows.dtype.name](np.ascontiguousarray(rows), np.ascontiguousarray(weights), result)
    return result
