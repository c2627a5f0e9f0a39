"""Encryption of which only the sum over all owners decrypts (Joye and Libert, 2013).

Owner i sends (1 + m N) Hash(label)^s_i mod N^2. Their product times Hash(label)^-sum(s_i) is 1 + sum(m) N.
Each place in an upload is an instance of its own, with its own s_i. So all pads of an upload are powers of
one base, and share their squarings. With `one_exponent`, as in release 0.1.0, the hash takes the place.
Two plaintexts under one label and key give away their difference, so callers must never allow that.
"""

import hashlib
import secrets
from collections.abc import Iterable
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from protocols.crypto import slots
from protocols.crypto.big_numbers import powers, powers_of
from protocols.crypto.paillier import KEY_BITS, BadCiphertextError, Ciphertexts, PublicKey

SECRET_BYTES = 2 * KEY_BITS // 8
SUM_BYTES = SECRET_BYTES + 8
SLOTS = slots.capacity(KEY_BITS, 8)
_SURPLUS_BYTES = 16  # Makes the hash's remainder uniform to 2^-128.
Integers = NDArray[np.int64]


def fresh_secret() -> bytes:
    return secrets.token_bytes(SECRET_BYTES)


def _exponent(secret: bytes, place: int) -> bytes:
    return hashlib.shake_256(b"blindjoin key 2" + secret + place.to_bytes(8, "little")).digest(SECRET_BYTES)


def _added(exponents: Iterable[bytes]) -> bytes:
    return sum(int.from_bytes(exponent, "little") for exponent in exponents).to_bytes(SUM_BYTES, "little")


def add_secrets(chosen: list[bytes], places: int, one_exponent: bool = False) -> bytes:
    """The key of these owners' sum, for uploads of up to so many ciphertexts."""
    if one_exponent:
        return _added(chosen)
    return b"".join(_added(_exponent(secret, place) for secret in chosen) for place in range(places))


def limit(owners: int) -> int:
    """Values lie strictly between -limit and limit. Raised by it, those of all owners fit one word."""
    return (1 << 63) // owners


def ciphertext_count(values: int) -> int:
    return -(-values // SLOTS)


def _hash(key: PublicKey, prefix: bytes, rest: bytes) -> int:
    digest = hashlib.shake_256(prefix + key.to_bytes() + rest).digest(8 * key.words + _SURPLUS_BYTES)
    return int.from_bytes(digest, "little") % key.n**2


def _pads(key: PublicKey, exponents: bytes | list[bytes], label: bytes, places: range) -> list[int]:
    """From one exponent for all places, or one for each."""
    if isinstance(exponents, list):
        return powers_of(_hash(key, b"blindjoin sum 2", label), exponents, key.n)
    bases = [_hash(key, b"blindjoin sum 1", place.to_bytes(8, "little") + label) for place in places]
    return powers(bases, int.from_bytes(exponents, "little"), key.n**2)


def encrypt(
    key: PublicKey,
    secret: bytes,
    label: bytes,
    first: int,
    values: Integers,
    owners: int,
    one_exponent: bool = False,
) -> Ciphertexts:
    """The ciphertexts from number `first` on."""
    offset = limit(owners)
    if not -offset < int(values.min()) <= int(values.max()) < offset:
        raise OverflowError("a value does not fit its slot")
    plaintexts = slots.pack(np.pad(values, (0, -len(values) % SLOTS)).view(np.uint64) + offset, SLOTS)
    places = range(first, first + len(plaintexts))
    exponents = secret if one_exponent else [_exponent(secret, place) for place in places]
    return key.write(key.hide(plaintexts, _pads(key, exponents, label, places)))


def decrypt(
    key: PublicKey,
    secret_sum: bytes,
    label: bytes,
    first: int,
    uploads: Ciphertexts,
    owners: int,
    one_exponent: bool = False,
) -> Integers:
    """The sums, in whole ciphertexts, from `uploads` of shape (owners of the sum, ciphertexts, words)."""
    places = range(first, first + uploads.shape[1])
    each = [secret_sum[place * SUM_BYTES : (place + 1) * SUM_BYTES] for place in places]
    pads = powers(_pads(key, secret_sum if one_exponent else each, label, places), -1, key.n**2)
    products = reduce(key.add, map(key.read, uploads), pads)
    if any(product % key.n != 1 or product // key.n >> 64 * SLOTS for product in products):
        raise BadCiphertextError
    raised = slots.unpack([product // key.n for product in products], SLOTS, 8)
    return (raised - len(uploads) * limit(owners)).view(np.int64)
