"""The rows of the sealed join: each is stored less a pad that only H(id)^k yields.

A row is its encoded columns and a word for its presence, mod 2^64, and then its bin bytes, mod 256.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Words
from protocols.crypto import curve
from protocols.crypto.masks import AesMasks
from protocols.crypto.x25519 import Points

_DOMAIN = b"blindjoin-V01-pad"


class RowShape(NamedTuple):
    columns: int
    bins: int

    @property
    def words(self) -> int:
        return self.columns + 1 + -(-self.bins // 8)

    def pack(self, cells: Words, bins: NDArray[np.uint8]) -> Words:
        rows = np.zeros((len(cells), self.words), np.uint64)
        own_cells, present, own_bins = self.parts(rows)
        own_cells[:], present[:], own_bins[:] = cells, 1, bins
        return rows

    def parts(self, rows: Words) -> tuple[Words, Words, NDArray[np.uint8]]:
        """Views of the columns, the word for presence, and the bin bytes."""
        bins = rows.view(np.uint8)[:, 8 * (self.columns + 1) :][:, : self.bins]
        return rows[:, : self.columns], rows[:, self.columns : self.columns + 1], bins

    def add(self, rows: Words, others: Words) -> Words:
        return self._combined(np.add, rows, others)

    def subtract(self, rows: Words, others: Words) -> Words:
        return self._combined(np.subtract, rows, others)

    def _combined(self, operation: np.ufunc, rows: Words, others: Words) -> Words:
        result, split = np.empty(rows.shape, np.uint64), self.columns + 1
        operation(rows[:, :split], others[:, :split], out=result[:, :split])
        first, second, out = (own.view(np.uint8)[:, 8 * split :] for own in (rows, others, result))
        operation(first, second, out=out)
        return result


def pads_of(points: Points, words: int) -> Words:
    """SHAKE-128 of each point.

    A hash from fixed-key AES would be faster on wide rows. But it has a 128-bit state, so whoever can guess
    one block of each of n rows could attack all at once, and open one for 2^128 / n work.
    """
    shake, size = hashlib.shake_128, 8 * words
    data = b"".join([shake(_DOMAIN + point).digest(size) for point in curve.as_bytes(points)])
    return np.frombuffer(data, np.uint64).reshape(len(points), words)


def seal(ids: Sequence[bytes], rows: Words | None, key: bytes, shape: RowShape) -> Words:
    """For each id, its tag and then its row less its pad. With no rows, zeros: the marker of a deletion."""
    points = curve.blind(ids, key)
    sealed = (
        np.zeros((len(ids), shape.words), np.uint64)
        if rows is None
        else shape.subtract(rows, pads_of(points, shape.words))
    )
    return np.hstack([curve.tags_of(points), sealed])


def masked_pads(points: Points, filled: NDArray[np.bool_], shape: RowShape, seed: bytes, first: int) -> Words:
    """The slots from `first` on, less their masks. The `filled` ones hold the pads, and the rest zeros."""
    slots = np.zeros((len(filled), shape.words), np.uint64)
    slots[filled] = pads_of(points, shape.words)
    return shape.subtract(slots, AesMasks(shape.words).expand(seed, np.arange(first, first + len(slots))))
