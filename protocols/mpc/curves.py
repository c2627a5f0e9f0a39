"""Functions of a logit, and histograms. Both read a public table at a place that nobody knows."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from protocols.crypto.matrices import dots
from protocols.crypto.selections import ENTRIES, Selector
from protocols.mpc import comparing
from protocols.mpc.engine import CLIENT, Engine, Shares, narrowed, words

BITS = 22
"""Fraction bits of a curve's value."""
ROOT_BITS = 16
SATURATED = 15.5
"""What a logit beyond about 14 becomes."""
_INPUT_BITS = 11  # With five more for the range of ±16: an octet for the table's entry, and one within it.
_HISTOGRAM_ROWS = 10_000  # Their counts stay in the lowest quarter of 16 bits.
Floats = NDArray[np.float64]


def _logistic(logits: Floats) -> Floats:
    return np.where(abs(logits) > 15, logits > 0, 1 / (1 + np.exp(-logits)))


def _softplus(logits: Floats) -> Floats:
    return np.logaddexp(0, logits)


@cache
def _selector(curve: Callable[[Floats], Floats]) -> Selector:
    """For each entry: a line's height and slope, and the root of the curve's slope.

    What lies within an entry is the sum of two uniform octets. The line is unbiased over these.
    """
    within = np.arange(511)
    odds = np.convolve(np.ones(256), np.ones(256)) / 256**2
    starts = np.arange(ENTRIES).astype(np.int8).astype(int)[:, None] << 8
    heights = np.ldexp(curve(np.ldexp(starts + within, -_INPUT_BITS)), BITS)
    exact = heights @ (odds * (within - 255)) / (odds @ (within - 255) ** 2)
    slopes, roots = np.rint(exact), np.sqrt(np.ldexp(abs(exact), _INPUT_BITS - BITS))
    table = [words(heights @ odds - 255 * slopes), words(slopes), words(roots, ROOT_BITS)]
    return Selector(np.column_stack(table).view(np.int64))


def _read(engine: Engine, selector: Selector, inputs: Shares) -> tuple[Shares, Shares]:
    """The sides get bit vectors that differ only at the dealer's entry. So their sums over the table, turned
    by their own entry, differ by the right line, up to a sign that only the dealer knows.
    """
    [piece] = engine.split(inputs.reshape(-1))
    entries, within = (piece >> 8).astype(np.uint8), (piece & 255).astype(np.uint64)
    picks = np.zeros((len(piece), ENTRIES // 8), np.uint8)
    if engine.is_dealer:
        places = np.arange(len(piece)), entries >> 3
        picks[places] = 1 << (entries & 7)
        signs = (engine.deal(picks, xor=True)[places] >> (entries & 7) & 1).astype(np.uint64) * 2 - 1
        sums, factors = np.zeros((3, len(piece)), np.uint64), np.stack([signs, signs * within])
        engine.deal(factors)
    else:
        sums = selector.sums(engine.deal(picks, xor=True), entries)
        sums = sums if engine.role == CLIENT else -sums
        sums[0] += sums[1] * within
        factors = engine.deal(sums[:2])
    terms = engine.split(sums[:2])[0] * factors
    return (terms[0] + terms[1]).reshape(inputs.shape), sums[2].reshape(inputs.shape)


def saturation(engine: Engine, logits: Shares, fraction_bits: int) -> Shares:
    """Whether logits, under 2^20 in size, are below -14 and below 14: for `comparing.clamp`."""
    return comparing.below(engine, logits, (-14, 15), fraction_bits, 21)


def _inputs(engine: Engine, logits: Shares, fraction_bits: int, under: Shares) -> Shares:
    narrow = narrowed(logits, fraction_bits - _INPUT_BITS, 16)
    return comparing.clamp(engine, narrow, under, int(SATURATED * 2**_INPUT_BITS))


def sigmoid(engine: Engine, logits: Shares, fraction_bits: int) -> tuple[Shares, Shares]:
    """p, and the root of p (1 - p) with a random sign. p is unbiased, and off by under 8e-4."""
    inputs = _inputs(engine, logits, fraction_bits, saturation(engine, logits, fraction_bits))
    return _read(engine, _selector(_logistic), inputs)


def softplus(engine: Engine, logits: Shares, under: Shares) -> Shares:
    """log(1 + e^logit), from logits of `BITS` fraction bits and their `saturation`."""
    inside, _ = _read(engine, _selector(_softplus), _inputs(engine, logits, BITS, under))
    excess = logits - engine.public(words([SATURATED], BITS))
    return inside + comparing.select(engine, comparing.negated(engine, under[1]), excess)


def _one_hot(engine: Engine, values: Shares, size: int) -> tuple[Shares, Shares]:
    """For 16-bit values mod `size`: their one-hot vectors, and the values over `size`, rounded down."""
    [piece] = engine.split(values)
    above, places = np.divmod(piece, size)
    dealt = engine.deal(np.eye(size, dtype=np.uint16)[places])
    if engine.is_dealer:
        return np.zeros_like(dealt), above
    turned = sliding_window_view(np.concatenate([dealt, dealt], axis=-1), size, axis=-1)
    hot = turned[(*np.indices(places.shape), size - places)]
    carries = np.einsum("...p,...p->...", hot, np.tri(size, k=-1, dtype=np.uint16)[places])
    return hot, engine.public(above) + carries


def histogram(engine: Engine, values: Shares, shift: int, bins: int) -> Shares:
    """Counts for each row of values. A value over 2^shift falls into its bin or the one before, mod `bins`.

    `bins` is a power of two, 2^16 at most. The counts are products of the one-hot vectors of two digits.
    """
    [piece] = engine.split(values)
    places = (piece >> shift).astype(np.uint16)
    places = places if engine.is_dealer else engine.public(places)
    size = 1 << bins.bit_length() // 2
    counts = []
    for start in range(0, places.shape[1], _HISTOGRAM_ROWS):
        low, above = _one_hot(engine, places[:, start : start + _HISTOGRAM_ROWS], size)
        high, _ = _one_hot(engine, above, bins // size)
        digits = engine.mask(np.concatenate([high, low], axis=-1)).map(lambda own: own.swapaxes(1, 2).copy())
        counts.append(engine.product(dots, digits[:, :-size], digits[:, -size:]).reshape(-1, bins))
    total: Shares = engine.truncate(np.stack(counts).astype(np.uint64) << 48, 48).sum(axis=0)
    return total
