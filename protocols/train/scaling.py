"""Bringing a join's columns to a common scale on the training rows, in shares.

Cells are standardised over their owner's whole table, of which the matches may be any part. So each column
is centred again and multiplied by a secret power of two, its gain, that leaves a deviation near 0.5 to 1.
The penalty makes up for the rest. A gain of zero takes a column out of the model.
"""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from protocols.crypto.matrices import dots
from protocols.mpc import comparing
from protocols.mpc.engine import PROVIDER, Engine, Masked, Shares, words
from protocols.tables.encode.encoding import FRACTION_BITS
from protocols.train import guards
from protocols.train.inputs import Inputs
from protocols.train.steps import GROUP_ROWS
from runtime.errors import RefusedError

BITS = 16
"""Fraction bits of a scaled value."""
CELL_BITS = 38
GAIN_BITS = 48
"""A scaled value is (cell - centre) * gain / 2^GAIN_BITS, for a cell of `CELL_BITS` fraction bits."""
LABEL_BITS = 22
_LEAST_DEVIATION_BITS = 3  # Any less is rounding noise in a constant column.
_REACH_BITS = 12  # A value overflows at 2^14 units.
_PROBES = 64
_BLOCK_CELLS = 1 << 19


@dataclass(frozen=True)
class Scaled:
    training: Masked
    held_out: Masked
    """A row for each feature, and a last one of ones."""
    labels: Shares
    """For all rows: 0 or 1 if logistic, and otherwise scaled as a feature is."""
    centres: Shares
    gains: Shares
    units: Shares
    """2^GAIN_BITS over the gain."""
    kept: Shares
    held_out_spreads: Shares


def _summarise(engine: Engine, inputs: Inputs, runs: guards.Runs) -> tuple[deque[Masked], Shares]:
    """The cells, masked in blocks. And for the training rows, then the held-out ones: each column's sum,
    its sum over as many rows as the largest power of two, and random contrasts. It fills `runs` too.
    """
    shape = inputs.shape
    parts = [(0, shape.training), (shape.training, shape.rows)]
    coins = engine.common.octets(shape.rows, _PROBES // 8)
    neighbours = np.concatenate([np.roll(coins[first:last], 1, axis=0) for first, last in parts])
    blocks, sums = deque[Masked](), np.zeros((2, _PROBES + 2, shape.features + 1), np.uint64)
    step = _BLOCK_CELLS // max(shape.features, 16)
    for start in range(0, shape.rows, step):
        stop = min(start + step, shape.rows)
        cells = inputs.read(start, stop)
        runs.add(start, cells)
        blocks.append(engine.mask(cells, FRACTION_BITS - CELL_BITS))
        if engine.role == PROVIDER:
            continue  # Its shares of masked cells are zero, and so are their sums.
        # A contrast's weights add up to zero over a part, so the column's mean drops out.
        heads, tails = (np.unpackbits(own[start:stop], axis=1) for own in (coins, neighbours))
        leading = np.arange(start, stop) < 1 << shape.training.bit_length() - 1
        weights = np.column_stack([np.ones_like(leading), leading, (heads - tails).view(np.int8)]).T.copy()
        for total, (first, last) in zip(sums, parts, strict=True):
            rows = slice(max(first - start, 0), max(last - start, 0))
            total += dots(weights[:, rows].astype(np.uint64), engine.shares(blocks[-1][:, rows]))
    return blocks, sums


def _spreads(engine: Engine, sums: Shares, left_out: Shares) -> Shares:
    """For each part and column, the contrasts' sizes added up. Zero for a column that is left out."""
    contrasts = sums[:, 2:]
    [negative] = comparing.below(engine, contrasts)
    spreads: Shares = (contrasts - 2 * comparing.select(engine, negative, contrasts)).sum(axis=1)
    return spreads - comparing.select(engine, left_out, spreads)


def _gains(engine: Engine, inputs: Inputs, spread: Shares) -> Shares:
    """For each column: its gain, its unit, and whether it is kept."""
    # A contrast's variance is half the column's sum of squares: its mean size is deviation * sqrt(rows / pi).
    exponents = np.arange(_LEAST_DEVIATION_BITS, GAIN_BITS)
    bounds = np.ldexp(_PROBES * math.sqrt(inputs.shape.training / math.pi), exponents)
    heights = [(0, 0, 0), *((2.0 ** (GAIN_BITS - bits), 2.0**bits, 1) for bits in exponents + 1)]
    under = comparing.below(engine, spread, np.minimum(bounds, 2.0**62))
    return comparing.stairs(engine, under, words(heights)).T


def held_out_fits(engine: Engine, scaled: Scaled) -> Shares:
    """One bit: no held-out value is so far from the training rows that scaling it may have overflowed."""
    # A lone far value is in half of the contrasts.
    reach = engine.truncate(scaled.held_out_spreads, _REACH_BITS + int(math.log2(_PROBES // 2)))
    [far] = comparing.below(engine, scaled.units - reach)
    count = comparing.select(engine, far, scaled.kept).sum(keepdims=True)
    fits: Shares = comparing.below(engine, count, (1,), bits=16)[0]
    return fits


def scale(engine: Engine, inputs: Inputs) -> Scaled:
    shape, runs = inputs.shape, guards.Runs(inputs)
    blocks, sums = _summarise(engine, inputs, runs)
    spreads = _spreads(engine, sums, guards.left_out(engine, inputs, sums[0, 0], CELL_BITS, runs))
    gains, units, kept = _gains(engine, inputs, spreads[0])
    if not engine.announce(kept[-1:].astype(np.uint8)):
        raise RefusedError(
            f"the label is the same in all training rows, or in all but under {GROUP_ROWS}",
            "bring more ids, or lower train.holdout.",
        )
    centres = engine.truncate(sums[0, 1], shape.training.bit_length() - 1)
    factors = engine.mask(np.stack([centres, gains])[..., None])

    def empty(rows: int) -> Masked:
        piece = np.empty((shape.features + 1, rows), np.uint64)
        return Masked(piece, piece if engine.is_dealer else np.empty_like(piece))

    training, held_out, labels, start = empty(shape.training), empty(shape.held_out), [], 0
    while blocks:
        cells = blocks.popleft()
        block = engine.mask(engine.product(np.multiply, cells - factors[0], factors[1]), GAIN_BITS - BITS)
        labels.append(engine.shares((cells if shape.kind == "logistic" else block)[-1]).copy())
        for part, first in ((training, 0), (held_out, shape.training)):
            target = part[:, max(start - first, 0) : max(start - first + len(labels[-1]), 0)]
            source = block[:, max(first - start, 0) :][:, : target.piece.shape[1]]
            target.piece[:], target.mask[:] = source.piece, source.mask
        start += len(labels[-1])
    for part in (training, held_out):
        part.mask[-1] = 0
        part.piece[-1] = 0 if engine.is_dealer else 1 << BITS
    label = np.concatenate(labels)
    label = (
        engine.truncate(label, CELL_BITS - LABEL_BITS)
        if shape.kind == "logistic"
        else label << LABEL_BITS - BITS
    )
    return Scaled(training, held_out, label, centres, gains, units, kept, spreads[1])
