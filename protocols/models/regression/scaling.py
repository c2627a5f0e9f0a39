"""Bringing a join's columns to a common scale on the training rows, in shares.

Cells are standardised over their owner's whole table, of which the matches may be any part. So each column
is centred again and multiplied by a secret power of two, its gain, that leaves a deviation near 0.5 to 1.
The penalty makes up for the rest. A gain of zero takes a column out of the model.
"""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from protocols.models.regression import guards
from protocols.models.regression.inputs import MAX_CELL, Inputs
from protocols.models.regression.shape import GROUP_ROWS
from protocols.mpc.comparing import Bits, absolute, below, stairs
from protocols.mpc.engine import Engine
from protocols.mpc.fixed import UNBOUNDED, Fixed, Masked, concatenate, mask, product, stack
from runtime.errors import RefusedError

FEATURE_BITS, LABEL_BITS = 16, 22
_CELL_BITS = 38
_MAX_SUM = 2**24  # Of a column: the root of matches times the table's rows, which `limits` keep under 2^48.
_DEVIATIONS = np.exp2(np.arange(-35, 10))  # Those that gains tell apart. Any less is rounding noise.
_REACH = 2**14  # A scaled value beyond this overflows. Only a held-out one can be.
_PROBES = 64
_BLOCK_CELLS = 1 << 19


@dataclass(frozen=True)
class Design:
    """What Newton's method needs."""

    training: Masked
    """A row for each feature, with a variance from 0.1 to 3, and a last one of ones."""
    labels: Fixed
    """For all rows: 0 or 1 if logistic, and otherwise scaled as a feature is."""
    kept: Fixed
    """For each row of `training`: 0 if it has been zeroed, and else 1."""


@dataclass(frozen=True)
class Scaled(Design):
    """A scaled value is (cell - centre) * gain."""

    held_out: Masked
    centres: Fixed
    gains: Fixed
    units: Fixed
    """1 / gain, or zero."""
    held_out_spreads: Fixed


def _summarise(engine: Engine, inputs: Inputs, runs: guards.Runs) -> tuple[deque[Masked], Fixed]:
    """The cells, masked in blocks. And for the training rows, then the held-out ones: each column's sum,
    its sum over as many rows as the largest power of two, and random contrasts. It fills `runs` too.
    """
    shape = inputs.shape
    parts = [(0, shape.training), (shape.training, shape.rows)]
    coins = engine.common.octets(shape.rows, _PROBES // 8)
    neighbours = np.concatenate([np.roll(coins[first:last], 1, axis=0) for first, last in parts])
    blocks, sums = deque[Masked](), Fixed.public(engine, 0)
    step = _BLOCK_CELLS // max(shape.features, 16)
    for start in range(0, shape.rows, step):
        stop = min(start + step, shape.rows)
        cells = inputs.cells(engine, start, stop)
        runs.add(start, cells)
        blocks.append(cells.masked_among_sides(_CELL_BITS))
        # A contrast's weights add up to zero over a part, so the column's mean drops out.
        heads, tails = (np.unpackbits(own[start:stop].T, axis=0) for own in (coins, neighbours))
        leading = np.arange(start, stop) < 1 << shape.training.bit_length() - 1
        weights = np.vstack([np.ones_like(leading), leading, (heads - tails).view(np.int8)])
        rows = [slice(max(first - start, 0), max(last - start, 0)) for first, last in parts]
        sums += stack([blocks[-1][:, own].weighted_sums(weights[:, own]) for own in rows])
    return blocks, sums.within(_MAX_SUM)


def _gains(rows: int, spread: Fixed) -> tuple[Fixed, Fixed, Fixed]:
    """For each column: its gain, its unit, and whether it is kept."""
    # A contrast's variance is half the column's sum of squares: its mean size is deviation * sqrt(rows / pi).
    thresholds = np.minimum(_PROBES * math.sqrt(rows / math.pi) * _DEVIATIONS, _MAX_SUM)
    passed, units = (~below(spread, thresholds)).counted(), 2 * _DEVIATIONS
    gains = stairs(passed, [0, *1 / units], int(math.log2(units[-1])))
    return gains, stairs(passed, [0, *units], _CELL_BITS), passed[0]


def held_out_fits(scaled: Scaled) -> Bits:
    """One bit: no held-out value is so far from the training rows that scaling it may have overflowed."""
    # A lone far value is in half of the contrasts. It may use a quarter of the reach.
    least_units = (scaled.held_out_spreads / (_PROBES / 2 * _REACH / 4)).rounded(_CELL_BITS)
    [far] = below(scaled.units - least_units)
    return below((far * scaled.kept).sum(keepdims=True).narrowed(0, 16), (1,))[0]


def scale(engine: Engine, inputs: Inputs) -> Scaled:
    shape, runs = inputs.shape, guards.Runs(engine, inputs)
    blocks, sums = _summarise(engine, inputs, runs)
    left_out = guards.left_out(inputs, sums[0, 0], runs)
    contrasts = sums[:, 2:].within(8 * MAX_CELL)  # A contrast's deviation is under `MAX_CELL`.
    spreads = ~left_out * absolute(contrasts).sum(axis=1)
    gains, units, kept = _gains(shape.training, spreads[0])
    if not Bits.parity(kept[-1:]).announce():
        raise RefusedError(
            f"the label is the same in all training rows, or in all but under {GROUP_ROWS}",
            "bring more ids, or lower train.holdout.",
        )
    centres = sums[0, 1].ldexp(1 - shape.training.bit_length()).rounded(_CELL_BITS).within(MAX_CELL)
    centre, gain = mask(centres[:, None], gains[:, None])

    training = Masked.empty(engine, (shape.features + 1, shape.training), FEATURE_BITS)
    held_out = Masked.empty(engine, (shape.features + 1, shape.held_out), FEATURE_BITS)
    labels, start = list[Fixed](), 0
    while blocks:
        cells = blocks.popleft()
        block = product(np.multiply, cells - centre, gain, UNBOUNDED).masked(FEATURE_BITS)
        labels.append((cells if shape.kind == "logistic" else block)[-1].map(np.copy))
        for part, first in ((training, 0), (held_out, shape.training)):
            target = part[:, max(start - first, 0) : max(start - first + len(labels[-1]), 0)]
            target[:] = block[:, max(first - start, 0) :][:, : target.shape[1]]
        start += len(labels[-1])
    training[-1] = held_out[-1] = Masked.public(engine, 1, FEATURE_BITS)
    # Even what overflowed comes out of truncation within four times the reach.
    label = concatenate(labels).within(2 if shape.kind == "logistic" else 4 * _REACH).rounded(LABEL_BITS)
    return Scaled(training.within(_REACH), label, kept, held_out, centres, gains, units, spreads[1])
