"""Rows of words under Paillier: the arithmetic of the `paillier` shuffle engine."""

from dataclasses import dataclass

import numpy as np

from protocols.arrays import Words
from protocols.crypto import slots
from protocols.crypto.paillier import BadCiphertextError, Ciphertexts, PrivateKey, PublicKey
from protocols.crypto.randomness import Stream, fresh_seed

STATISTICAL_BITS = 40


@dataclass(frozen=True)
class Layout:
    """A row goes out as `pieces` ciphertexts of `width` slots. Narrow rows come back `merged` to one."""

    columns: int
    slot_bytes: int
    pieces: int
    width: int
    merged: int

    @classmethod
    def of(cls, rows: int, columns: int, key_bits: int) -> "Layout":
        # A cell's carry into the spare bits depends on its value. Those bits hide it, over all cells
        # together, and the top bit takes their own carry, so that none reaches the next slot.
        spare_bits = STATISTICAL_BITS + (rows * columns).bit_length()
        slot_bytes = -(-(64 + spare_bits + 1) // 8)
        capacity = slots.capacity(key_bits, slot_bytes)
        pieces = -(-columns // capacity)
        return cls(columns, slot_bytes, pieces, -(-columns // pieces), max(1, capacity // columns))

    def padded(self, rows: Words, multiple: int) -> Words:
        """With zeros up to whole pieces, and up to a multiple of rows."""
        return np.pad(rows, ((0, -len(rows) % multiple), (0, self.pieces * self.width - self.columns)))


def encrypt(key: PrivateKey, layout: Layout, rows: Words) -> Ciphertexts:
    """Of shape (rows, pieces, words)."""
    cells = layout.padded(rows, 1)
    plaintexts = slots.pack(cells, layout.width, np.zeros((cells.size, layout.slot_bytes - 8), np.uint8))
    return key.public.write(key.encrypt(plaintexts)).reshape(len(rows), layout.pieces, -1)


def subtract_masks(key: PublicKey, layout: Layout, rows: Ciphertexts, masks: Words) -> Ciphertexts:
    """Fresh ciphertexts of `rows - masks`, of shape (groups of merged rows, pieces, words)."""
    cells = -layout.padded(masks, layout.merged)
    spare = Stream(fresh_seed()).octets(cells.size, layout.slot_bytes - 8)
    spare[:, -1] >>= 1
    # Adding a fresh encryption re-randomises, so the holder cannot recognise a ciphertext of its own.
    fresh = key.encrypt(slots.pack(cells, layout.merged * layout.width, spare))
    # Horner's rule moves each row of a group to its slots. The ciphertext 1 stands for a row of zeros.
    given = key.read(rows) + [1] * (-len(rows) % layout.merged)
    groups = given[layout.merged - 1 :: layout.merged]
    for place in reversed(range(layout.merged - 1)):
        shifted = key.multiply(groups, 1 << 8 * layout.slot_bytes * layout.width)
        groups = key.add(shifted, given[place :: layout.merged])
    return key.write(key.add(groups, fresh)).reshape(-1, layout.pieces, key.words)


def decrypt(key: PrivateKey, layout: Layout, groups: Ciphertexts) -> Words:
    """The rows of what `subtract_masks` gave, with those that fill up the last group."""
    plaintexts = key.decrypt(key.public.read(groups))
    try:
        cells = slots.unpack(plaintexts, layout.merged * layout.width, layout.slot_bytes)
    except OverflowError:
        raise BadCiphertextError from None
    return cells.reshape(-1, layout.pieces * layout.width)[:, : layout.columns]
