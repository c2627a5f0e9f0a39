"""Products of matrices of words, mod 2^64. numpy has no fast ones for integers."""

import numpy as np

from protocols.arrays import Integers, Words
from protocols.crypto.kernels import INTEGER, kernel, reads, writes

_RUN = 1024  # Words of each row that are worked on together, so that they stay in cache.


def _add_dots(left: Integers, right: Integers, result: Integers) -> None:
    """Four rows by two at a time, so that a word is loaded once for several products.

    Past the end, the last row is taken again, and its results go to the margin that `result` has.
    """
    word, last = result.dtype.type, len(left) - 1
    for start in range(0, left.shape[1], _RUN):
        run = slice(start, start + _RUN)
        for row in range(0, len(left), 4):
            a, b = left[row, run], left[min(row + 1, last), run]
            c, d = left[min(row + 2, last), run], left[min(row + 3, last), run]
            for column in range(0, len(right), 2):
                x, y = right[column, run], right[min(column + 1, len(right) - 1), run]
                ax = ay = bx = by = cx = cy = dx = dy = word(0)
                for at in range(len(a)):
                    ax, ay = word(ax + a[at] * x[at]), word(ay + a[at] * y[at])
                    bx, by = word(bx + b[at] * x[at]), word(by + b[at] * y[at])
                    cx, cy = word(cx + c[at] * x[at]), word(cy + c[at] * y[at])
                    dx, dy = word(dx + d[at] * x[at]), word(dy + d[at] * y[at])
                for place, total in enumerate((ax, ay, bx, by, cx, cy, dx, dy)):
                    result[row + place // 2, column + place % 2] += total


_ADD_DOTS = {
    np.dtype(name): kernel(reads(name, 2), reads(name, 2), writes(name, 2))(_add_dots)
    for name in ("uint16", "uint32", "uint64")
}


def dots(left: Integers, right: Integers) -> Integers:
    """`left @ right.T`, for two matrices or two stacks of them, of integers of 16, 32 or 64 bits."""
    if left.shape[-1] != right.shape[-1]:
        raise ValueError("the rows differ in length")
    rows, columns = left.shape[-2], right.shape[-2]
    result = np.zeros((*left.shape[:-2], rows + -rows % 4, columns + columns % 2), left.dtype)
    arrays = np.ascontiguousarray(left), np.ascontiguousarray(right), result
    for matrices in zip(*arrays, strict=True) if left.ndim == 3 else [arrays]:
        _ADD_DOTS[left.dtype](*matrices)
    return np.ascontiguousarray(result[..., :rows, :columns])


@kernel(reads("uint64", 2), reads("uint64", 2), writes("uint64", 2))
def _add_combinations(rows: Words, weights: Words, result: Words) -> None:
    """Four rows at a time. Past the end, the last row is taken again, with the weight 0."""
    last = len(rows) - 1
    for start in range(0, rows.shape[1], _RUN):
        run = slice(start, start + _RUN)
        for row in range(0, len(rows), 4):
            a, b = rows[row, run], rows[min(row + 1, last), run]
            c, d = rows[min(row + 2, last), run], rows[min(row + 3, last), run]
            for mix in range(len(weights)):
                target, own = result[mix, run], weights[mix, row:]
                for_a, for_b, for_c, for_d = own[0], own[1], own[2], own[3]
                for at in range(len(a)):
                    target[at] += for_a * a[at] + for_b * b[at] + for_c * c[at] + for_d * d[at]


def combinations(rows: Words, weights: Words) -> Words:
    """`weights @ rows`."""
    if weights.shape[1] != len(rows):
        raise ValueError("there must be a weight for each row")
    result = np.zeros((len(weights), rows.shape[1]), np.uint64)
    padded = np.ascontiguousarray(np.pad(weights, [(0, 0), (0, -len(rows) % 4)]))
    _add_combinations(np.ascontiguousarray(rows), padded, result)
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
