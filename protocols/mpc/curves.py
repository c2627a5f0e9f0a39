"""Functions of a logit, and histograms. Both read a public lookup table at a place that nobody knows."""

from collections.abc import Callable
from functools import cache

import numpy as np

from protocols.arrays import Floats
from protocols.crypto.matrices import dots
from protocols.crypto.selections import ENTRIES
from protocols.mpc.comparing import Bits, below, clamp
from protocols.mpc.digits import Digits
from protocols.mpc.fixed import UNBOUNDED, Fixed, encode, product
from protocols.mpc.tables import Table

SATURATED = 15.5
"""What a logit beyond about 14 becomes."""
MAX_LOGIT = 2**20 - 32
_INPUT_BITS = 11  # With five more for the range of ±16: an octet for the table's entry, and one within it.
_VALUE_BITS, _ROOT_BITS = 22, 16
_COARSE_BITS = 3
_HISTOGRAM_ROWS = 10_000  # Their counts stay in the lowest quarter of 16 bits.


def _logistic(logits: Floats) -> Floats:
    return np.where(abs(logits) > 15, logits > 0, 1 / (1 + np.exp(-logits)))


def _softplus(logits: Floats) -> Floats:
    return np.logaddexp(0, logits)


@cache
def _table(curve: Callable[[Floats], Floats]) -> Table:
    """For each entry: a line's height and slope, and the root of the curve's slope.

    What lies within an entry is the sum of two uniform octets. The line is unbiased over these.
    """
    within = np.arange(511)
    odds = np.convolve(np.ones(256), np.ones(256)) / 256**2
    starts = np.arange(ENTRIES).astype(np.int8).astype(int)[:, None] << 8
    heights = np.ldexp(curve(np.ldexp(starts + within, -_INPUT_BITS)), _VALUE_BITS)
    exact = heights @ (odds * (within - 255)) / (odds @ (within - 255) ** 2)
    slopes, roots = np.rint(exact), np.sqrt(np.ldexp(abs(exact), _INPUT_BITS - _VALUE_BITS))
    table = [encode(heights @ odds - 255 * slopes), encode(slopes), encode(roots, _ROOT_BITS)]
    return Table(np.column_stack(table).view(np.int64))


def _look_up(
    curve: Callable[[Floats], Floats], logits: Fixed, under: Bits, most: float
) -> tuple[Fixed, Fixed]:
    """A curve that stays under `most`, and the root of its slope with a random sign.

    The table gives the sides shares of the right line, up to a sign that the dealer knows.
    """
    engine, inputs = logits.engine, logits.within(UNBOUNDED).narrowed(_INPUT_BITS, 16)
    [piece] = engine.split(clamp(inputs, under, SATURATED).own.reshape(-1))
    entries, within = (piece >> 8).astype(np.uint8), (piece & 255).astype(np.uint64)
    sums, signs = _table(curve).signed(engine, entries)
    if engine.is_dealer:
        engine.deal(factors := np.stack([signs, signs * within]))
    else:
        sums[0] += sums[1] * within
        factors = engine.deal(sums[:2])
    terms = engine.split(sums[:2])[0] * factors
    values = Fixed(engine, (terms[0] + terms[1]).reshape(logits.shape), fraction=_VALUE_BITS, bound=most)
    return values.within(most), Fixed(engine, sums[2].reshape(logits.shape), fraction=_ROOT_BITS, bound=most)


def saturation(logits: Fixed) -> Bits:
    """Whether logits, at most `MAX_LOGIT` in size, are below -14 and below 14: for `clamp`."""
    return below(logits.narrowed(0, 21), (-14, 15))


def sigmoid(logits: Fixed) -> tuple[Fixed, Fixed]:
    """p, and the root of p (1 - p) with a random sign. p is unbiased, and off by under 8e-4."""
    return _look_up(_logistic, logits, saturation(logits), 1.001)


@cache
def _coarse_table(fraction: int, ring: int) -> Table:
    """An entry's rounding error is carried to the next, so that small probabilities are right on average."""
    heights = np.ldexp(1 / (1 + np.exp(-np.ldexp(np.arange(-128, 128), -_COARSE_BITS))), fraction)
    table = np.roll(np.diff(np.rint(heights.cumsum()), prepend=0), 128)
    return Table(table.astype(np.int64)[:, None], ring)


def coarse_sigmoid(logits: Fixed, fraction: int, ring: int = 32) -> Fixed:
    """p, with up to 23 fraction bits, of logits up to `SATURATED`.

    Logits are rounded to eighths at random, which is unbiased. It sends far less than `sigmoid` does.
    Whatever the logits, p is from 0 to 1.
    """
    [share] = _coarse_table(fraction, ring).read(logits.engine, logits.pieces(_COARSE_BITS, 8)[0])
    return Fixed(logits.engine, share, fraction=fraction, bound=1, ring=ring).within(1)


def saturated(logits: Fixed) -> Fixed:
    """Logits as `coarse_sigmoid` takes them. One beyond ±1,000 may come out as any other."""
    logits = logits.within(UNBOUNDED)
    return clamp(logits.narrowed(_COARSE_BITS, 8), below(logits.narrowed(0, 11), (-14, 15)), SATURATED)


def softplus(logits: Fixed, under: Bits) -> Fixed:
    """log(1 + e^logit), from logits and their `saturation`."""
    return _look_up(_softplus, logits, under, 16)[0] + ~under[1] * (logits - SATURATED)


def histogram(values: Fixed, bins: int) -> Fixed:
    """Counts for each row of values. A value falls into the bin of its floor or the one before, mod `bins`.

    `bins` is a power of two, 2^16 at most. The counts are products of the one-hot vectors of two digits.
    """
    engine = values.engine
    places = engine.shares((engine.split(values.own)[0] >> values.fraction).astype(np.uint16))
    size = 1 << bins.bit_length() // 2
    counts = []
    for start in range(0, places.shape[1], _HISTOGRAM_ROWS):
        low, high = Digits.of(engine, places[:, start : start + _HISTOGRAM_ROWS], size, bins // size, 16)
        counts.append(product(dots, high, low, _HISTOGRAM_ROWS).own.reshape(-1, bins))
    # Moved to the top of 64 bits, shares mod 2^16 are truncated exactly.
    lifted = Fixed(engine, np.stack(counts).astype(np.uint64) << 48, fraction=48, bound=_HISTOGRAM_ROWS)
    return lifted.rounded(0).sum(axis=0).within(values.shape[1])
