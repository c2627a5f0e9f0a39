"""Products of matrices of words, mod 2^64. numpy has no fast ones for integers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from protocols.crypto.kernels import INTEGER, kernel, reads, writes

Words = NDArray[np.uint64]
Integers = NDArray[Any]
_RUN = 1024  # Words of each row that are worked on together, so that they stay in cache.


def _add_dots(left: Integers, right: Integers, result: Integers) -> None:
    for start in range(0, left.shape[1], _RUN):
        for row in range(len(left)):
            first = left[row, start : start + _RUN]
            for column in range(len(right)):
                second = right[column, start : start + _RUN]
                total = result[row, column]
                for place in range(len(first)):
                    total = result.dtype.type(total + first[place] * second[place])
                result[row, column] = total


_ADD_DOTS = {
    np.dtype(name): kernel(reads(name, 2), reads(name, 2), writes(name, 2))(_add_dots)
    for name in ("uint16", "uint32", "uint64")
}


def dots(left: Integers, right: Integers) -> Integers:
    """`left @ right.T`, for two matrices or two stacks of them, of integers of 16, 32 or 64 bits."""
    if left.shape[-1] != right.shape[-1]:
        raise ValueError("the rows differ in length")
    result = np.zeros((*left.shape[:-1], right.shape[-2]), left.dtype)
    arrays = np.ascontiguousarray(left), np.ascontiguousarray(right), result
    for matrices in zip(*arrays, strict=True) if left.ndim == 3 else [arrays]:
        _ADD_DOTS[left.dtype](*matrices)
    return result


@kernel(reads("uint64", 2), reads("uint64", 2), writes("uint64", 2))
def _add_combinations(rows: Words, weights: Words, result: Words) -> None:
    for start in range(0, rows.shape[1], _RUN):
        for row in range(len(rows)):
            source = rows[row, start : start + _RUN]
            for mix in range(len(weights)):
                target, weight = result[mix, start : start + _RUN], weights[mix, row]
                for place in range(len(source)):
                    target[place] += weight * source[place]


def combinations(rows: Words, weights: Words) -> Words:
    """`weights @ rows`."""
    if weights.shape[1] != len(rows):
        raise ValueError("there must be a weight for each row")
    result = np.zeros((len(weights), rows.shape[1]), np.uint64)
    _add_combinations(np.ascontiguousarray(rows), np.ascontiguousarray(weights), result)
    return result


@kernel(reads("uint64", 2), reads("uint64"), reads("uint64", 2), INTEGER, writes("uint64", 3))
def _add_turned(rows: Words, weights: Words, turns: Words, width: int, result: Words) -> None:
    for row in range(len(rows)):
        for run in range(len(turns)):
            source = rows[row, run * width : (run + 1) * width]
            factors = weights[run * width : (run + 1) * width]
            for table in range(turns.shape[1]):
                target = result[row, table, turns[run, table] :]
                for place in range(len(source)):
                    target[place] += factors[place] * source[place]


def sketch(rows: Words, weights: Words, turns: Words, width: int) -> Words:
    """For each row of `weights`: `rows` times it, cut into runs of `width`, which are rotated and added up.

    `turns[run, table]` is a rotation. The result's shape is (len(weights), len(rows), tables * width).
    """
    if weights.shape[1] != rows.shape[1] or len(turns) * width < rows.shape[1]:
        raise ValueError("the weights or turns do not fit the rows")
    spread = np.zeros((len(weights), len(rows), turns.shape[1], 2 * width), np.uint64)
    for own, target in zip(np.ascontiguousarray(weights), spread, strict=True):
        _add_turned(np.ascontiguousarray(rows), own, turns % np.uint64(width), width, target)
    return (spread[..., :width] + spread[..., width:]).reshape(len(weights), len(rows), -1)
