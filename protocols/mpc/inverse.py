"""Inverting shared positive definite matrices."""

import math

import numpy as np

from protocols.crypto.matrices import dots
from protocols.mpc.engine import Engine, Masked, Shares, words

_BITS = 30
_SHIFT = 32
_ROOM = 0.95  # No entry passes this, so that products stay under 2^62.


def _doublings(bound: float) -> int:
    return math.floor(math.log2(_ROOM / bound))


def _times(left: Shares, right: Shares) -> Shares:
    return dots(left, right.swapaxes(1, 2))


def least_resolved(size: int, highest: float) -> float:
    """The smallest eigenvalue that stays well clear of the rounding noise in a matrix of this size."""
    return math.ldexp(4 * math.sqrt(size), -_BITS - _doublings(highest))


def invert(
    engine: Engine, matrices: Shares, fraction_bits: int, lowest: float, highest: float, error: float
) -> tuple[Masked, int]:
    """The inverses of a stack of matrices, to a relative `error`, and their fraction bits.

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

    def identities(height: float) -> Masked:
        piece = np.broadcast_to(words(np.eye(size) * height * (not engine.is_dealer), _BITS), matrices.shape)
        return Masked(piece, np.zeros_like(piece))

    gained = _doublings(2 / (low + high))
    bound = math.ldexp(2 / (low + high), gained)
    first, second = engine.mask(matrices, fraction_bits - exponent - _BITS), identities(bound)
    both = Masked(np.hstack([first.piece, second.piece]), np.hstack([first.mask, second.mask]))
    for total, growth in schedule:
        products = engine.product(_times, both, identities(total) - both[:, :size])
        kept = _doublings(bound * total)
        bound, gained = math.ldexp(bound * total, kept), gained + kept - growth
        products[:, :size] <<= _SHIFT - _BITS + growth
        products[:, size:] <<= _SHIFT - _BITS + kept
        both = engine.mask(products, _SHIFT)
    return both[:, size:], _BITS + gained - exponent
