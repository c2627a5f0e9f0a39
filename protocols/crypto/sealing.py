"""Sealed rows: a payload under a key that only H(id)^k and the id together yield.

    key = PBKDF2-HMAC-SHA256(H(id)^k, salt = id, 1 iteration)      the point has full entropy
    row = tag || AES-256-GCM(key, nonce = 0, payload, associated data = version || tag)

A `k` serves one layer, in which an id has one row, so no key encrypts twice.
"""

from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.pbkdf2 import PBKDF2HMAC

from protocols.arrays import Words
from protocols.crypto import curve
from protocols.crypto.curve import Tags, as_bytes
from protocols.crypto.x25519 import Points

TAG_WORDS = 2
CHECK_WORDS = 2
"""What sealing adds to a payload."""
_KEY_BYTES = 32
_ITERATIONS = 1
_NONCE = bytes(12)


class BrokenSealError(ValueError):
    """A record is not the one that was sealed for this id in this version."""


def _ciphers(ids: Sequence[bytes], points: Points) -> Iterator[AESGCM]:
    digest = SHA256()
    for salt, point in zip(ids, as_bytes(points), strict=True):
        yield AESGCM(PBKDF2HMAC(digest, _KEY_BYTES, salt, _ITERATIONS).derive(point))


def seal(
    ids: Sequence[bytes], payloads: Words | None, key: bytes, version: bytes, marker: Words | None = None
) -> Words:
    """For each id, its tag and then its record. With no payloads, each gets the `marker` of a deletion."""
    payloads = np.tile(cast(Words, marker), (len(ids), 1)) if payloads is None else payloads
    points = curve.blind(ids, key)
    rows = zip(_ciphers(ids, points), as_bytes(curve.tags_of(points)), as_bytes(payloads), strict=True)
    sealed = [tag + cipher.encrypt(_NONCE, payload, version + tag) for cipher, tag, payload in rows]
    return np.frombuffer(b"".join(sealed), np.uint64).reshape(len(ids), -1)


def unseal(
    ids: Sequence[bytes], points: Points, tags: Tags, records: Words, versions: Sequence[bytes]
) -> Words:
    """The payloads. Each record has its own layer's version."""
    rows = zip(_ciphers(ids, points), as_bytes(tags), as_bytes(records), versions, strict=True)
    try:
        payloads = [cipher.decrypt(_NONCE, record, version + tag) for cipher, tag, record, version in rows]
    except InvalidTag:
        raise BrokenSealError from None
    return np.frombuffer(b"".join(payloads), np.uint64).reshape(len(ids), records.shape[1] - CHECK_WORDS)
