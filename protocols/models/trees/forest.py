"""One owner's trees, in the clear. This is a stored format."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.tables.encode.expanding import Bins
from runtime.store.migrations import Facts

_BLOCK_ROWS = 2048


class Split(Facts):
    column: int
    """Its position among the encoding's feature columns."""
    right: int
    """Bit b is set if bin b goes right."""

    def sides(self, bins: NDArray[np.uint8]) -> NDArray[np.uint32]:
        """1 for each of the column's bins that goes right."""
        return np.asarray(np.uint32(self.right) >> bins & 1, np.uint32)


def members(splits: Sequence[Split]) -> NDArray[np.uint8]:
    """For each split and each of 32 bins, 1 if the bin goes right."""
    rights = np.array([[split.right] for split in splits], "<u4")
    return np.unpackbits(rights.view(np.uint8), axis=1, bitorder="little")


class Tree(Facts):
    splits: list[Split]
    leaves: list[float]
    """Bit k of a leaf's position is set if it lies right of split k. Each is a multiple of 2^-12."""
    masses: list[float]
    """How much of the training rows each leaf holds, noise included."""


class Forest(Facts):
    logistic: bool
    trees: list[Tree]
    start: float
    """Zero but at the client."""
    scale: float
    """What a leaf of 1 is in the label's units. It is 1 for logits."""
    importances: dict[str, float]
    """Each column's share of what this owner's trees add to the scores' variance, the largest first."""

    @cached_property
    def _arrays(self) -> tuple[NDArray[np.intp], NDArray[np.uint32], Floats]:
        levels = list(zip(*(tree.splits for tree in self.trees), strict=True))
        columns = np.array([[split.column for split in level] for level in levels], np.intp)
        rights = np.array([[[split.right] for split in level] for level in levels], np.uint32)
        return columns, rights, np.array([tree.leaves for tree in self.trees])

    def places(self, bins: Bins) -> NDArray[np.uint32]:
        """(trees, rows): the leaf that a row falls in, among the leaves of all trees."""
        (columns, rights, leaves), block = self._arrays, np.ascontiguousarray(bins.T, np.uint32)
        places = np.arange(len(leaves), dtype=np.uint32)[:, None]
        for column, right in zip(columns[::-1], rights[::-1], strict=True):
            places = places << 1 | right >> block[column] & 1
        return places

    def score(self, bins: Bins) -> Floats:
        """The leaves add up exactly, so a row's score does not depend on the rows beside it."""
        (_, _, leaves), sums = self._arrays, np.zeros(len(bins))
        for start in range(0, len(bins) if self.trees else 0, _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            sums[block] = leaves.take(self.places(bins[block])).sum(axis=0)
        return self.start + self.scale * sums
