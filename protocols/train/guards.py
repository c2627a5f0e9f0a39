"""Which columns are left out because their coefficients would tell of a few rows. All in shares."""

from collections import defaultdict

import numpy as np

from protocols.crypto.matrices import dots
from protocols.mpc import comparing
from protocols.mpc.engine import Engine, Shares, words
from protocols.train.inputs import Inputs
from protocols.train.steps import GROUP_ROWS

_MOST_RUNS = 1024


class Runs:
    """Each column's sums over equally long runs of training rows. The rows' order is random.

    Comparing these finds a column that is nearly constant, at a cost that does not grow with the rows.
    """

    def __init__(self, inputs: Inputs) -> None:
        shape = inputs.shape
        self.length = -(-shape.training // _MOST_RUNS)
        self.sums = np.zeros((shape.features + 1, shape.training // self.length), np.uint64)

    def add(self, start: int, cells: Shares) -> None:
        """Take in the rows from `start` on. Those after the last whole run are passed over."""
        cells = cells[:, : max(self.sums.shape[1] * self.length - start, 0)]
        runs, firsts = np.unique((start + np.arange(cells.shape[1])) // self.length, return_index=True)
        self.sums[:, runs] += np.add.reduceat(cells, firsts, axis=1)

    def unusual(self, engine: Engine) -> Shares:
        """For each column, how many runs differ from the most common one. Exact if that is under ten."""
        usual = comparing.median(engine, self.sums[:, : 2 * GROUP_ROWS - 1])
        slack = 2 * self.length  # With `lwr` masks, a cell may be off by 1.
        under = comparing.below(engine, self.sums - usual[:, None], (-slack, slack + 1))
        counts: Shares = comparing.counted(engine, comparing.negated(engine, under[0] + under[1])).sum(axis=1)
        return counts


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


def _runs_needed(inputs: Inputs) -> Shares:
    """The owner's input. A column with two values needs none: its sum counts its rows exactly."""
    needed = np.zeros(inputs.shape.features + 1, np.uint64)
    needed[[position for position, word in inputs.own.items() if not word.levels]] = GROUP_ROWS
    return needed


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


def left_out(engine: Engine, inputs: Inputs, sums: Shares, fraction_bits: int, runs: Runs) -> Shares:
    """A bit for each column. It is rare if under ten training rows differ from the rest.

    Zeroing a rare level is not enough: the category's other levels would then fit its rows through the
    intercept, and all their coefficients would move with one person's label. So the commonest level is
    zeroed too, and the rare rows hide among its rows.
    """
    low, high = _sum_limits(inputs, fraction_bits)
    margins = np.stack([sums - low, high - sums, runs.unusual(engine) - _runs_needed(inputs)])
    [short] = comparing.below(engine, margins)
    rare = comparing.counted(engine, short[0] + short[1] + short[2])  # At most one of them is set.
    votes, quorums = _votes(inputs)
    both = engine.mask(np.vstack([votes, rare]))
    verdicts: Shares = comparing.below(
        engine, quorums - engine.product(dots, both[-1:], both[:-1])[0], bits=26
    )[0]
    return verdicts
