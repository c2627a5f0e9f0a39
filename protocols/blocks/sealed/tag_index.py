"""Rows on disk, sorted by the tag in their first two words, with a small directory in memory."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from protocols.crypto.curve import Tags
from runtime.store.rowfile import RowFile, read_rows, write_rows

ROWS_FILE = "index.rows"
_DIRECTORY_FILE = "directory.rows"
_ROWS_PER_BUCKET = 4


def _buckets(tags: Tags, bits: int) -> NDArray[np.int64]:
    return (tags[:, 0] >> np.uint64(64 - bits)).astype(np.int64)


def sort_order(tags: Tags) -> NDArray[np.int64]:
    return np.argsort(tags[:, 0])


def write_directory(folder: Path, tags: Tags) -> None:
    """For the rows in `ROWS_FILE`, whose tags these are, in any order."""
    bits = max(1, math.ceil(math.log2(max(1, len(tags) / _ROWS_PER_BUCKET))))
    starts = np.zeros(((1 << bits) + 1, 1), np.uint32)
    starts[1:, 0] = np.cumsum(np.bincount(_buckets(tags, bits), minlength=1 << bits))
    write_rows(folder / _DIRECTORY_FILE, starts)


@dataclass(frozen=True)
class Found:
    queries: NDArray[np.int64]
    """Which of the tags were found, in ascending order."""
    ranks: NDArray[np.int64]
    """Where each lies in the file."""
    rows: NDArray[np.uint64]
    """The words after each one's tag."""


class TagIndex:
    """Calls block."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / ROWS_FILE
        self._starts = read_rows(folder / _DIRECTORY_FILE)[:, 0]

    def find(self, tags: Tags) -> Found:
        buckets = _buckets(tags, (len(self._starts) - 1).bit_length() - 1)
        starts = self._starts[buckets].astype(np.int64)
        sizes = self._starts[buckets + 1] - starts
        queries = np.repeat(np.arange(len(tags)), sizes)
        ranks = np.arange(len(queries)) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
        with RowFile(self._path) as file:
            rows = file.take(ranks)
        same = (rows[:, 0] == tags[queries, 0]) & (rows[:, 1] == tags[queries, 1])
        return Found(queries[same], ranks[same], rows[same, 2:])
