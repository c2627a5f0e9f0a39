"""Oblivious transfer: 128 base transfers on Curve25519, extended by IKNP (Ishai et al., 2003).

After extension the sender has, for each transfer, a key q, and one secret offset D for all of them.
The chooser, with choice c, has q + c D. `Pads` hashes a key to a pad of any length.
"""

import hashlib
import secrets

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Words
from protocols.crypto import curve
from protocols.crypto.block_cipher import BlockCipher
from protocols.crypto.kernels import INTEGER, kernel, reads, writes
from protocols.crypto.randomness import Stream
from protocols.crypto.x25519 import POINT_BYTES, Points, multiply

BASE_TRANSFERS = 128


def matrix_shape(transfers: int) -> tuple[int, int]:
    return BASE_TRANSFERS, -(-transfers // 64)


@kernel(writes("uint64", 2), writes("uint64", 2))
def _transpose(matrix: Words, keys: Words) -> None:
    """Bit b of word w of every row makes up key `b * words + w`. Destroys `matrix`."""
    words = matrix.shape[1]
    distance, mask = 32, np.uint64(0xFFFFFFFF)
    while distance:
        shift = np.uint64(distance)
        for row in range(BASE_TRANSFERS):
            if not row & distance:
                upper, lower = matrix[row], matrix[row + distance]
                for word in range(words):
                    moved = ((upper[word] >> shift) ^ lower[word]) & mask
                    upper[word] ^= moved << shift
                    lower[word] ^= moved
        distance >>= 1
        mask ^= mask << np.uint64(distance)
    for bit in range(64):
        for word in range(words):
            keys[bit * words + word, 0] = matrix[bit, word]
            keys[bit * words + word, 1] = matrix[64 + bit, word]


def _keys_of(matrix: Words) -> Words:
    keys = np.empty((64 * matrix.shape[1], 2), np.uint64)
    _transpose(matrix, keys)
    return keys


class _Generators:
    """One AES key stream for each base transfer's key."""

    def __init__(self, answer: Points, offers: Points, shared: Points) -> None:
        prefix = b"blindjoin-V01-base-transfer" + answer.tobytes()
        self._streams = [
            Stream(hashlib.sha256(prefix + bytes([index]) + offer.tobytes() + point.tobytes()).digest()[:16])
            for index, (offer, point) in enumerate(zip(offers, shared, strict=True))
        ]

    def next(self, words: int) -> Words:
        matrix = np.empty((BASE_TRANSFERS, 8 * words), np.uint8)
        for stream, row in zip(self._streams, matrix, strict=True):
            stream.fill(row)
        return matrix.view(np.uint64)


@kernel(reads("uint64", 2), INTEGER, writes("uint64", 2))
def _tweak(hashed: Words, first: int, blocks: Words) -> None:
    for row in range(blocks.shape[0]):
        low, high, target = hashed[row, 0] ^ np.uint64(first + row), hashed[row, 1], blocks[row]
        for pair in range(blocks.shape[1] // 2):
            target[2 * pair] = low
            target[2 * pair + 1] = high ^ np.uint64(pair)


class Pads:
    """H(x, i) = P(P(x) + i) + P(x), the tweakable correlation-robust hash of Guo, Katz, Wang and Yu (2020).

    P is AES under a key that is public but new for each run, and + is exclusive or. The tweak i is the
    number of the transfer and of the pair of words in its pad, so none occurs twice.
    """

    def __init__(self, answer: Points) -> None:
        self._cipher = BlockCipher(hashlib.sha256(b"blindjoin-V01-pads" + answer.tobytes()).digest()[:16])

    def inner(self, keys: Words) -> Words:
        """P(x)."""
        return self._cipher.permute(keys)

    def outer(self, inner: Words, first_transfer: int, columns: int) -> Words:
        """P(P(x) + i). Word j of a pad is `outer[j] ^ inner[j % 2]`: the user adds that as it reads."""
        blocks = np.empty((len(inner), columns + columns % 2), np.uint64)
        _tweak(inner, first_transfer, blocks)
        return self._cipher.permute(blocks)


class Offer:
    """The sender's first move. In each base transfer it knows the secret of one of two points."""

    def __init__(self) -> None:
        self.offset = np.frombuffer(secrets.token_bytes(BASE_TRANSFERS // 8), np.uint64)
        self.bits = np.unpackbits(self.offset.view(np.uint8), bitorder="little")
        self.scalars = secrets.token_bytes(BASE_TRANSFERS * POINT_BYTES)
        self.known = multiply(np.repeat(curve.BASE_POINT, BASE_TRANSFERS, axis=0), self.scalars)
        # A bare mapped point could be told from a real key, so each gets a fresh scalar as well.
        mapped = curve.hash_to_points([secrets.token_bytes(32) for _ in range(BASE_TRANSFERS)])
        unknown = multiply(mapped, secrets.token_bytes(BASE_TRANSFERS * POINT_BYTES))
        chosen = self.bits[:, None].astype(bool)
        self.points = np.stack([np.where(chosen, unknown, self.known), np.where(chosen, self.known, unknown)])


class Sender:
    def __init__(self, offer: Offer, answer: Points) -> None:
        shared = curve.blind_again(np.repeat(answer, BASE_TRANSFERS, axis=0), offer.scalars)
        self._generators = _Generators(answer, offer.known, shared)
        self._offset = offer.offset
        self._selected = -offer.bits[:, None].astype(np.uint64)
        self.pads = Pads(answer)

    def extend(self, matrix: Words) -> tuple[Words, Words]:
        """`Pads.inner` of each transfer's keys for the choices 0 and 1."""
        keys = _keys_of(self._generators.next(matrix.shape[1]) ^ (matrix & self._selected))
        for_zero = self.pads.inner(keys)
        keys[:, 0] ^= self._offset[0]
        keys[:, 1] ^= self._offset[1]
        return for_zero, self.pads.inner(keys)


class Chooser:
    def __init__(self, offered: Points) -> None:
        scalar = curve.fresh_scalar()
        self.answer = multiply(curve.BASE_POINT, scalar)
        self._generators = [
            _Generators(self.answer, side, curve.blind_again(side, scalar)) for side in offered
        ]
        self._pads = Pads(self.answer)

    def extend(self, choices: NDArray[np.uint8]) -> tuple[Words, Words]:
        """The matrix for the sender, and `Pads.inner` of each transfer's chosen key."""
        _, words = matrix_shape(len(choices))
        padded = np.zeros(64 * words, np.uint8)
        padded[: len(choices)] = choices
        packed = np.packbits(padded.reshape(64, words).T.ravel(), bitorder="little").view(np.uint64)
        own, matrix = (generators.next(words) for generators in self._generators)
        matrix ^= own
        matrix ^= packed
        return matrix, self._pads.inner(_keys_of(own))
