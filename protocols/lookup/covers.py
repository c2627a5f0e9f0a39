"""Covers for `cover: K`: the records whose ids' hashes start with the same bits as those of the client's ids.

The hash has no key, so an id's bucket is the same in every version, whether or not the provider holds it.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from protocols.crypto import sealing
from protocols.crypto.randomness import random_permutation
from runtime.protocol.messages import Positions, Words
from runtime.store.ledger import Ledger
from runtime.store.rowfile import RowFile, read_rows, write_rows

SMALLEST = 16
"""Records in a bucket, on average. A client sees its buckets' sizes: an empty one would rule out many ids."""
MEMBERS_FILE = "members.rows"
_STARTS_FILE = "buckets.rows"
_DOMAIN = b"blindjoin-V01-cover"


def hashes_of(ids: Sequence[bytes]) -> Positions:
    sha256 = hashlib.sha256
    digests = b"".join([sha256(_DOMAIN + own).digest() for own in ids])
    return np.frombuffer(digests, ">u4")[::8].astype(np.uint32)


def seal(ids: list[bytes], payloads: Words | None, key: bytes, version: bytes, marker: Words) -> Words:
    """Sealed rows, each followed by its id's hash."""
    return np.column_stack([sealing.seal(ids, payloads, key, version, marker), hashes_of(ids)])


def prefixes(hashes: Positions, bits: int) -> Positions:
    return (hashes.astype(np.uint64) >> np.uint64(32 - bits)).astype(np.uint32)


def bits_for(rows: int, cover: int = SMALLEST) -> int:
    """The longest prefix whose buckets hold at least `cover` records, on average."""
    return max(0, (rows // max(cover, SMALLEST)).bit_length() - 1)


def pinned_bits(ledger: Ledger, provider: str, rows: int, cover: int) -> int:
    """Never longer than before at this or a smaller `cover`, or a growing table would halve old buckets."""
    key = f"lookup/covers/{provider}"
    with ledger.transaction():
        pins = dict(ledger.get(key) or [])
        bits = min([bits_for(rows, cover), *(own for earlier, own in pins.items() if earlier <= cover)])
        if pins.get(cover) != bits:
            ledger.put(key, list({**pins, cover: bits}.items()))
    return bits


def write_buckets(folder: Path, hashes: Positions) -> None:
    """`hashes` are those of the records, by position."""
    bits = bits_for(len(hashes))
    finest = prefixes(hashes, bits)
    starts = np.r_[0, np.cumsum(np.bincount(finest, minlength=1 << bits))]
    write_rows(folder / _STARTS_FILE, starts.astype(np.uint32)[:, None])
    write_rows(folder / MEMBERS_FILE, np.argsort(finest).astype(np.uint32)[:, None])


class BucketIndex:
    """One layer's buckets at one prefix length. Calls block."""

    def __init__(self, folder: Path, members: RowFile, named_bits: int, base_rows: int) -> None:
        """A delta has fewer records than its base, so it merges buckets until each is as full."""
        self._merged = max(
            (-(-base_rows // members.rows) - 1).bit_length(), named_bits - bits_for(members.rows)
        )
        bits = max(0, named_bits - self._merged)
        finest = read_rows(folder / _STARTS_FILE)[:, 0]
        self._starts: NDArray[np.int64] = finest[:: (len(finest) - 1) >> bits].astype(np.int64)
        self._largest = int(np.diff(self._starts).max())
        self._members = members

    def slots(self, buckets: Positions) -> Positions:
        """The positions in these buckets, padded and in a fresh random order.

        A bucket with a hit is one record larger on average, so the cloud sees each as large as the largest.
        """
        buckets = np.unique(buckets >> self._merged)
        starts = self._starts[buckets]
        sizes = self._starts[buckets + 1] - starts
        ranks = np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
        rows = self._members.rows
        slots = np.full(min(rows, len(buckets) * self._largest), rows, np.uint32)
        slots[: len(ranks)] = self._members.take(ranks)[:, 0]
        return slots[random_permutation(len(slots))]
