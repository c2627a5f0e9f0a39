"""Large integers: to and from arrays, and many powers at once, with the same numbers from either back end."""

import ctypes
from collections.abc import Sequence
from typing import Any

import gmpy2
import numpy as np
from numpy.typing import NDArray

from protocols.crypto import intel

# The library has code for moduli of just these sizes. The square of a prime may be a bit shorter.
_LANE_BITS = {size - short for size in (2048, 3072, 4096) for short in (0, 1)}


def to_octets(numbers: Sequence[int], size: int) -> NDArray[np.uint8]:
    """A row of `size` little-endian bytes for each number."""
    data = b"".join(int(number).to_bytes(size, "little") for number in numbers)
    return np.frombuffer(data, np.uint8).reshape(len(numbers), size)


def from_rows(rows: NDArray[Any]) -> list[int]:
    """The little-endian number along the last axis, for each index of the others."""
    return [int.from_bytes(row.tobytes(), "little") for row in rows.reshape(-1, rows.shape[-1])]


def powers(bases: Sequence[int], exponent: int, modulus: int) -> list[int]:
    """Each base to one power, modulo an odd number."""
    bits = modulus.bit_length()
    if bits in _LANE_BITS and 0 < exponent < modulus and len(bases) > 1 and (library := intel.library()):
        return powers_in_lanes(library, bases, exponent, modulus)
    return [int(power) for power in gmpy2.powmod_base_list(bases, exponent, modulus)]


def powers_in_lanes(library: ctypes.CDLL, bases: Sequence[int], exponent: int, modulus: int) -> list[int]:
    bits = modulus.bit_length()
    size = 8 * -(-bits // 64)
    inputs = to_octets([base % modulus for base in bases], size)
    exponents, moduli = to_octets([exponent], size), to_octets([modulus], size)
    results = np.empty((-(-len(bases) // intel.LANES) * intel.LANES, size), np.uint8)
    scratch = ctypes.create_string_buffer(library.mbx_exp_BufferSize(bits))
    for start in range(0, len(results), intel.LANES):
        out, base, power, divisor = (_lanes(array, start) for array in (results, inputs, exponents, moduli))
        if library.mbx_exp_mb8(out, base, power, exponent.bit_length(), divisor, bits, scratch, len(scratch)):
            raise ArithmeticError("mbx_exp_mb8 refused its arguments")
    return from_rows(results[: len(bases)])


def _lanes(rows: NDArray[np.uint8], start: int) -> ctypes.Array[ctypes.c_void_p]:
    """The addresses of eight rows. Past the last row, lanes repeat earlier ones."""
    places = range(start, start + intel.LANES)
    return (ctypes.c_void_p * intel.LANES)(*(rows[place % len(rows)].ctypes.data for place in places))
