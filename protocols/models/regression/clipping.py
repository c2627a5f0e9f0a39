"""How far one row can move the noised regression: weights and limits that fall as its norm grows.

With x a row's features and its 1, and w its own weight, from 0 to 1:

    the Gram matrix gets    w min(1, R^2 / |x|^2) x x'       of Frobenius norm R^2 at most
    the gradient gets       m x,  with |m| <= w G / |x|      of norm G at most

|x| is rounded up to a stair, and a row beyond the last stair counts for nothing.
"""

import math
from dataclasses import dataclass

import numpy as np

from protocols.arrays import Integers
from protocols.crypto.matrices import dots
from protocols.mpc.comparing import below, stairs
from protocols.mpc.fixed import Fixed, Masked, concatenate, mask, product, stack
from protocols.tables.encode.encoding import MAX_SCALED

CELL_BITS, WEIGHT_BITS = 10, 22
ROUNDING = 1.04
"""What rounding adds to either norm, at most. A weight is rounded twice, by 1.5 / 2^22 each time, and
|x| <= 2^15 sqrt(columns) <= 2^15 R: that makes 2.4%. A label's rounding adds 0.1%."""
_GRAM_BITS, _NORM_BITS = 12, 7
_STAIRS = np.array([1, 1.5, 2.25, 3.5, 6, 12, 32, 256, 2**12, 2**18])  # Of |x|^2 / columns.
_BLOCK_CELLS, _CACHED_CELLS = 1 << 19, 1 << 17


@dataclass(frozen=True)
class RowBounds:
    roots: Masked
    """The root of each row's weight in the Gram matrix."""
    limits: Masked
    """The most that each row's |m| may be."""


def _column_dots(left: Integers, right: Integers) -> Integers:
    return np.asarray(np.einsum("cr,cr->r", left, right))


def roots_of(weights: Fixed) -> Fixed:
    """Up to 1.42 times too large, which only shortens Newton's steps, and never over 1."""
    if not weights.fraction:
        return weights
    thresholds = np.exp2(np.arange(-12, 0))
    return stairs((~below(weights, thresholds)).counted(), [0, *np.sqrt(2 * thresholds)], weights.fraction)


def row_bounds(columns: Masked, weights: Fixed, radius: float, reach: float, logistic: bool) -> RowBounds:
    """`radius` is R, and `reach` is G."""
    most, step = len(columns) * (MAX_SCALED + 2) ** 2, _CACHED_CELLS // min(len(columns), 64)
    blocks = (columns[:, start : start + step] for start in range(0, columns.shape[1], step))
    squares = concatenate([product(_column_dots, own, own, most) for own in blocks])
    edges = len(columns) * _STAIRS
    slack = math.ldexp(
        2 * columns.engine.rounding, -_NORM_BITS
    )  # So that narrowing never rounds a norm down.
    coarse = squares.narrowed(_NORM_BITS, _NORM_BITS + math.ceil(math.log2(squares.bound)) + 2)
    passed = (~below(coarse, edges - slack)).counted()
    in_gram, limits = np.minimum(1, radius**2 / edges), reach / np.sqrt(edges)
    if logistic:  # Its limit is also its weight. Newton's steps overshoot if that is far above the Gram's.
        limits = np.minimum(limits, np.minimum(1, 2 * in_gram))
    heights = stack([stairs(passed, [*own, 0], WEIGHT_BITS) for own in (np.sqrt(in_gram), limits)])
    factors = stack([roots_of(weights), weights]) if weights.fraction else weights
    return RowBounds(*(heights * factors).masked(WEIGHT_BITS))


def gram(columns: Masked, roots: Masked, radius: float) -> Fixed:
    """Of as many rows as `roots` has."""
    total = Fixed.public(columns.engine, 0)
    step = _BLOCK_CELLS // max(len(columns), 16)
    for start in range(0, len(roots), step):
        block = slice(start, min(start + step, len(roots)))
        rows = product(np.multiply, columns[:, block], roots[block], ROUNDING * radius).masked(_GRAM_BITS)
        total += product(dots, rows, rows, rows.shape[1] * ROUNDING * radius**2)
    return total


def clipped(values: Fixed, limits: Masked) -> Masked:
    """`values` must come from a truncation: even after an overflow they are then too small to wrap here."""
    excess = stack([values + limits, values - limits])
    [under] = below(excess)
    over = stack([under[0], ~under[1]]) * excess
    return mask((values - over[0] - over[1]).within(limits.bound + math.ldexp(1, -16)))[0]
