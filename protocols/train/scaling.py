"""Bringing a join's columns to a common scale on the training rows, in shares.

Cells are standardised over their owner's whole table, of which the matches may be any part. So each column
is centred again and multiplied by a secret power of two, its gain, that leaves a deviation near 0.5 to 1.
The penalty makes up for the rest. A gain of zero takes a column out of the model.
"""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from protocols.blocks.arithmetic import comparing
from protocols.blocks.arithmetic.engine import Engine, Masked, Shares, words
from protocols.crypto.matrices import dots
from protocols.tables.encoding import FRACTION_BITS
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


def _summarise(engine: Engine, inputs: Inputs) -> tuple[deque[Masked], Shares]:
    """The cells, masked in blocks; and for each column its sum, the sum of a part, and random contrasts."""
    shape = inputs.shape
    coins = engine.common.words(shape.training)
    neighbours = np.roll(coins, 1)
    places = np.arange(_PROBES, dtype=np.uint64)[:, None]
    blocks, sums = deque[Masked](), np.zeros((shape.features + 1, _PROBES + 2), np.uint64)
    step = _BLOCK_CELLS // max(shape.features, 16)
    for start in range(0, shape.rows, step):
        stop = min(start + step, shape.rows)
        blocks.append(engine.mask(inputs.read(start, stop), FRACTION_BITS - CELL_BITS))
        rows = np.arange(start, min(stop, shape.training))
        weights = np.ones((_PROBES + 2, len(rows)), np.uint64)
        weights[1] = rows < 1 << shape.training.bit_length() - 1
        # These add up to zero over all rows, so the column's mean drops out.
        np.subtract(coins[rows] >> places & 1, neighbours[rows] >> places & 1, out=weights[2:])
        sums += dots(engine.shares(blocks[-1][:, : len(rows)]), weights)
    return blocks, sums.T


def _sum_limits(inputs: Inputs) -> Shares:
    """The owner's input: an indicator's sum lies between these if neither of its values is rare."""
    limits = np.zeros((2, inputs.shape.features + 1))
    for position, word in inputs.own.items():
        limits[:, position] = -(2.0 ** (62 - CELL_BITS)), 2.0 ** (62 - CELL_BITS)
        if word.levels:
            low, high = ((level - word.shift) / word.scale for level in word.levels)
            margin, rows = (GROUP_ROWS - 0.5) * (high - low), inputs.shape.training
            limits[:, position] = rows * low + margin, rows * high - margin
    return words(np.clip(limits, -(2.0 ** (62 - CELL_BITS)), 2.0 ** (62 - CELL_BITS)), CELL_BITS)


def _gains(engine: Engine, inputs: Inputs, sums: Shares, contrasts: Shares) -> Shares:
    """For each column: its gain, its unit, and whether it is kept."""
    low, high = _sum_limits(inputs)
    [negative] = comparing.below(engine, np.vstack([sums - low, high - sums, contrasts]))
    spread = (contrasts - 2 * comparing.select(engine, negative[2:], contrasts)).sum(axis=0)
    spread -= comparing.select(engine, negative[0] + negative[1], spread)
    # A contrast's variance is half the column's sum of squares, so its mean size is deviation * sqrt(rows / pi).
    exponents = np.arange(_LEAST_DEVIATION_BITS, GAIN_BITS)
    bounds = np.ldexp(_PROBES * math.sqrt(inputs.shape.training / math.pi), exponents)
    heights = [(0, 0, 0), *((2.0 ** (GAIN_BITS - bits), 2.0**bits, 1) for bits in exponents + 1)]
    under = comparing.below(engine, spread, np.minimum(bounds, 2.0**62))
    return comparing.stairs(engine, under, words(heights)).T


def scale(engine: Engine, inputs: Inputs) -> Scaled:
    shape = inputs.shape
    blocks, sums = _summarise(engine, inputs)
    gains, units, kept = _gains(engine, inputs, sums[0], sums[2:])
    if not engine.announce(kept[-1:].astype(np.uint8)):
        raise RefusedError(
            f"among the training rows the label is constant, or has a class of under {GROUP_ROWS} rows",
            "bring more ids, or lower train.holdout.",
        )
    centres = engine.truncate(sums[1], shape.training.bit_length() - 1)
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
    return Scaled(training, held_out, label, centres, gains, units, kept)
