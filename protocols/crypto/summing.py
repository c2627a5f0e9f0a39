"""Encryption of which only the sum over all owners decrypts (Joye and Libert, 2013).

Owner i sends (1 + m N) Hash(label)^s_i mod N^2. Their product times Hash(label)^-sum(s_i) is 1 + sum(m) N.
Two plaintexts under one label and key give away their difference, so callers must never allow that.
"""

import hashlib
import secrets
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from protocols.crypto import slots
from protocols.crypto.big_numbers import powers
from protocols.crypto.paillier import KEY_BITS, BadCiphertextError, Ciphertexts, PublicKey

SECRET_BYTES = 2 * KEY_BITS // 8
SLOTS = slots.capacity(KEY_BITS, 8)
_SURPLUS_BYTES = 16  # Makes the hash's remainder uniform to 2^-128.
Integers = NDArray[np.int64]


def fresh_secret() -> bytes:
    return secrets.token_bytes(SECRET_BYTES)


def add_secrets(chosen: list[bytes]) -> bytes:
    return sum(int.from_bytes(secret, "little") for secret in chosen).to_bytes(SECRET_BYTES + 8, "little")


def limit(owners: int) -> int:
    """Values lie strictly between -limit and limit. Raised by it, those of all owners fit one word."""
    return (1 << 63) // owners


def ciphertext_count(values: int) -> int:
    return -(-values // SLOTS)


def _pads(key: PublicKey, exponent: int, label: bytes, first: int, count: int) -> list[int]:
    prefix, square = b"blindjoin sum 1" + key.to_bytes(), key.n**2
    digests = (
        hashlib.shake_256(prefix + index.to_bytes(8, "little") + label).digest(8 * key.words + _SURPLUS_BYTES)
        for index in range(first, first + count)
    )
    return powers([int.from_bytes(digest, "little") % square for digest in digests], exponent, square)


def encrypt(
    key: PublicKey, secret: bytes, label: bytes, first: int, values: Integers, owners: int
) -> Ciphertexts:
    """The ciphertexts from number `first` on."""
    offset = limit(owners)
    if not -offset < int(values.min()) <= int(values.max()) < offset:
        raise OverflowError("a value does not fit its slot")
    plaintexts = slots.pack(np.pad(values, (0, -len(values) % SLOTS)).view(np.uint64) + offset, SLOTS)
    pads = _pads(key, int.from_bytes(secret, "little"), label, first, len(plaintexts))
    return key.write(key.hide(plaintexts, pads))


def decrypt(
    key: PublicKey, secret_sum: bytes, label: bytes, first: int, uploads: Ciphertexts, owners: int
) -> Integers:
    """The sums, in whole ciphertexts, from `uploads` of shape (owners of the sum, ciphertexts, words)."""
    pads = _pads(key, -int.from_bytes(secret_sum, "little"), label, first, uploads.shape[1])
    products = reduce(key.add, map(key.read, uploads), pads)
    if any(product % key.n != 1 or product // key.n >> 64 * SLOTS for product in products):
        raise BadCiphertextError
    raised = slots.unpack([product // key.n for product in products], SLOTS, 8)
    return (raised - len(uploads) * limit(owners)).view(np.int64)
