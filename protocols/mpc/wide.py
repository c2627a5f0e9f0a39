"""Shared numbers of 2,048 bits, for the few results whose scale is itself a secret."""

import secrets

import numpy as np
from numpy.typing import ArrayLike, NDArray

from protocols.arrays import Integers
from protocols.mpc.engine import WIDE_BITS
from protocols.mpc.fixed import Fixed, stack

_FACTOR_BITS = 880  # The most that a secret factor of a `blurred` value may have.
_NOISE_BITS = _FACTOR_BITS + 56
_BLUR_BITS = _NOISE_BITS + 64


class Wide(Fixed):
    def _noise(self, bits: int) -> Integers:
        """Each side adds some, so that no others together know it. The sum stays under 2^bits."""
        bits -= len(self.engine.providers).bit_length() - 1
        drawn = [secrets.randbits(bits) - (1 << bits - 1) for _ in range(self.own.size)]
        return np.where(self.engine.is_dealer, 0, np.array(drawn, object).reshape(self.shape))

    def blurred(self) -> "Wide":
        """With many more fraction bits, which are random. An exact product would show its factors."""
        share = (self.own << _BLUR_BITS) + self._noise(_BLUR_BITS)
        return self._like([share], self.fraction + _BLUR_BITS, self.bound + 2.0**-self.fraction)

    def open(self, owners: ArrayLike | None) -> NDArray[np.float64]:
        """Open products of a `blurred` value and a secret factor, under noise that hides their divisors."""
        opened = self.engine.open(self.own + self._noise(_NOISE_BITS), owners)
        half, dropped = 1 << WIDE_BITS - 1, _NOISE_BITS + 2
        rounded = ((opened + half) % (2 * half) - half + (1 << dropped - 1)) >> dropped
        return np.array(rounded / (1 << self.fraction - dropped), float)


def widen(*values: Fixed) -> list[Wide]:
    """The same values, in one round. They have one shape, and take up 61 bits at most."""
    engine, units = values[0].engine, stack([value.ldexp(value.fraction) for value in values])
    piece, wrap, _ = units.rounded(1).halves(1, wide=True)
    shares = (wrap << 63) + engine.shares(piece).view(np.int64).astype(object)
    return [
        Wide(engine, share, fraction=value.fraction, bound=value.bound, ring=WIDE_BITS)
        for share, value in zip(shares, values, strict=True)
    ]
