"""Comparison, and what follows from it. Bits are octets that are shared mod 2."""

import numpy as np
from numpy.typing import ArrayLike

from protocols.mpc.engine import CLIENT, Engine, Shares, narrowed, words

_DIGIT_BITS = 5
_DIGIT_MASK = (1 << _DIGIT_BITS) - 1
_CARRY_WORDS = np.array([(1 << 32) - (1 << 32 - digit) for digit in range(32)], np.uint32)
"""Bit j of a digit's word says whether adding j to the digit carries."""


def _and(engine: Engine, left: Shares, rights: Shares) -> Shares:
    """Packed bits, shared by exclusive or: `left` and each of `rights`."""
    [pieces] = engine.split(np.concatenate([left[None], rights]), xor=True)
    masks = engine.deal(pieces, xor=True)
    both: Shares = pieces[0] & pieces[1:]
    if engine.is_dealer:
        return both
    crossed: Shares = (pieces[0] & masks[1:]) ^ (masks[0] & pieces[1:]) ^ engine.public(both)
    return crossed


def below(engine: Engine, values: Shares, bounds: ArrayLike = (0,), shift: int = 0, bits: int = 64) -> Shares:
    """For each public bound, whether the value over 2^shift is below it. The two differ by under 2^(bits-1).

    A shift makes the answer either way within 1.5 of the bound.

    The sign of a sum of two pieces is their signs and the carry of their lower bits. For each digit of
    its piece, the dealer shares the carries that any digit would cause. A tree of ANDs joins the digits.
    """
    [piece] = engine.split(narrowed(values, shift, bits).reshape(-1))
    limits = words(bounds).astype(piece.dtype)
    pieces = piece[None] if engine.is_dealer else piece - limits[:, None]
    signs = (pieces >> bits - 1).astype(np.uint8)
    count = -(-(bits - 1) // _DIGIT_BITS)
    aligned = pieces.astype(np.uint64) << 65 - bits
    digits = np.stack([(aligned << _DIGIT_BITS * place >> 59).astype(np.uint8) for place in range(count)])
    carries = engine.deal(_CARRY_WORDS[digits[:, :1]], xor=True)

    tree = np.zeros((2, count, len(limits), len(piece)), np.uint8)  # Generates a carry; passes one on.
    if not engine.is_dealer:
        tree[0] = carries >> digits
        tree[1] = tree[0] ^ (tree[0] >> 1)
        if engine.role == CLIENT:
            tree[1] ^= digits == _DIGIT_MASK
    tree = np.packbits(tree & 1, axis=-1)
    while (pairs := tree.shape[1] // 2) > 0:
        high, low = tree[:, : 2 * pairs : 2], tree[:, 1 : 2 * pairs : 2]
        joined = _and(engine, high[1], low)
        joined[0] ^= high[0]
        tree = np.concatenate([joined, tree[:, 2 * pairs :]], axis=1)
    carry = np.unpackbits(tree[0, 0], axis=-1, count=len(piece))
    result: Shares = carry + (signs if engine.is_dealer else engine.public(signs))
    return result.reshape(len(limits), *values.shape)


def negated(engine: Engine, bits: Shares) -> Shares:
    return bits + engine.public(np.ones_like(bits))


def select(engine: Engine, bits: Shares, values: Shares) -> Shares:
    """The values where the bits are set, and zero elsewhere, in one round."""
    bits, values = np.broadcast_arrays(bits, values)
    piece, flips = engine.split(values, bits)
    flips = (flips & 1).astype(values.dtype)
    mask, flip, both = engine.deal(np.stack([piece, flips, piece * flips]))
    if engine.is_dealer:
        return np.zeros_like(piece)
    # With the sides' flip set, the bit is one minus the dealer's.
    flipped = flip * piece + both
    result: Shares = flipped + flips * (engine.public(piece) + mask - 2 * flipped)
    return result


def counted(engine: Engine, bits: Shares) -> Shares:
    """Bits as shared words."""
    return select(engine, bits, engine.public(np.ones(bits.shape, np.uint64)))


def stairs(engine: Engine, under: Shares, heights: Shares) -> Shares:
    """A step function. `under` is `below` at rising bounds; `heights` has a row more, and any columns."""
    rises = heights[1:] - heights[:-1]
    result: Shares = np.einsum("b...,bc->...c", counted(engine, negated(engine, under)), rises)
    return result + engine.public(heights[0])


def clamp(engine: Engine, values: Shares, under: Shares, limit: int) -> Shares:
    """`-limit` where the first of `under` is set, `limit` where the second is not, and the value between."""
    limits = engine.public(words([-limit, limit]).astype(values.dtype))
    gaps = np.stack([limits[:1] - values, limits[1:] - values])
    moves = select(engine, np.stack([under[0], negated(engine, under[1])]), gaps)
    result: Shares = values + moves[0] + moves[1]
    return result


def median(engine: Engine, values: Shares) -> Shares:
    """The middle one along the last axis, which is short: all pairs are compared at once."""
    size = values.shape[-1]
    tie_breaks = engine.public(np.tri(size, k=-1, dtype=np.uint64))
    [smaller] = below(engine, values[..., None, :] - values[..., None] - tie_breaks)
    under = below(engine, counted(engine, smaller).sum(axis=-1), (size // 2, size // 2 + 1), bits=16)
    result: Shares = select(engine, under[0] + under[1], values).sum(axis=-1)
    return result


def maximum(engine: Engine, values: Shares, shift: int = 0, bits: int = 64) -> Shares:
    """The largest along the last axis, whose length is a power of two. See `below` for shift and bits."""
    while values.shape[-1] > 1:
        first, second = np.split(values, 2, axis=-1)
        [smaller] = below(engine, first - second, shift=shift, bits=bits)
        values = first + select(engine, smaller, second - first)
    return values[..., 0]
