"""The client's own training rows, as counts that scoring measures drift against. This is a stored format."""

from collections.abc import Callable, Iterable
from typing import Self

import numpy as np

from protocols.arrays import Floats
from protocols.tables.encode.encoding import MAX_BINS, Encoding
from protocols.tables.encode.expanding import bin_bytes
from runtime.store.migrations import Facts


class Reference(Facts):
    edges: list[float]
    """Where each interval of the client's part of the score begins, but the first."""
    part: list[float]
    """The weight of the rows in each."""
    columns: list[list[float]]
    """The same for each column's bins."""

    @classmethod
    def of(
        cls, blocks: Iterable[Floats], weights: Floats, encoding: Encoding, score: Callable[[Floats], Floats]
    ) -> Self:
        """`blocks` are parsed values of shape (columns, rows)."""
        columns, runs, start = encoding.feature_columns, [], 0
        counts = np.zeros((len(columns), MAX_BINS))
        for block in blocks:
            runs.append(score(values := block[: len(columns)]))
            own, start = weights[start : start + block.shape[1]], start + block.shape[1]
            for bins, counted in zip(bin_bytes(values, encoding).T, counts, strict=True):
                counted += np.bincount(bins, own, MAX_BINS)
        scores = np.concatenate(runs)
        # Many rows may have the very score of an edge, and the last bit of a sum must not move them.
        edges = np.unique(np.quantile(scores, np.arange(1, MAX_BINS) / MAX_BINS)) - 1e-9 * abs(scores).max()
        return cls(
            edges=edges.tolist(),
            part=np.bincount(np.searchsorted(edges, scores, "right"), weights, len(edges) + 1).tolist(),
            columns=[own[: len(column.bins)].tolist() for own, column in zip(counts, columns, strict=True)],
        )
