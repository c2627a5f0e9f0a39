"""Many small numbers in one plaintext. A slot is whole bytes, and the first slot is the lowest."""

import numpy as np
from numpy.typing import NDArray

from protocols.crypto import big_numbers


def capacity(key_bits: int, slot_bytes: int) -> int:
    """How many slots, however full, stay below any modulus of this size."""
    return (key_bits - 1) // (8 * slot_bytes)


def pack(words: NDArray[np.uint64], slots: int, above: NDArray[np.uint8] | None = None) -> list[int]:
    """Plaintexts of `slots` words each, from a whole number of them. `above` has each slot's higher bytes."""
    octets = np.ascontiguousarray(words).reshape(-1, 1).view(np.uint8)
    if above is not None:
        octets = np.concatenate([octets, above], axis=1)
    return big_numbers.from_rows(octets.reshape(-1, slots * octets.shape[1]))


def unpack(plaintexts: list[int], slots: int, slot_bytes: int) -> NDArray[np.uint64]:
    """The lowest word of each slot. Raises OverflowError for a plaintext that does not fit its slots."""
    octets = big_numbers.to_octets(plaintexts, slots * slot_bytes).reshape(-1, slot_bytes)
    return octets[:, :8].copy().view(np.uint64).reshape(-1)
