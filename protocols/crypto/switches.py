"""One switch on additive shares, for one correlated transfer (Mohassel and Sadeghian, 2013).

The holder has shares a0, a1 of the two wires and pads p0, p1. It sends m = p0 + (a1 - a0) - p1, and keeps
a0 - p0 and a1 + p0. The permuter, with choice c and pad pc, has v = pc + c m = p0 + c (a1 - a0). It swaps
its own shares if c is set, adds v to the first and takes v from the second.
"""

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Words
from protocols.crypto.kernels import kernel, reads, writes

_WIRES = (writes("uint64", 2), writes("uint64", 2), reads("int32", 2))
_PAD = (reads("uint64", 2), writes("uint64", 2))


@kernel(*_WIRES, *_PAD, *_PAD, writes("uint64", 2))
def hold(
    upper: Words,
    lower: Words,
    wires: NDArray[np.int32],
    inner_zero: Words,
    outer_zero: Words,
    inner_one: Words,
    outer_one: Words,
    corrections: Words,
) -> None:
    for switch in range(len(wires)):
        first, second = upper[wires[switch, 0]], lower[wires[switch, 1]]
        zero_even, zero_odd = inner_zero[switch, 0], inner_zero[switch, 1]
        one_even, one_odd = inner_one[switch, 0], inner_one[switch, 1]
        for column in range(upper.shape[1]):
            pad_zero = outer_zero[switch, column] ^ (zero_odd if column & 1 else zero_even)
            pad_one = outer_one[switch, column] ^ (one_odd if column & 1 else one_even)
            left, right = first[column] - pad_zero, second[column]
            corrections[switch, column] = right - left - pad_one
            first[column], second[column] = left, right + pad_zero


@kernel(*_WIRES, *_PAD, reads("uint8"), reads("uint64", 2))
def permute(
    upper: Words,
    lower: Words,
    wires: NDArray[np.int32],
    inner: Words,
    outer: Words,
    crossed: NDArray[np.uint8],
    corrections: Words,
) -> None:
    for switch in range(len(wires)):
        first, second = upper[wires[switch, 0]], lower[wires[switch, 1]]
        even, odd = inner[switch, 0], inner[switch, 1]
        chosen = np.uint64(0) - np.uint64(crossed[switch])
        for column in range(upper.shape[1]):
            left, right = first[column], second[column]
            moved = outer[switch, column] ^ (odd if column & 1 else even)
            moved += (corrections[switch, column] + right - left) & chosen
            first[column], second[column] = left + moved, right - moved
