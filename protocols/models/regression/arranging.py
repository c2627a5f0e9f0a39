"""Exact regression on a sealed join, whose rows' marks say which of them train and which are held out.

The sides open each row's part, and put their shares in the order that `fitting.train` takes: training rows,
then held-out ones, and no fillers or rows without weight. A row's part follows from the client's own
data, and no side alone knows whose row is where. So this tells each only how many rows each part has. Under
noise even that would be too much.
"""

from functools import partial

import numpy as np

from protocols.arrays import Integers
from protocols.blocks.marks import EXACT_ROOT, EXACT_WEIGHT, WEIGHT_BITS
from protocols.models import holdout
from protocols.models.holdout import Holdout
from protocols.models.regression.inputs import Inputs, RowWeights
from protocols.models.regression.shape import GROUP_ROWS
from protocols.mpc.comparing import below
from protocols.mpc.engine import Engine
from protocols.mpc.fixed import Fixed, stack

_BLOCK_CELLS = 1 << 19


def mean_weight(own_marks: Integers) -> float:
    """Of the client's rows that have any weight."""
    weights = own_marks[:, EXACT_WEIGHT]
    return float(np.ldexp(weights[weights > 0].mean(), -WEIGHT_BITS)) if weights.any() else 1.0


def _reordered(inputs: Inputs, order: Integers, start: int, stop: int) -> Integers:
    wanted, step = order[start:stop], max(_BLOCK_CELLS // (inputs.shape.features + 1), 1)
    cells = np.empty((inputs.shape.features + 1, len(wanted)), np.uint64)
    for first in (np.unique(wanted // step) * step).tolist():
        inside = (wanted >= first) & (wanted < first + step)
        cells[:, inside] = inputs.read(first, min(first + step, inputs.shape.rows))[:, wanted[inside] - first]
    return cells


def arranged(
    engine: Engine, inputs: Inputs, rule: Holdout, cut: int, marks: Integers, present: Integers, mean: float
) -> tuple[Inputs, Integers]:
    """And where each of their rows lies in the join, all of which `inputs` has.

    Only the client's `cut` and `mean_weight` count.
    """
    split = holdout.in_shares(engine, rule, cut, marks, present, exact=True)
    parts = stack([split.training, split.held_out])
    if rule.weighted:
        parts = (~below(parts.narrowed(WEIGHT_BITS, 20), (2.0**-WEIGHT_BITS,))[0]).counted()
    training, held_out = map(np.flatnonzero, parts.narrowed(0, 8).open(None))
    held_out = held_out[: len(held_out) * (len(held_out) >= 2 * GROUP_ROWS)]
    counts = [engine.tell_dealer(len(own)) for own in (training, held_out)]
    shape = inputs.shape.model_copy(update={"rows": sum(counts), "held_out": counts[1]})
    shape.require_enough_rows()
    # The dealer's shares are zeros in any order.
    order = np.arange(shape.rows) if engine.is_dealer else np.r_[training, held_out]

    weights = None
    if rule.weighted:
        values, roots = (
            Fixed(engine, marks[order, mark], fraction=WEIGHT_BITS, bound=1)
            for mark in (EXACT_WEIGHT, EXACT_ROOT)
        )
        weights = RowWeights(values, roots, engine.tell_all(round(mean * 2**WEIGHT_BITS)) / 2**WEIGHT_BITS)
    read = partial(_reordered, inputs, order)
    return Inputs(shape, read, inputs.own, weights), order
