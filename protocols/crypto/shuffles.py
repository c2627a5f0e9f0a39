"""Shuffling short values in place, as a key stream says. Sorting random keys would take ten times as long."""

import numpy as np
from numpy.typing import NDArray

from protocols.crypto.kernels import INTEGER, kernel, reads, writes
from protocols.crypto.randomness import Stream


@kernel(writes("uint16"), INTEGER, reads("uint32"))
def _fisher_yates(values: NDArray[np.uint16], left: int, draws: NDArray[np.uint32]) -> int:
    """Go on shuffling the first `left` values, and say how many are left once the draws are used up."""
    for draw in draws:
        if left < 2:
            break
        # Lemire's method: without the few draws that are passed over, each place has equally many.
        scaled = np.int64(draw) * left
        low = scaled & 0xFFFFFFFF
        if low >= left or low >= (1 << 32) % left:
            left -= 1
            values[left], values[scaled >> 32] = values[scaled >> 32], values[left]
    return left


def shuffle(values: NDArray[np.uint16], stream: Stream) -> None:
    """An exactly uniform permutation of under 2^31 values."""
    left = len(values)
    while left > 1:
        left = _fisher_yates(values, left, stream.octets(4 * left).view(np.uint32))
