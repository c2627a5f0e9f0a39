"""Ids as points of Curve25519, the scalars that blind them, and tags."""

import hashlib
import secrets
from collections.abc import Iterable, Sequence

import gmpy2
import numpy as np
from gmpy2 import mpz
from numpy.typing import NDArray

from protocols.crypto.x25519 import POINT_BYTES, BadPointError, Points, multiply

PRIME = mpz(2**255 - 19)
ORDER = 2**252 + 27742317777372353535851937790883648493
BASE_POINT = np.frombuffer((9).to_bytes(POINT_BYTES, "little"), np.uint8).reshape(1, POINT_BYTES)
ID_DOMAIN = b"blindjoin-V01-CS01-with-curve25519_XMD:SHA-512_ELL2_NU_"
_TAG_DOMAIN = b"blindjoin-V01-tag"
_COEFFICIENT = mpz(486662)  # J, in y^2 = x^3 + J x^2 + x.
_FIELD_BYTES = 48
# The points of order 4 and 8. That of order 2 has y = 0, and fails the test for a square.
_LOW_ORDER = {
    1,
    325606250916557431795983626356110631294008115727848805560023387167927233504,
    39382357235489614581723060781553021112529911719440698176882885853963445705823,
}

Tags = NDArray[np.uint64]
"""Two words, 16 bytes, for each tag."""


def expand_messages(messages: Iterable[bytes], domain: bytes, length: int) -> list[bytes]:
    """RFC 9380's expand_message_xmd with SHA-512, for each message."""
    suffix = domain + bytes([len(domain)])
    tail, first_tail = length.to_bytes(2, "big") + b"\0" + suffix, b"\1" + suffix
    sha512 = hashlib.sha512
    padded, fresh = sha512(bytes(128)).copy, sha512().copy  # A copy is quicker to make than a new one.
    expanded = []
    for message in messages:
        state = padded()
        state.update(message + tail)
        seed, state = state.digest(), fresh()
        state.update(seed + first_tail)
        output = state.digest()
        while len(output) < length:
            chained = bytes(left ^ right for left, right in zip(seed, output[-64:], strict=True))
            output += sha512(chained + bytes([len(output) // 64 + 1]) + suffix).digest()
        expanded.append(output[:length])
    return expanded


def hash_to_points(messages: Sequence[bytes], domain: bytes = ID_DOMAIN) -> Points:
    """RFC 9380's curve25519_XMD:SHA-512_ELL2_NU_ up to the map. X25519's clamping clears the cofactor.

    x1 = -J / (1 + 2 u^2), and x = x1 if x1^3 + J x1^2 + x1 is a square, else -x1 - J.
    The denominator is never zero, as -1/2 is no square. All share one inversion (Montgomery's trick).
    """
    prime, coefficient, jacobi = PRIME, _COEFFICIENT, gmpy2.jacobi
    elements = map(mpz.from_bytes, expand_messages(messages, domain, _FIELD_BYTES))
    denominators = [(2 * element * element + 1) % prime for element in elements]
    product, products = mpz(1), []
    for denominator in denominators:
        products.append(product)
        product = product * denominator % prime
    quotient = -coefficient * gmpy2.invert(product, prime) % prime
    encoded = []
    for denominator, before in zip(reversed(denominators), reversed(products), strict=True):
        x = quotient * before % prime
        quotient = quotient * denominator % prime
        if jacobi(((x + coefficient) * x + 1) * x % prime, prime) < 0:
            x = (-x - coefficient) % prime
        encoded.append(x.to_bytes(POINT_BYTES, "little"))
    return np.frombuffer(b"".join(reversed(encoded)), np.uint8).reshape(-1, POINT_BYTES)


def as_bytes(rows: NDArray[np.generic]) -> list[bytes]:
    each: list[bytes] = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel().tolist()
    return each


def require_on_curve(points: Points) -> None:
    """X25519 itself accepts points of the twist, so a peer's are checked first."""
    prime, coefficient, jacobi, read = PRIME, _COEFFICIENT, gmpy2.jacobi, mpz.from_bytes
    for encoded in as_bytes(points):
        x = read(encoded, "little")
        if x >= prime or x in _LOW_ORDER or jacobi(((x + coefficient) * x + 1) * x % prime, prime) != 1:
            raise BadPointError


def fresh_scalar() -> bytes:
    return secrets.token_bytes(POINT_BYTES)


def fresh_blinding() -> tuple[bytes, bytes]:
    """Scalars r and ±1/r, both of the form 8 t with 2^251 <= t < 2^252, which clamping leaves alone.

    The sign does not show in an x-coordinate.
    """
    while True:
        scalar = 8 * (2**251 + secrets.randbits(251))
        eighth = int(gmpy2.invert(8 * scalar, ORDER))
        eighth = max(eighth, ORDER - eighth)
        if eighth < 2**252:
            return scalar.to_bytes(POINT_BYTES, "little"), (8 * eighth).to_bytes(POINT_BYTES, "little")


def tags_of(points: Points) -> Tags:
    sha256 = hashlib.sha256
    digests = b"".join([sha256(_TAG_DOMAIN + point).digest() for point in as_bytes(points)])
    return np.frombuffer(digests, "<u8").reshape(-1, 4)[:, :2].copy()


def blind(ids: Sequence[bytes], scalar: bytes) -> Points:
    return multiply(hash_to_points(ids), scalar)


def blind_again(points: Points, scalar: bytes) -> Points:
    """For points that come from a peer."""
    require_on_curve(points)
    return multiply(points, scalar)


def tag_ids(ids: Sequence[bytes], key: bytes) -> Tags:
    return tags_of(blind(ids, key))


def tag_blinded(points: Points, unblinder: bytes) -> Tags:
    return tags_of(blind_again(points, unblinder))


def blind_under(points: Points, keys: bytes) -> Points:
    """A peer's points under each of several keys, side by side."""
    require_on_curve(points)
    return np.hstack(
        [multiply(points, keys[at : at + POINT_BYTES]) for at in range(0, len(keys), POINT_BYTES)]
    )


def unblind(answers: Points, unblinder: bytes) -> tuple[Points, Tags]:
    """H(id)^k and its tag, from what `blind_under` gave. Both have the shape (ids, keys, ...)."""
    points = blind_again(answers.reshape(-1, POINT_BYTES), unblinder)
    return points.reshape(len(answers), -1, POINT_BYTES), tags_of(points).reshape(len(answers), -1, 2)
