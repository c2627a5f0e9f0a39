"""Shared bins as the 0/1 vectors of two digits, whose outer product is a row of the matrix in `bins`.

That is far less to send. But each sum or lookup then takes a message, so it pays only for a few of them.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from protocols.arrays import Integers
from protocols.crypto import one_hots
from protocols.crypto.matrices import dots
from protocols.mpc.engine import Engine
from protocols.mpc.fixed import Fixed, Masked, concatenate, mask, product, stack

_LOW = 4  # The lower digit's values. A sum or a lookup masks so many numbers for each cell.
_BLOCK_OCTETS = 1 << 22


def _one_hot(engine: Engine, piece: Integers, size: int, ring: int) -> Integers:
    """The sides' shares, (columns, size, rows), for split values mod `size`, which is 256 at most."""
    turns, widths = (piece & size - 1).astype(np.uint8).T, np.full(len(piece), size)
    vectors = np.empty((len(turns), widths.sum()), f"uint{ring}")
    if engine.is_dealer:
        engine.deal(one_hots.unit_vectors(turns, widths, vectors.dtype))
    else:
        vectors = one_hots.rotated(engine.deal(vectors), turns, widths)
    return vectors.T.reshape(len(piece), size, -1)


class Digits(NamedTuple):
    """Both are (columns, the digit's values, rows)."""

    low: Masked
    high: Masked

    @classmethod
    def of(cls, engine: Engine, share: Integers, low: int, high: int, ring: int) -> Self:
        """Of values, (columns, rows), mod `low * high`. Both are powers of two. It takes three rounds."""
        [piece] = engine.split(share)
        lower, above = _one_hot(engine, piece, low, ring), engine.shares(piece // low)
        if not engine.is_dealer:
            # The pieces' lower digits carry just if the value's is less than that of the sides' piece.
            carries = lower * (np.arange(low, dtype=piece.dtype)[:, None] < piece[:, None] & low - 1)
            above += carries.sum(axis=1, dtype=above.dtype)
        both = np.empty((len(share), low + high, share.shape[1]), lower.dtype)
        both[:, :low], both[:, low:] = lower, _one_hot(engine, engine.split(above)[0], high, ring)
        masked = Masked(engine, *engine.mask_among_sides(both), fraction=0, bound=1, ring=ring)
        return cls(masked[:, :low], masked[:, low:])


def blocks(bins: Fixed, width: int, ring: int) -> Iterator[Digits]:
    """A few rows at a time. `bins` is (columns, rows), and `width` a power of two from 4."""
    step = max(8 * _BLOCK_OCTETS // (len(bins) * (_LOW + width // _LOW) * ring), 1)
    for start in range(0, bins.shape[1], step):
        yield Digits.of(bins.engine, bins.own[:, start : start + step], _LOW, width // _LOW, ring)


def sums(digits: Iterable[Digits], vectors: Fixed, ring: int) -> Fixed:
    """(vectors, columns, width), mod 2^64: each vector's sum in each bin. `vectors` is (vectors, rows)."""
    step = int(2 ** (ring - 2 - vectors.fraction) / vectors.bound)  # So that a sum can be widened.
    [factors], first, parts = mask(vectors.narrowed(vectors.fraction, ring)), 0, []
    for low, high in digits:
        columns, _, rows = low.shape
        [spread] = mask(factors[None, :, None, first : first + rows] * low[:, None])
        spread, first = spread.map(partial(np.reshape, shape=(columns, -1, rows))), first + rows
        for run in (slice(start, start + step) for start in range(0, rows, step)):
            parts.append(product(dots, high[..., run], spread[..., run], step * vectors.bound))
    totals = stack(parts).widened().sum(axis=0).within(first * vectors.bound)
    totals = totals.map(lambda own: own.reshape(*own.shape[:2], len(vectors), -1).transpose(2, 0, 1, 3))
    return totals.map(lambda own: own.reshape(*own.shape[:2], -1))


def entries(digits: Iterable[Digits], tables: Fixed, ring: int) -> Fixed:
    """(columns, rows), mod 2^64: each bin's entry. `tables`, (columns, width), fit a quarter of the ring."""
    [factors] = mask(tables.narrowed(tables.fraction, ring).map(lambda own: own.reshape(len(own), -1, _LOW)))
    parts = []
    for low, high in digits:
        few = product(partial(np.einsum, "chl,chr->clr"), factors, high, tables.bound)
        parts.append(product(partial(np.einsum, "clr,clr->cr"), few, low, tables.bound))
    return concatenate(parts, axis=1).widened()
