"""The whole noised regression on a join's cells, which all parties run.

Standardised, a rare level is a huge value in a few rows, and would take most of their bounded norm. So each
owner gives its columns secret gains, from its encoding alone, which shrink those and enlarge the rest.
"""

from dataclasses import dataclass
from functools import reduce
from operator import and_

import numpy as np

from protocols.arrays import Floats
from protocols.blocks.shares import Keep
from protocols.models.evaluation.scores import Scores
from protocols.models.regression import noised
from protocols.models.regression.clipping import CELL_BITS
from protocols.models.regression.inputs import Inputs, owned
from protocols.models.regression.noised import Tuning
from protocols.models.regression.shape import Shape
from protocols.mpc.comparing import Bits
from protocols.mpc.engine import Engine
from protocols.mpc.fixed import UNBOUNDED, Fixed, Masked, concatenate, mask, product
from protocols.mpc.noising import Allowance
from protocols.mpc.wide import widen

_GAIN_BITS, _FINE_BITS = 11, 15
_WIDEST_GAP = 3  # Deviations between a column's neighbouring values.
_BLOCK_CELLS = 1 << 19


@dataclass(frozen=True)
class Fitted:
    weights: list[float]
    """As `fitting.Outcome` has them."""
    scores: Scores


def tuning_for(shape: Shape, rho: float, training_rows: float, keep: Keep) -> Tuning:
    return Tuning(shape.kind == "logistic", training_rows, shape.features + 1, rho, replaces=keep == "all")


def _gains(inputs: Inputs) -> Floats:
    """For the features that this party owns, with a mean square of 1 at most. All others are 1."""
    features = {place: column for place, column in inputs.own.items() if place < inputs.shape.features}
    gains = np.ones(inputs.shape.features + 1)
    if features:
        # Whole numbers lie 1 / scale apart. `levels` would say more, but one odd row can remove those.
        gaps = [(column.kind not in ("number", "date")) / column.scale for column in features.values()]
        own = _WIDEST_GAP / np.maximum(gaps, _WIDEST_GAP)
        gains[list(features)] = own / np.sqrt(np.mean(own**2))
    return np.asarray(np.ldexp(np.floor(np.ldexp(gains, _GAIN_BITS)), -_GAIN_BITS))


def _columns_and_labels(engine: Engine, inputs: Inputs, gains: Floats) -> tuple[Masked, Fixed]:
    shape = inputs.shape
    # Gains cost a second masking, which is spared if all owners' are 1. That bit is of the encodings.
    plain = Bits.parity(Fixed.private(engine, engine.sides, (gains == 1).all(), 0, 1))
    gain = None
    if not reduce(and_, plain[:, None]).announce():
        [gain] = mask(Fixed.private(engine, shape.owners[:-1], gains[:-1], _GAIN_BITS, len(gains) ** 0.5))
    columns, labels = Masked.empty(engine, (shape.features + 1, shape.rows), CELL_BITS), []
    step = _BLOCK_CELLS // max(shape.features, 16)
    for start in range(0, shape.rows, step):
        stop = min(start + step, shape.rows)
        cells = inputs.cells(engine, start, stop)
        labels.append(cells[-1].map(np.copy))
        block = cells[:-1].masked_among_sides(CELL_BITS if gain is None else _FINE_BITS)
        if gain is not None:
            block = product(np.multiply, block, gain[:, None], UNBOUNDED).masked(CELL_BITS)
        columns[:-1, start:stop] = block
    columns[-1] = Masked.public(engine, 1, CELL_BITS)
    return columns, concatenate(labels)


def train(engine: Engine, inputs: Inputs, weights: Fixed, tuning: Tuning) -> Fitted:
    """`weights` are the rows' in training: 0 for a filler or a held-out row, and at most 1."""
    shape, gains = inputs.shape, _gains(inputs)
    columns, labels = _columns_and_labels(engine, inputs, gains)
    own_ridge = np.r_[gains[:-1] ** 2 / shape.strength, 0]
    penalties = Fixed.private(engine, shape.owners, own_ridge, CELL_BITS, len(gains) / shape.strength)
    coefficients = noised.fit(tuning, columns, labels, weights, penalties, Allowance(tuning.rho))
    if tuning.logistic:
        opened = coefficients.open(shape.owners)
    else:
        opened = inputs.in_label_units(widen(coefficients)[0].blurred()).open(shape.owners)
    parts = noised.scores(columns, coefficients * owned(engine, shape))
    scores = (parts.sum(axis=0) + coefficients[-1:]).within(parts.bound)
    return Fitted((opened * gains).tolist(), Scores(scores, parts))
