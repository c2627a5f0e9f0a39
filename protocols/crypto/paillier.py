"""Paillier encryption as `phe` has it, c = (1 + m N) r^N mod N^2, on many plaintexts at once."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

import gmpy2
import numpy as np
from numpy.typing import NDArray

from protocols.crypto import big_numbers
from protocols.crypto.big_numbers import powers

KEY_BITS = 3072
Ciphertexts = NDArray[np.uint64]
"""The last axis holds one ciphertext, lowest word first."""


class BadCiphertextError(ValueError):
    """A number is outside the ciphertexts of its key, or does not decrypt to what is due."""


def _units(count: int, modulus: int) -> list[int]:
    """Uniform, but for the chance of guessing a factor."""
    return [1 + secrets.randbelow(modulus - 1) for _ in range(count)]


def _combine(
    first: Sequence[int], first_modulus: int, second: Sequence[int], second_modulus: int
) -> list[int]:
    """The numbers with these remainders, by the Chinese remainder theorem."""
    inverse = gmpy2.invert(first_modulus, second_modulus)
    return [
        int(low + (high - low) * inverse % second_modulus * first_modulus)
        for low, high in zip(first, second, strict=True)
    ]


@dataclass(frozen=True)
class PublicKey:
    n: int

    @classmethod
    def from_bytes(cls, data: bytes) -> "PublicKey":
        n = int.from_bytes(data, "little")
        if n % 2 == 0 or n.bit_length() != 8 * len(data) or len(data) % 8:
            raise ValueError("not a modulus of whole words")
        return cls(n)

    def to_bytes(self) -> bytes:
        return self.n.to_bytes(self.bits // 8, "little")

    @property
    def bits(self) -> int:
        return self.n.bit_length()

    @property
    def words(self) -> int:
        """The size of a ciphertext."""
        return self.bits // 32

    def write(self, ciphertexts: Sequence[int]) -> Ciphertexts:
        return big_numbers.to_octets(ciphertexts, 8 * self.words).view(np.uint64)

    def read(self, ciphertexts: Ciphertexts) -> list[int]:
        numbers, square = big_numbers.from_rows(ciphertexts), self.n**2
        if not all(0 < number < square for number in numbers):
            raise BadCiphertextError
        return numbers

    def add(self, first: Sequence[int], second: Sequence[int]) -> list[int]:
        """Ciphertexts of the sums. They are not re-randomised."""
        square = gmpy2.square(gmpy2.mpz(self.n))
        return [int(gmpy2.mul(left, right) % square) for left, right in zip(first, second, strict=True)]

    def multiply(self, ciphertexts: Sequence[int], factor: int) -> list[int]:
        return powers(ciphertexts, factor, self.n**2)

    def hide(self, plaintexts: Sequence[int], pads: Sequence[int]) -> list[int]:
        """(1 + m N) times its pad, for each m."""
        if not all(0 <= plaintext < self.n for plaintext in plaintexts):
            raise OverflowError("a plaintext is outside the modulus")
        return self.add([1 + plaintext * self.n for plaintext in plaintexts], pads)

    def encrypt(self, plaintexts: Sequence[int]) -> list[int]:
        return self.hide(plaintexts, self.multiply(_units(len(plaintexts), self.n), self.n))


@dataclass(frozen=True, repr=False)
class PrivateKey:
    """Works modulo p^2 and q^2, which are small enough for the eight lanes."""

    p: int
    q: int

    @property
    def public(self) -> PublicKey:
        return PublicKey(self.p * self.q)

    def encrypt(self, plaintexts: Sequence[int]) -> list[int]:
        # Modulo p^2, r^N is (r^q mod p)^p, and r -> r^q permutes the units modulo p. So the p-th power
        # of a uniform unit has exactly the distribution of r^N, and likewise for q.
        p, q, count = self.p, self.q, len(plaintexts)
        pads = _combine(powers(_units(count, p), p, p * p), p * p, powers(_units(count, q), q, q * q), q * q)
        return self.public.hide(plaintexts, pads)

    def decrypt(self, ciphertexts: Sequence[int]) -> list[int]:
        def modulo(p: int, q: int) -> list[int]:
            # c^(p-1) = 1 - m q p modulo p^2.
            inverse = gmpy2.invert(-q, p)
            return [power // p * inverse % p for power in powers(ciphertexts, p - 1, p * p)]

        return _combine(modulo(self.p, self.q), self.p, modulo(self.q, self.p), self.q)


def generate_key(bits: int) -> PrivateKey:
    import phe  # Slow to load, and most processes make no key.

    _, key = phe.generate_paillier_keypair(n_length=bits)
    return PrivateKey(key.p, key.q)
