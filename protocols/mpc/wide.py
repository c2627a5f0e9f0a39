"""Shared integers far wider than a word, for the few results whose scale is itself a secret."""

import secrets

import numpy as np
from numpy.typing import ArrayLike

from protocols.mpc.engine import PROVIDER, WIDE_BITS, Engine, Shares

FACTOR_BITS = 880
"""The most that a secret factor of a `blurred` value may have."""
_NOISE_BITS = FACTOR_BITS + 56
BLUR_BITS = _NOISE_BITS + 64


def widen(engine: Engine, values: Shares) -> Shares:
    """The same values, which are under 2^61 in size."""
    piece, wrap = engine.halves(values << 1, 1, wide=True)
    result: Shares = wrap << 63
    return result if engine.role == PROVIDER else result + piece.view(np.int64).astype(object)


def _noise(engine: Engine, like: Shares, bits: int) -> Shares:
    drawn = [0 if engine.is_dealer else secrets.randbits(bits) - (1 << bits - 1) for _ in range(like.size)]
    return np.array(drawn, object).reshape(like.shape)


def blurred(engine: Engine, values: Shares) -> Shares:
    """With `BLUR_BITS` more fraction bits, which are random. An exact product would show its factors."""
    result: Shares = (values << BLUR_BITS) + _noise(engine, values, BLUR_BITS)
    return result


def reveal(
    engine: Engine, values: Shares, fraction_bits: int, client: ArrayLike, provider: ArrayLike
) -> list[float]:
    """Open products of a `blurred` value and a secret factor, under noise that hides what divides them."""
    opened = engine.reveal(values + _noise(engine, values, _NOISE_BITS), client, provider)
    half, dropped = 1 << WIDE_BITS - 1, _NOISE_BITS + 2
    rounded = ((opened + half) % (2 * half) - half + (1 << dropped - 1)) >> dropped
    return [value / (1 << fraction_bits + BLUR_BITS - dropped) for value in rounded]
