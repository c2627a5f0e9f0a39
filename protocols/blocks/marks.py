"""Marks: what a sealed join carries with each of the client's rows, so that it can be weighed and held out.

LOT             a keyed hash of the id, which decides a random hold-out
DAY             `data.date`, for a hold-out by date
EXACT_WEIGHT    `data.weight`, and in EXACT_ROOT its square root, under `exact`
CAPPED_WEIGHT   the same under noise, with the heaviest rows cut down
SEGMENT         its place among the segments of `profile.by`

A mark that is 0 in all rows is not sent or stored.
"""

import hashlib
import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.crypto.randomness import fresh_seed
from protocols.tables.encode.encoding import MIN_LEVEL_ROWS
from runtime.store.migrations import Facts
from runtime.store.store import Store

LOT, DAY, EXACT_WEIGHT, EXACT_ROOT, CAPPED_WEIGHT, SEGMENT = range(MOST_MARKS := 6)
LOT_BITS = WEIGHT_BITS = 16
MAX_SEGMENTS = 62
"""Five years of months, and the rows without a date."""
_CAPS_PER_DOUBLING = 4
_LOT_KEY = "lots"


def lots_of(store: Store, ids: Iterable[bytes]) -> NDArray[np.uint64]:
    """Uniform below 2^LOT_BITS: a hash of the id, under a key that the client keeps. It blocks."""
    if (key := store.ledger.get(_LOT_KEY)) is None:
        with store.ledger.transaction():
            store.ledger.put(_LOT_KEY, key := store.ledger.get(_LOT_KEY) or fresh_seed())
    digests = b"".join([hashlib.blake2s(own, key=key, digest_size=2).digest() for own in ids])
    return np.frombuffer(digests, "<u2").astype(np.uint64)


class Segments(Facts):
    """What the marks' segments stand for."""

    column: str
    names: list[str]


class Units(Facts):
    """What a weight of 1 in the marks stands for in the client's table."""

    exact: float
    """A power of two, so that whole weights lose nothing."""
    capped: float
    """Under noise. Heavier rows are cut down to it, so that no few rows decide it."""

    @classmethod
    def of(cls, weights: Floats) -> "Units":
        heavy = np.sort(weights[weights > 0])[-MIN_LEVEL_ROWS:][0]
        return cls(
            exact=2 ** math.ceil(math.log2(weights.max())),
            capped=2 ** (math.ceil(_CAPS_PER_DOUBLING * math.log2(heavy)) / _CAPS_PER_DOUBLING),
        )


def marks_of(lots: NDArray[np.uint64], days: Floats | None, weights: Floats | None) -> NDArray[np.int64]:
    """(rows, MOST_MARKS). Weights run from 0 to 2^WEIGHT_BITS."""
    marks = np.zeros((len(lots), MOST_MARKS), np.int64)
    marks[:, LOT] = lots
    if days is not None:
        marks[:, DAY] = np.floor(days)
    if weights is not None:
        units = Units.of(weights)
        exact, capped = weights / units.exact, np.minimum(weights / units.capped, 1)
        for mark, values in ((EXACT_WEIGHT, exact), (EXACT_ROOT, np.sqrt(exact)), (CAPPED_WEIGHT, capped)):
            marks[:, mark] = np.rint(np.ldexp(values, WEIGHT_BITS))
    return marks


def carried(marks: NDArray[np.int64]) -> list[int]:
    return [mark for mark in range(MOST_MARKS) if mark == LOT or marks[:, mark].any()]
