"""The carries of a sum of two numbers, digit by digit, where one number is known only through shares.

Numbers are aligned at the top of 64 bits, and digit 0 is the highest.
"""

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Words
from protocols.crypto.kernels import INTEGER, kernel, reads, writes

Tables = NDArray[np.uint32]
DIGIT_BITS = 5
_TABLES = np.array([(1 << 32) - (1 << 32 - digit) for digit in range(32)], np.uint32)


def tables(numbers: Words, count: int) -> Tables:
    """(digits, numbers): bit j says whether adding j to the digit carries."""
    digits = ((numbers << DIGIT_BITS * place) >> 64 - DIGIT_BITS for place in range(count))
    return np.stack([_TABLES[own.view(np.int64)] for own in digits])


@kernel(reads("uint32", 2), reads("uint64"), reads("uint64"), INTEGER, writes("uint8", 4))
def _read(shares: Tables, numbers: Words, offsets: Words, leads: int, result: NDArray[np.uint8]) -> None:
    last = np.uint64(leads << 32)  # Adding 32 always carries, which one share has to say.
    for digit in range(len(shares)):
        above, own = np.uint64(DIGIT_BITS * digit), shares[digit]
        for row in range(len(offsets)):
            offset, generates, propagates = offsets[row], result[0, digit, row], result[1, digit, row]
            for place in range(len(numbers)):
                bits = (own[place] | last) >> (
                    (numbers[place] - offset << above) >> np.uint64(64 - DIGIT_BITS)
                )
                generates[place] = bits & np.uint64(1)
                propagates[place] = (bits ^ bits >> np.uint64(1)) & np.uint64(1)


def read(shares: Tables, numbers: Words, offsets: Words, leads: bool) -> NDArray[np.uint8]:
    """Shares mod 2 of whether each digit generates a carry, and whether it propagates one, as packed bits.

    `shares` are of the other number's `tables`. The result is (2, digits, offsets, numbers / 8), for each of
    `numbers` less each of `offsets`.
    """
    if shares.shape[1] != len(numbers):
        raise ValueError("the tables do not fit the numbers")
    result = np.empty((2, len(shares), len(offsets), len(numbers)), np.uint8)
    _read(shares, numbers, offsets, leads, result)
    return np.packbits(result, axis=-1)
