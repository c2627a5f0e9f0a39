"""Sums of a public table's entries, picked by vectors of bits."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from protocols.crypto.kernels import kernel, reads, writes

ENTRIES = 256
COLUMNS = 3
Octets = NDArray[np.uint8]


@kernel(reads("int32", 3), reads("uint8", 2), reads("uint8"), writes("int64", 2))
def _sum_picked(sums: NDArray[np.int32], picks: Octets, turns: Octets, result: NDArray[np.int64]) -> None:
    for row in range(len(picks)):
        first = second = third = 0
        for octet in range(ENTRIES // 8):
            start, picked = (8 * octet + turns[row]) & (ENTRIES - 1), picks[row, octet]
            first += sums[start, picked, 0]
            second += sums[start, picked, 1]
            third += sums[start, picked, 2]
        result[0, row], result[1, row], result[2, row] = first, second, third


class Selector:
    def __init__(self, table: NDArray[np.int64]) -> None:
        """`table` has shape (ENTRIES, COLUMNS), and entries under 2^28."""
        runs = sliding_window_view(np.concatenate([table, table[:7]]), 8, axis=0)
        bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
        self._sums = np.ascontiguousarray(np.einsum("scb,pb->spc", runs, bits), np.int32)

    def sums(self, picks: Octets, turns: Octets) -> NDArray[np.uint64]:
        """For each row, the sum of `table[(j + turn) % ENTRIES]` over the set bits j of its picks."""
        if picks.shape != (len(turns), ENTRIES // 8):
            raise ValueError("the picks do not fit the turns")
        result = np.empty((COLUMNS, len(turns)), np.int64)
        _sum_picked(self._sums, picks, turns, result)
        return result.view(np.uint64)
