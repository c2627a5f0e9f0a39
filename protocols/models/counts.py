"""Each column's rows counted by bin and class, opened to the client with Gaussian noise on each count.

Each column's pairs of bin and class are shuffled and opened, and the client counts them. The noise is the
number of dummy pairs that the dealer mixes in. That sends 6 bytes a cell, and 2 for each further provider,
whatever the number of bins and classes. A product with the 0/1 matrix of the bins sends 200 or more. Weighted
rows need that product.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from protocols.arrays import Floats, Octets
from protocols.mpc import bins as matrix
from protocols.mpc.comparing import below
from protocols.mpc.fixed import UNBOUNDED, Fixed, stack
from protocols.mpc.noising import Allowance
from protocols.mpc.shuffling import open_shuffled
from protocols.privacy.accounting import deviation_for
from protocols.roles import CLIENT
from protocols.tables.encode.encoding import MAX_BINS
from runtime.errors import RefusedError

_REACH = 8  # Deviations. The noise on a count, and on a column's sum, is held within them.
DELTA_PER_COLUMN = 5 * math.exp(-(_REACH**2) / 2)
"""The chance that this holds back one of the two counts that a person moves, at either end, or their sum."""
_BLOCK_CELLS = 1 << 21


@dataclass(frozen=True)
class Cells:
    """A table of counts, and its noise. Each column has `classes` times `width` cells."""

    columns: int
    classes: int
    keeps_all: bool
    rho: float
    """Infinite for exact counts."""
    width: int = MAX_BINS

    @property
    def sensitivity(self) -> float:
        """A person adds 1 to a count of each column or, if the join keeps all rows, moves it to another."""
        return math.sqrt(self.columns * (1 + self.keeps_all))

    @property
    def deviation(self) -> float:
        return deviation_for(self.sensitivity, self.rho)

    @property
    def size(self) -> int:
        return self.classes * self.width

    @property
    def shift(self) -> int:
        """The mean number of dummies in a cell."""
        return math.ceil(_REACH * self.deviation)

    @property
    def dummies(self) -> int:
        """In a column, whatever the noise. Those that no cell needs are of class 0."""
        return self.size * self.shift + math.ceil(self.shift * math.sqrt(self.size))

    def require_rows(self, matches: int, what: str) -> None:
        """`matches` is the noised count, so that a refusal tells nothing new."""
        if matches < (least := math.ceil(self.size * self.deviation)):
            raise RefusedError(
                f"about {matches:,} rows are too few for {what} of {self.columns:,} columns: noise of "
                f"{self.deviation:.0f} on each count takes {least:,}. Bring more ids or fewer columns, or "
                "set privacy.epsilon higher, or to exact, on every side"
            )

    def draw_dummies(self, columns: int) -> Octets:
        """(columns, dummies, 2): pairs of bin and class."""
        from protocols.privacy.noise import gaussian  # Sides are spared its import.

        cells = np.arange(self.size)
        pairs = np.column_stack([cells % self.width, cells // self.width + 1]).astype(np.uint8)
        dummies = np.zeros((columns, self.dummies, 2), np.uint8)
        for own, drawn in zip(dummies, gaussian(self.deviation, columns, self.size), strict=True):
            while (copies := drawn.clip(-self.shift, self.shift) + self.shift).sum() > self.dummies:
                drawn[:] = gaussian(self.deviation, self.size)
            own[: copies.sum()] = pairs.repeat(copies, axis=0)
        return dummies


def _blocks(holders: Sequence[str], most: int) -> Iterator[tuple[int, int, str]]:
    """Runs of columns that one provider shuffles."""
    for holder, run in groupby(range(len(holders)), holders.__getitem__):
        places = [*run]
        yield from ((start, min(start + most, places[-1] + 1), holder) for start in places[::most])


def count(
    bins: Fixed, owners: Sequence[str], classes: Fixed, cells: Cells, weights: Fixed | None = None
) -> Floats:
    """(columns, classes, width) at the client, and zeros elsewhere.

    `bins` is (rows, columns), mod 2^8. A row's class is from 1, and its weight from 0 to 1. By default a row
    weighs 1, and one that is not to be counted is all zeros, as a filler is.
    Each column is shuffled by its owner, if that is a provider. Classes and weights must be the client's.
    """
    if not bins.shape[1] == len(owners) == cells.columns:
        raise ValueError("the noise is for another number of columns")
    classes = classes.within(UNBOUNDED).narrowed(0, 8)
    if weights is not None and weights.fraction:
        return _weighted(bins, classes, cells, weights)
    engine, rows, columns = bins.engine, len(bins), cells.columns
    counted = None if weights is None else weights.narrowed(0, 8).masked(0)
    classes = classes if counted is None else classes * counted
    counts, step = np.zeros((columns, cells.size)), max(_BLOCK_CELLS // (rows + cells.dummies), 1)
    for start, stop, holder in _blocks([*map(engine.holder_for, owners)], step):
        block = bins[:, start:stop].map(np.transpose)
        block = block if counted is None else block * counted
        pairs = stack([block, stack([classes] * len(block))], axis=-1)
        if engine.is_dealer and cells.deviation:
            dummies = cells.draw_dummies(len(block))
        else:
            dummies = np.zeros((len(block), cells.dummies, 2), np.uint8)
        opened = open_shuffled(pairs, dummies, holder)
        if engine.seat == CLIENT:
            for target, own in zip(counts[start:], opened.view("<u2")[..., 0], strict=False):
                table = np.bincount(own, minlength=1 << 16).reshape(256, 256)
                target[:] = table[1 : cells.classes + 1, : cells.width].ravel() - cells.shift
    return counts.reshape(columns, cells.classes, cells.width)


def _weighted(bins: Fixed, classes: Fixed, cells: Cells, weights: Fixed) -> Floats:
    columns = cells.columns
    under = below(classes.within(cells.classes), range(1, cells.classes + 2))
    sums = matrix.sums_by_bin(bins, [cells.width] * columns, (under[1:] ^ under[:-1]) * weights)
    if cells.deviation:
        sums = Allowance(cells.rho).noised(sums, cells.sensitivity)
    return sums.open(CLIENT).reshape(cells.classes, columns, cells.width).swapaxes(0, 1)
