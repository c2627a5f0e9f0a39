"""Which columns are left out because their coefficients would tell of a few rows. All in shares."""

from collections import defaultdict

import numpy as np

from protocols.arrays import Integers
from protocols.models.regression.inputs import MAX_CELL, Inputs
from protocols.models.regression.shape import GROUP_ROWS
from protocols.mpc.comparing import Bits, below, median
from protocols.mpc.engine import Engine
from protocols.mpc.fixed import UNBOUNDED, Fixed, stack

_MOST_RUNS = 1024
_LEVEL_BITS = 23  # With these, the most rows times the largest cell still fit.


class Runs:
    """Each column's sums over equally long runs of training rows. The rows' order is random.

    Comparing these finds a column that is nearly constant, at a cost that does not grow with the rows.
    """

    def __init__(self, engine: Engine, inputs: Inputs) -> None:
        shape = inputs.shape
        self.length = -(-shape.training // _MOST_RUNS)
        self.sums = Fixed.public(engine, np.zeros((shape.features + 1, shape.training // self.length)))

    def add(self, start: int, cells: Fixed) -> None:
        """Take in the rows from `start` on. Those after the last whole run are passed over."""
        cells = cells[:, : max(self.sums.shape[1] * self.length - start, 0)]
        runs, firsts = np.unique((start + np.arange(cells.shape[1])) // self.length, return_index=True)

        def by_run(rows: Integers) -> Integers:
            sums = np.zeros(self.sums.shape, rows.dtype)
            sums[:, runs] = np.add.reduceat(rows, firsts, axis=1)
            return sums

        self.sums += cells.map(by_run, UNBOUNDED)  # Sums that wrap are still equal if their runs are.

    def unusual(self) -> Fixed:
        """For each column, how many runs differ from the most common one. Exact if that is under ten."""
        gaps = self.sums - median(self.sums[:, : 2 * GROUP_ROWS - 1])[:, None]
        slack = 2 * self.length  # With `lwr` masks, a cell may be off by 1 in its last place.
        under = below(gaps.ldexp(gaps.fraction), (-slack, slack + 1))
        return (~(under[0] ^ under[1])).counted().sum()


def _rare(inputs: Inputs, sums: Fixed, runs: Runs) -> Bits:
    """A column with two values is rare if its sum is near either extreme; any other, by its unusual runs."""
    engine, owners, rows = sums.engine, inputs.shape.owners, inputs.shape.training
    levels, margins = np.zeros((2, len(owners))), np.full(len(owners), -sums.bound, float)
    runs_needed = np.full(len(owners), GROUP_ROWS)
    for position, word in inputs.own.items():
        if word.levels:
            levels[:, position] = low, high = (np.array(word.levels) - word.shift) / word.scale
            margins[position], runs_needed[position] = (GROUP_ROWS - 0.5) * (high - low), 0
    reach = max((rows + 2 * GROUP_ROWS) * MAX_CELL, sums.bound)
    limits = Fixed.private(engine, owners, rows * levels + [margins, -margins], _LEVEL_BITS, reach)
    if inputs.absent is not None:  # A row without a record has neither value.
        limits -= Fixed.private(engine, owners, levels, _LEVEL_BITS, MAX_CELL) * inputs.absent
    sums, needed = sums.rounded(_LEVEL_BITS), Fixed.private(engine, owners, runs_needed, 0, GROUP_ROWS)
    [short] = below(stack([sums - limits[0], limits[1] - sums, runs.unusual() - needed]))
    return ~(~short[0] & ~short[1]) ^ short[2]  # The last is never set with another.


def _votes(inputs: Inputs) -> tuple[Integers, Integers]:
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


def left_out(inputs: Inputs, sums: Fixed, runs: Runs) -> Bits:
    """A bit for each column. It is rare if under ten training rows differ from the rest.

    Zeroing a rare level is not enough: the category's other levels would then fit its rows through the
    intercept, and all their coefficients would move with one person's label. So the commonest level is
    zeroed too, and the rare rows hide among its rows.
    """
    engine, owners, most = sums.engine, inputs.shape.owners, len(sums) ** 2
    votes, quorums = _votes(inputs)
    rare = _rare(inputs, sums, runs).counted()
    [tallies] = rare[None].matmul(Fixed.private(engine, owners, votes.T, 0, most), 3 * most)
    return below((Fixed.private(engine, owners, quorums, 0, most) - tallies).narrowed(0, 26))[0]
