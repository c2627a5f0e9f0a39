"""The matrix that owners sum, and its fixed-point form.

With z = (1, a row's encoded columns), the matrix of round 1 is the sum of (z, y) (z, y)'.
That of a later round has the Hessian of the logistic loss in place of z z', its gradient in place of y z,
and the loss in place of y^2.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from protocols.aggregate.schema import Schema, encoding_of
from protocols.crypto.summing import Integers

FRACTION_BITS = 35
"""That leaves 2^28 for a sum over all owners. Only sums are rounded, never single values."""
Floats = NDArray[np.float64]


class Design:
    def __init__(self, schema: Schema) -> None:
        self.encoding = encoding_of(schema)
        self.words, self.label = self.encoding.words[:-1], self.encoding.words[-1]
        self.groups: dict[str, list[int]] = {}
        """The places of each category's indicators."""
        for place, word in enumerate(self.words):
            if word.kind in ("level", "pooled"):
                self.groups.setdefault(word.source, []).append(place)
        self.sent = sorted(set(range(len(self.words))) - {group[0] for group in self.groups.values()})
        """A category's first indicator is 1 less the others, so it is not summed."""
        self.size = len(self.sent) + 2
        self.entries = self.size * (self.size + 1) // 2

    def scaled(self, raw_features: Floats) -> Floats:
        """z for each row."""
        rows = np.ones((len(raw_features), self.size - 1))
        rows[:, 1:] = raw_features[:, self.sent]
        rows -= [0, *(self.words[place].shift for place in self.sent)]
        rows /= [1, *(self.words[place].scale for place in self.sent)]
        return rows

    def lift(self) -> Floats:
        """The matrix that takes z to all encoded columns."""
        lift = np.zeros((len(self.words), self.size - 1))
        lift[self.sent, np.arange(1, self.size - 1)] = 1
        for first, *others in self.groups.values():
            lift[first] = -lift[others].sum(axis=0)
            lift[first, 0] = 1
        return lift

    def sums(self, blocks: Iterable[tuple[Floats, Floats]], weights: list[float]) -> Floats:
        """Over blocks of z and y. Without weights, those of round 1."""
        total = np.zeros((self.size, self.size))
        for rows, labels in blocks:
            if weights:
                logits = rows @ weights
                softplus = np.logaddexp(0, logits)
                total[:-1, -1] += (np.exp(logits - softplus) - labels) @ rows
                total[-1, -1] += (softplus - labels * logits).sum()
                weighted = rows * np.exp(logits / 2 - softplus)[:, None]  # The root of p (1 - p).
            else:
                total[:-1, -1] += labels @ rows
                total[-1, -1] += labels @ labels
                weighted = rows
            total[:-1, :-1] += weighted.T @ weighted
        return total

    def to_integers(self, sums: Floats, limit: int) -> Integers:
        """The upper triangle, row by row. Raises OverflowError unless all of it is within the limit."""
        entries = np.rint(sums[np.triu_indices(self.size)] * 2.0**FRACTION_BITS)
        if not (np.abs(entries) < limit).all():
            raise OverflowError
        return entries.astype(np.int64)

    def from_integers(self, entries: Integers) -> Floats:
        sums = np.zeros((self.size, self.size))
        sums[np.triu_indices(self.size)] = entries / 2.0**FRACTION_BITS
        return sums + np.triu(sums, 1).T
