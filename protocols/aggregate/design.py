"""z, the row as owners sum it: a 1, and then the encoded columns, scaled to about -1 to 1."""

import numpy as np
from numpy.typing import NDArray

from protocols.aggregate.schema import Schema, encoding_of
from protocols.arrays import Floats
from protocols.tables.encode.expanding import unscaled

Mask = NDArray[np.bool_]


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
        self.size = len(self.sent) + 1

    def scaled(self, values: list[Floats], rows: int) -> Floats:
        """From each column's parsed values to z, of shape (size, rows)."""
        block = np.empty((self.size, rows))
        block[0], raw = 1, list(unscaled(values, self.encoding, len(self.words)))
        for entry, place in zip(block[1:], self.sent, strict=True):
            np.subtract(raw[place], self.words[place].shift, out=entry, dtype=np.float64)
            entry *= 1 / self.words[place].scale
        return block

    def lift(self) -> Floats:
        """The matrix that takes z to all encoded columns."""
        lift = np.zeros((len(self.words), self.size))
        lift[self.sent, np.arange(1, self.size)] = 1
        for first, *others in self.groups.values():
            lift[first] = -lift[others].sum(axis=0)
            lift[first, 0] = 1
        return lift
