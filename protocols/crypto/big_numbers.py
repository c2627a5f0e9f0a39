"""Large integers: to and from arrays, and many powers at once, with the same numbers from every back end."""

import ctypes
from collections.abc import Sequence
from functools import reduce
from typing import Any

import gmpy2
import numpy as np
from numpy.typing import NDArray

from protocols.crypto import intel

# The lanes have code for moduli of just these sizes. The square of a prime may be a bit shorter.
_LANE_BITS = {size - short for size in (2048, 3072, 4096) for short in (0, 1)}
_ROWS = 27
_Digits = tuple[gmpy2.mpz, gmpy2.mpz]
"""h and l of the number h N + l. Modulo N^2, a product of two such needs no h times h."""
_POSITIVE = 1  # In the library's `enum IppsBigNumSGN`.


def to_octets(numbers: Sequence[int], size: int) -> NDArray[np.uint8]:
    """A row of `size` little-endian bytes for each number."""
    data = b"".join(int(number).to_bytes(size, "little") for number in numbers)
    return np.frombuffer(data, np.uint8).reshape(len(numbers), size)


def from_rows(rows: NDArray[Any]) -> list[int]:
    """The little-endian number along the last axis, for each index of the others."""
    return [int.from_bytes(row.tobytes(), "little") for row in rows.reshape(-1, rows.shape[-1])]


def powers(bases: Sequence[int], exponent: int, modulus: int) -> list[int]:
    """Each base to one power, modulo an odd number. No back end holds the interpreter's lock meanwhile."""
    if exponent < 0:
        return powers([int(gmpy2.invert(base, modulus)) for base in bases], -exponent, modulus)
    bits = modulus.bit_length()
    if (excess := exponent.bit_length() - bits) > 0:
        # Intel's code would silently cut an exponent to the length of the modulus.
        highs, low = powers(bases, exponent >> excess, modulus), exponent % (1 << excess)
        return [
            int(gmpy2.powmod(high, 1 << excess, modulus) * gmpy2.powmod(base, low, modulus) % modulus)
            for high, base in zip(highs, bases, strict=True)
        ]
    if bits in _LANE_BITS and exponent and len(bases) > 1 and (library := intel.library()):
        return powers_in_lanes(library, bases, exponent, modulus)
    # That code takes as long for a short exponent as for a full one. Short ones are public, and go to GMP.
    if min(_LANE_BITS) <= bits < 3 * exponent.bit_length() and (library := intel.single_buffer_library()):
        return powers_one_by_one(library, bases, exponent, modulus)
    return [int(power) for power in gmpy2.powmod_base_list(bases, exponent, modulus)]


def powers_of(base: int, exponents: Sequence[bytes], root: int) -> list[int]:
    """One base to many little-endian powers modulo `root` squared, which share work by Pippenger's method.

    No library has this, and one `powmod` each takes ten times as long. Which products are formed depends on
    the exponents, so it is not constant-time.
    """
    if len(exponents) == 1:
        return powers([base], int.from_bytes(exponents[0], "little"), root**2)
    n, one = gmpy2.mpz(root), (gmpy2.mpz(0), gmpy2.mpz(1))

    def times(left: _Digits, right: _Digits) -> _Digits:
        carry, low = divmod(left[1] * right[1], n)
        cross = 2 * left[0] * left[1] if left is right else left[0] * right[1] + left[1] * right[0]
        return (carry + cross) % n, low

    # Few exponents are each cut into `stride` rows, of every so many bits, so that there are rows to group.
    stride, size = max(_ROWS // len(exponents), 1), max(map(len, exponents))
    size += -size % stride
    octets = np.array([list(own.ljust(size, b"\0")) for own in exponents], np.uint8)
    bits = np.unpackbits(octets, axis=1, bitorder="little").reshape(len(exponents), -1, stride)
    rows = bits.swapaxes(1, 2).reshape(-1, bits.shape[1])
    squares, products = [divmod(base % n**2, n)], []
    for _ in range(8 * size - stride):
        squares.append(times(squares[-1], squares[-1]))
    most_rows = max(rows.shape[1].bit_length() - 3, 1)  # So a group has far fewer patterns than squares.
    for group in np.array_split(rows, -(-len(rows) // most_rows)):
        # One product serves all rows of the group: gather the squares by their pattern of bits in those rows.
        by_pattern, patterns = [one] * (1 << len(group)), 2 ** np.arange(len(group)) @ group
        for pattern, square in zip(patterns.tolist(), squares[::stride], strict=True):
            by_pattern[pattern] = times(by_pattern[pattern], square)
        for _ in group:  # A row's bit is set in the odd patterns. Then that bit is dropped.
            products.append(reduce(times, by_pattern[1::2]))
            by_pattern = [*map(times, by_pattern[::2], by_pattern[1::2])]
    results = (
        reduce(lambda power, row: times(times(power, power), row), products[first : first + stride][::-1])
        for first in range(0, len(products), stride)
    )
    return [int(high * n + low) for high, low in results]


def _succeed(status: int) -> None:
    if status:
        raise ArithmeticError("Intel's library refused its arguments")


def powers_one_by_one(library: ctypes.CDLL, bases: Sequence[int], exponent: int, modulus: int) -> list[int]:
    """The library's bare RSA decryption is just this power, for any odd modulus, in constant time."""
    words = -(-modulus.bit_length() // 32)
    size = ctypes.c_int()

    def number(value: int) -> ctypes.Array[ctypes.c_char]:
        _succeed(library.ippsBigNumGetSize(words, ctypes.byref(size)))
        state = ctypes.create_string_buffer(size.value)
        _succeed(library.ippsBigNumInit(words, state))
        _succeed(library.ippsSet_BN(_POSITIVE, words, int(value).to_bytes(4 * words, "little"), state))
        return state

    _succeed(library.ippsRSA_GetSizePrivateKeyType1(32 * words, 32 * words, ctypes.byref(size)))
    key = ctypes.create_string_buffer(size.value)
    _succeed(library.ippsRSA_InitPrivateKeyType1(32 * words, 32 * words, key, len(key)))
    _succeed(library.ippsRSA_SetPrivateKeyType1(number(modulus), number(exponent), key))
    _succeed(library.ippsRSA_GetBufferSizePrivateKey(ctypes.byref(size), key))
    scratch, power = ctypes.create_string_buffer(size.value), number(0)
    results = np.zeros((len(bases), words), np.uint32)
    for base, result in zip(bases, results, strict=True):
        _succeed(library.ippsRSA_Decrypt(number(base % modulus), power, key, scratch))
        sign, length = ctypes.byref(ctypes.c_int()), ctypes.byref(size)
        _succeed(library.ippsGet_BN(sign, length, result.ctypes.data_as(ctypes.c_void_p), power))
    return from_rows(results)


def powers_in_lanes(library: ctypes.CDLL, bases: Sequence[int], exponent: int, modulus: int) -> list[int]:
    bits = modulus.bit_length()
    size = 8 * -(-bits // 64)
    inputs = to_octets([base % modulus for base in bases], size)
    exponents, moduli = to_octets([exponent], size), to_octets([modulus], size)
    results = np.empty((-(-len(bases) // intel.LANES) * intel.LANES, size), np.uint8)
    scratch = ctypes.create_string_buffer(library.mbx_exp_BufferSize(bits))
    for start in range(0, len(results), intel.LANES):
        out, base, power, divisor = (_lanes(array, start) for array in (results, inputs, exponents, moduli))
        length = exponent.bit_length()
        _succeed(library.mbx_exp_mb8(out, base, power, length, divisor, bits, scratch, len(scratch)))
    return from_rows(results[: len(bases)])


def _lanes(rows: NDArray[np.uint8], start: int) -> ctypes.Array[ctypes.c_void_p]:
    """The addresses of eight rows. Past the last row, lanes repeat earlier ones."""
    places = range(start, start + intel.LANES)
    return (ctypes.c_void_p * intel.LANES)(*(rows[place % len(rows)].ctypes.data for place in places))
