"""Which columns are left out because their coefficients would tell of a few rows. All in shares."""

from collections import defaultdict

import numpy as np

from protocols.blocks.arithmetic import comparing
from protocols.blocks.arithmetic.engine import Engine, Shares, words
from protocols.crypto.matrices import dots
from protocols.train.inputs import Inputs
from protocols.train.steps import GROUP_ROWS


def _sum_limits(inputs: Inputs, fraction_bits: int) -> Shares:
    """The owner's input: a column's sum lies between these unless it has two values, and one is rare."""
    limits, rows = np.zeros((2, inputs.shape.features + 1)), inputs.shape.training
    for position, word in inputs.own.items():
        limits[:, position] = -np.inf, np.inf
        if word.levels:
            low, high = ((level - word.shift) / word.scale for level in word.levels)
            margin = (GROUP_ROWS - 0.5) * (high - low)
            limits[:, position] = rows * low + margin, rows * high - margin
    widest = 2.0 ** (62 - fraction_bits)
    return words(np.clip(limits, -widest, widest), fraction_bits)


def _votes(inputs: Inputs) -> tuple[Shares, Shares]:
    """The owner's input: a column is left out if `votes @ rare` passes its quorum.

    A rare column is. So is a level with a rare sibling, unless a sibling that is commoner in the owner's
    table stays to be chosen instead.
    """
    size = inputs.shape.features + 1
    votes, quorums = np.zeros((size, size), np.uint64), np.zeros(size, np.uint64)
    categories = defaultdict[str, list[int]](list)
    for position, word in sorted(inputs.own.items(), key=lambda pair: -pair[1].shift):
        if word.kind in ("level", "pooled"):
            categories[word.source].append(position)
    for levels in categories.values():
        for rank, position in enumerate(levels):
            votes[position, levels] = 1
            votes[position, levels[:rank]] += size
            quorums[position] = rank * size
    for position in inputs.own:
        votes[position, position] = size * size
    return votes, quorums


def left_out(engine: Engine, inputs: Inputs, sums: Shares, fraction_bits: int) -> Shares:
    """A bit for each column, from its sum over the training rows.

    Zeroing a rare level is not enough: the category's other levels would then fit its rows through the
    intercept, and all their coefficients would move with one person's label. So the commonest level is
    zeroed too, and the rare rows hide among its rows.
    """
    low, high = _sum_limits(inputs, fraction_bits)
    [outside] = comparing.below(engine, np.stack([sums - low, high - sums]))
    rare = comparing.counted(engine, outside[0] + outside[1])
    votes, quorums = _votes(inputs)
    both = engine.mask(np.vstack([votes, rare]))
    verdicts: Shares = comparing.below(
        engine, quorums - engine.product(dots, both[-1:], both[:-1])[0], bits=26
    )[0]
    return verdicts
