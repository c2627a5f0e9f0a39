"""Boosting on rows that one party holds in the clear."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.crypto.kernels import kernel, reads, writes
from protocols.models.trees.forest import Split, members
from protocols.models.trees.plan import LEAF_ROWS, SEARCH_ROWS, Plan
from protocols.tables.encode.encoding import MAX_BINS
from protocols.tables.encode.expanding import Bins


@kernel(reads("uint8", 2), reads("uint32"), reads("float64"), writes("float64", 3))
def _add_up(bins: Bins, leaves: NDArray[np.uint32], gradients: Floats, histograms: Floats) -> None:
    for column in range(len(bins)):
        for row in range(len(leaves)):
            histograms[column, leaves[row], bins[column, row]] += gradients[row]


class ClearRows:
    def __init__(self, plan: Plan, bins: Bins, labels: Floats, weights: Floats) -> None:
        """Splits are searched on the first rows, so their order should be random."""
        self._plan, self._bins = plan, np.ascontiguousarray(bins.T)
        self._labels, self._weights, self._scores = labels, weights, np.zeros(len(labels))
        self._unweighted = bool((weights % 1 == 0).all())

    def begin(self, owner: str) -> None:
        plan = self._plan
        expected = 1 / (1 + np.exp(-self._scores)) if plan.logistic else self._scores
        self._gradients = self._weights * ((self._labels - expected) / plan.clip).clip(-1, 1)
        self._leaves, self._count = np.zeros(len(self._labels), np.uint32), 1

    def best(self, candidates: Sequence[Split]) -> int:
        histograms = np.zeros((len(self._bins), self._count, MAX_BINS))
        _add_up(self._bins, self._leaves[:SEARCH_ROWS], self._gradients, histograms)
        rights = np.einsum("clb,cb->cl", histograms[[own.column for own in candidates]], members(candidates))
        return int((abs(rights) + abs(histograms[0].sum(axis=1) - rights)).sum(axis=1).argmax())

    def divide(self, split: Split) -> None:
        self._leaves += split.sides(self._bins[split.column]) * self._count
        self._count *= 2

    def sums(self) -> Floats:
        masses = abs(self._gradients) if self._plan.logistic else self._weights
        sums = np.array([np.bincount(self._leaves, own, self._count) for own in (self._gradients, masses)])
        sizes = sums[1] if self._unweighted else np.bincount(self._leaves, self._weights > 0, self._count)
        small = sizes < LEAF_ROWS
        sums[:, small.argmin()] += sums[:, small].sum(axis=1)
        return np.where(small, 0, sums)

    def add(self, leaves: Floats, bound: float) -> None:
        self._scores += leaves[self._leaves]
