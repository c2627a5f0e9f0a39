"""A Bloom filter of tags, in which all the bits of one tag lie in one word."""

import numpy as np
from numpy.typing import NDArray

from protocols.crypto.curve import Tags

_BITS_PER_TAG = 16  # About 0.4% of absent tags pass.
_BITS_SET = 6
_BLOCK = 1 << 16


def words_for(rows: int) -> int:
    return rows * _BITS_PER_TAG // 64 + 1


def _places(tags: Tags, words: int) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """A tag is a hash already, so its own bits choose the word and the bits in it."""
    bits = np.zeros(len(tags), np.uint64)
    for index in range(_BITS_SET):
        bits |= np.uint64(1) << ((tags[:, 1] >> np.uint64(6 * index)) & np.uint64(63))
    return tags[:, 0] % np.uint64(words), bits


def empty(rows: int) -> NDArray[np.uint64]:
    """A filter for so many tags, as one column of words."""
    return np.zeros((words_for(rows), 1), np.uint64)


def add(words: NDArray[np.uint64], tags: Tags) -> NDArray[np.uint64]:
    for start in range(0, len(tags), _BLOCK):
        np.bitwise_or.at(words[:, 0], *_places(tags[start : start + _BLOCK], len(words)))
    return words


def build(tags: Tags) -> NDArray[np.uint64]:
    return add(empty(len(tags)), tags)


def may_hold(words: NDArray[np.uint64], tags: Tags) -> NDArray[np.bool_]:
    places, bits = _places(tags, len(words))
    passed: NDArray[np.bool_] = words[places, 0] & bits == bits
    return passed
