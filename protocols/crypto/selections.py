"""Sums of a public table's entries, picked by vectors of bits."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from protocols.arrays import Octets
from protocols.crypto.kernels import kernel, reads, writes

ENTRIES = 256
COLUMNS = 3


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


@kernel(reads("uint32", 2), reads("uint8", 2), reads("uint8"), writes("uint32"))
def _sum_narrow(sums: NDArray[np.uint32], picks: Octets, turns: Octets, result: NDArray[np.uint32]) -> None:
    for row in range(len(picks)):
        total, turn = np.uint32(0), turns[row]
        for octet in range(ENTRIES // 8):
            total += sums[np.uint8(8 * octet + turn), picks[row, octet]]
        result[row] = total


@kernel(reads("uint64", 2), reads("uint8", 2), reads("uint8"), writes("uint64"))
def _xor_picked(sums: NDArray[np.uint64], picks: Octets, turns: Octets, result: NDArray[np.uint64]) -> None:
    for row in range(len(picks)):
        total, turn = np.uint64(0), turns[row]
        for octet in range(ENTRIES // 8):
            total ^= sums[np.uint8(8 * octet + turn), picks[row, octet]]
        result[row] = total


def _by_octet(table: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each start and each octet of picks, the sums of the entries that it picks."""
    runs = sliding_window_view(np.concatenate([table, table[:7]]), 8, axis=0)
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
    return np.asarray(np.einsum("scb,pb->spc", runs, bits))


def _require_fit(picks: Octets, turns: Octets) -> None:
    if picks.shape != (len(turns), ENTRIES // 8):
        raise ValueError("the picks do not fit the turns")


class NarrowSelector:
    """A `Selector` of one column, from 0 to 2^24 - 1. Its sums stay in the processor's cache."""

    def __init__(self, column: NDArray[np.int64]) -> None:
        self._sums = np.ascontiguousarray(_by_octet(column[:, None])[..., 0], np.uint32)

    def sums(self, picks: Octets, turns: Octets) -> NDArray[np.uint32]:
        _require_fit(picks, turns)
        result = np.empty(len(turns), np.uint32)
        _sum_narrow(self._sums, picks, turns, result)
        return result


class Selector:
    def __init__(self, table: NDArray[np.int64]) -> None:
        """`table` has shape (ENTRIES, COLUMNS), and entries under 2^28."""
        self._sums = np.ascontiguousarray(_by_octet(table), np.int32)

    def sums(self, picks: Octets, turns: Octets) -> NDArray[np.uint64]:
        """For each row, the sum of `table[(j + turn) % ENTRIES]` over the set bits j of its picks."""
        _require_fit(picks, turns)
        result = np.empty((COLUMNS, len(turns)), np.int64)
        _sum_picked(self._sums, picks, turns, result)
        return result.view(np.uint64)


class XorSelector:
    """A `Selector` of one column of words, which it combines by exclusive or."""

    def __init__(self, column: NDArray[np.uint64]) -> None:
        self._sums = np.zeros((ENTRIES, 1), np.uint64)
        for bit in range(8):
            self._sums = np.hstack([self._sums, self._sums ^ np.roll(column, -bit)[:, None]])

    def sums(self, picks: Octets, turns: Octets) -> NDArray[np.uint64]:
        _require_fit(picks, turns)
        result = np.empty(len(turns), np.uint64)
        _xor_picked(self._sums, picks, turns, result)
        return result
