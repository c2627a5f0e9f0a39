"""Inverting shared positive definite matrices."""

import math

import numpy as np

from protocols.arrays import Integers
from protocols.crypto.matrices import dots
from protocols.mpc.fixed import UNBOUNDED, Fixed, Masked, concatenate, product

_BITS = 30
_ROOM = 0.95  # No entry passes this, so that products stay under 2^62.


def _doublings(bound: float) -> int:
    return math.floor(math.log2(_ROOM / bound))


def _times(left: Integers, right: Integers) -> Integers:
    return dots(left, right.swapaxes(1, 2))


def least_resolved(size: int, highest: float) -> float:
    """The smallest eigenvalue that stays well clear of the rounding noise in a matrix of this size."""
    return math.ldexp(4 * math.sqrt(size), -_BITS - _doublings(highest))


def invert(matrices: Fixed, lowest: float, highest: float, error: float) -> Masked:
    """The inverses of a stack of matrices, to a relative `error`, by a scaled Newton-Schulz iteration.

    An eigenvalue between `least_resolved` and `lowest` gets too small an inverse. None may pass `highest`.

    M and P are both multiplied by (low + high - M), which takes M's eigenvalues from [low, high] to
    [low high, (low + high)^2 / 4]: their ratio falls fourfold. M ends as a multiple of the identity.
    """
    size, exponent = matrices.shape[-1], _doublings(highest)
    low, high = math.ldexp(lowest, exponent), math.ldexp(highest, exponent)
    schedule = []
    while high - low > error * (high + low):
        total = low + high
        growth = _doublings(total**2 / 4)
        low, high = math.ldexp(low * high, growth), math.ldexp(total**2 / 4, growth)
        schedule.append((total, growth))

    identity = Masked.public(matrices.engine, np.eye(size))

    def diagonal(height: float) -> Masked:
        return (identity * round(math.ldexp(height, _BITS))).ldexp(-_BITS)

    gained = _doublings(2 / (low + high))
    bound = math.ldexp(2 / (low + high), gained)
    start = diagonal(bound).map(lambda part: np.broadcast_to(part, matrices.shape))
    both = concatenate([matrices.ldexp(exponent).masked(_BITS), start], axis=1)
    for total, growth in schedule:
        kept = _doublings(bound * total)
        bound, gained = math.ldexp(bound * total, kept), gained + kept - growth
        # M and P are each doubled as often as they have room, which may be -2 times.
        quarters = np.array([1 << growth + 2, 1 << kept + 2]).repeat(size)[:, None]
        products = product(_times, both, diagonal(total) - both[:, :size], UNBOUNDED) * quarters
        both = products.ldexp(-2).within("fits").masked(_BITS)
    return both[:, size:].ldexp(exponent - gained)
