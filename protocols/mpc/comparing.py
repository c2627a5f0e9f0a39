"""Shared bits, comparison, and what follows from them."""

import math

import numpy as np
from numpy.typing import ArrayLike

from protocols.arrays import Integers
from protocols.crypto import carries
from protocols.mpc.engine import Engine
from protocols.mpc.fixed import UNBOUNDED, Fixed, Masked, Shared, encode, require_room, stack


class Bits(Shared):
    """Octets that are shared mod 2."""

    @classmethod
    def parity(cls, integers: Fixed) -> "Bits":
        return cls(integers.engine, integers.narrowed(0, 8).own)

    def __xor__(self, other: "Bits") -> "Bits":
        return Bits(self.engine, self.own + other.own)

    def __invert__(self) -> "Bits":
        return Bits(self.engine, self.own + self.engine.public(np.ones_like(self.own)))

    def __and__(self, other: "Bits") -> "Bits":
        return Bits(self.engine, self._times(other.own))

    def __mul__(self, values: Fixed) -> Fixed:
        """The values where the bits are set, and zero elsewhere, in one round."""
        return values.holding(self._times(values.own), values.bound)

    def _times(self, share: Integers) -> Integers:
        engine, (bits, share) = self.engine, np.broadcast_arrays(self.own, share)
        piece, flips = engine.split(share, bits)
        flips = (flips & 1).astype(share.dtype)
        mask, flip, both = engine.deal(np.stack([piece, flips, piece * flips]))
        if engine.is_dealer:
            return np.zeros_like(piece)
        # With the sides' flip set, the bit is one minus the dealer's.
        flipped = flip * piece + both
        return np.asarray(flipped + flips * (engine.public(piece) + mask - 2 * flipped))

    def counted(self, ring: int = 64) -> Fixed:
        """As the numbers 0 and 1, of which the dealer holds no share."""
        return Fixed(self.engine, self.engine.as_numbers(self.own & 1, ring), fraction=0, bound=1, ring=ring)

    def masked(self, ring: int) -> Masked:
        """`counted`, and ready for products."""
        parts = self.engine.mask_among_sides(self.counted(ring).own)
        return Masked(self.engine, *parts, fraction=0, bound=1, ring=ring)

    def announce(self) -> bool:
        """Open one bit to all parties."""
        return self.engine.announce(self.own)


def _and(engine: Engine, left: Integers, rights: Integers) -> Integers:
    """Packed bits, shared by exclusive or: `left` and each of `rights`."""
    [pieces] = engine.split(np.concatenate([left[None], rights]), xor=True)
    masks = engine.deal(pieces, xor=True)
    both: Integers = pieces[0] & pieces[1:]
    if engine.is_dealer:
        return both
    crossed: Integers = (pieces[0] & masks[1:]) ^ (masks[0] & pieces[1:]) ^ engine.public(both)
    return crossed


def below(values: Fixed, thresholds: ArrayLike = (0,)) -> Bits:
    """For each public threshold, whether the values are below it. A smaller ring takes fewer rounds.

    The sign of a sum of two pieces is their signs and the carry of their lower bits. For each digit of
    its piece, the dealer shares the carries that any digit would cause. A tree of ANDs joins the digits.
    """
    engine, bits = values.engine, values.ring
    require_room(values.bound + float(np.abs(thresholds).max()), values.fraction, bits)
    [piece] = engine.split(values.own.reshape(-1))
    limits = encode(thresholds, values.fraction, bits)
    signs = ((piece if engine.is_dealer else piece - limits[:, None]) >> bits - 1).astype(np.uint8)
    count = -(-(bits - 1) // carries.DIGIT_BITS)
    lower, offsets = (np.left_shift(own, 65 - bits, dtype=np.uint64) for own in (piece, limits))
    if engine.is_dealer:
        engine.deal(carries.tables(lower, count), xor=True)
        tree = np.zeros((2, count, len(limits), -(-len(piece) // 8)), np.uint8)
    else:
        tables = engine.deal(np.empty((count, len(piece)), np.uint32), xor=True)
        tree = carries.read(tables, lower, offsets, engine.leads)
    while (pairs := tree.shape[1] // 2) > 0:
        high, low = tree[:, : 2 * pairs : 2], tree[:, 1 : 2 * pairs : 2]
        joined = _and(engine, high[1], low)
        joined[0] ^= high[0]
        tree = np.concatenate([joined, tree[:, 2 * pairs :]], axis=1)
    carry = np.unpackbits(tree[0, 0], axis=-1, count=len(piece))
    share = carry + (signs if engine.is_dealer else engine.public(signs))
    return Bits(engine, share.reshape(len(limits), *values.shape))


def absolute(values: Fixed) -> Fixed:
    return values.holding(values.own - 2 * (below(values)[0] * values).own, values.bound)


def floor(values: Fixed) -> Fixed:
    """Rounded down, mod 2^8. A value within `engine.rounding` / 64 of an integer may go either way."""
    engine = values.engine
    piece, _ = values.within(UNBOUNDED).pieces(6, 16)
    wholes, rests = (engine.shares(own.astype(np.uint8)) for own in np.divmod(piece, 64))
    [no_carry] = below(Fixed(engine, rests, fraction=0, bound=UNBOUNDED, ring=8), (64,))
    return Fixed(engine, wholes, fraction=0, bound=UNBOUNDED, ring=8) + (~no_carry).counted(8)


def stairs(passed: Fixed, heights: ArrayLike, fraction: int) -> Fixed:
    """A step function. `passed` is 1 for each rising threshold that is reached; `heights` has one more."""
    levels = encode(heights, fraction)
    share = np.einsum("t...,t->...", passed.own, np.diff(levels)) + passed.engine.public(levels[:1])
    return Fixed(passed.engine, share, fraction=fraction, bound=float(np.abs(heights).max()))


def clamp(values: Fixed, under: Bits, limit: float) -> Fixed:
    """`-limit` where the first of `under` is set, `limit` where the second is not, and the value between."""
    values = values.within(UNBOUNDED)  # What wraps on the way cancels out.
    excess = stack([under[0], ~under[1]]) * stack([values + limit, values - limit])
    return (values - excess[0] - excess[1]).within(
        limit + math.ldexp(values.engine.rounding, -values.fraction)
    )


def median(values: Fixed) -> Fixed:
    """The middle one along the last axis, which is short: all pairs are compared at once."""
    size = values.shape[-1]
    tie_breaks = np.ldexp(np.tri(size, k=-1), -values.fraction)
    [smaller] = below(values[..., None, :] - values[..., None] - tie_breaks)
    under = below(smaller.counted(16).sum(), (size // 2, size // 2 + 1))
    return values.holding(((under[0] ^ under[1]) * values).own.sum(axis=-1), values.bound)


def maximum(values: Fixed, fraction: int, ring: int) -> Fixed:
    """The largest along the last axis, whose length is a power of two. Differences are `narrowed`."""
    while half := values.shape[-1] // 2:
        first, gaps = values[..., :half], values[..., :half] - values[..., half:]
        [smaller] = below(gaps.narrowed(fraction, ring))
        values = values.holding(first.own - (smaller * gaps).own, values.bound)
    return values[..., 0]
