"""Rows on disk, sorted by the tag in their first two words, with a small directory in memory."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Words
from protocols.crypto.curve import Tags
from runtime.store.rowfile import RowFile, RowWriter, read_rows, write_rows

ROWS_FILE = "index.rows"
DIRECTORY_FILE = "directory.rows"
ABSENT = -1
_ROWS_PER_BUCKET = 4
_TAGS_AT_ONCE = 1 << 15


def _buckets(tags: Tags, bits: int) -> NDArray[np.int64]:
    return (tags[:, 0] >> np.uint64(64 - bits)).astype(np.int64)


def sort_order(tags: Tags) -> NDArray[np.int64]:
    """Rows with equal tags keep their order."""
    order = np.argsort(tags[:, 0])
    heads = tags[order, 0]
    return np.argsort(tags[:, 0], kind="stable") if (heads[1:] == heads[:-1]).any() else order


def sort_rows(rows: Words) -> Words:
    return rows.take(sort_order(rows), axis=0)


class Directory:
    """Where each bucket of tags starts among about `rows` sorted rows. It takes their tags block by block."""

    def __init__(self, rows: int) -> None:
        self._bits = max(1, math.ceil(math.log2(max(1, rows / _ROWS_PER_BUCKET))))
        self._sizes = np.zeros((1 << self._bits) + 1, np.uint32)

    @property
    def largest(self) -> int:
        return int(self._sizes.max())

    def add(self, tags: Tags) -> None:
        if len(tags):
            first = (buckets := _buckets(tags, self._bits)).min()
            sizes = np.bincount(buckets - first).astype(np.uint32)
            self._sizes[first + 1 :][: len(sizes)] += sizes

    def write(self, folder: Path) -> None:
        write_rows(folder / DIRECTORY_FILE, np.cumsum(self._sizes, dtype=np.uint32)[:, None])


def write_index(folder: Path, sorted_blocks: Iterable[Words], rows: int, columns: int) -> None:
    """What a `TagIndex` reads. `rows` may be an estimate."""
    directory = Directory(rows)
    with RowWriter(folder / ROWS_FILE, np.uint64, columns) as writer:
        for block in sorted_blocks:
            writer.append(block)
            directory.add(block)
    directory.write(folder)


def write_directory(folder: Path, tags: Tags) -> None:
    (directory := Directory(len(tags))).add(tags)
    directory.write(folder)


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
        self._starts = read_rows(folder / DIRECTORY_FILE)[:, 0]
        self._open: RowFile | None = None

    @contextlib.contextmanager
    def kept_open(self) -> Iterator[Self]:
        """For many small searches, each of which would otherwise open the file."""
        with RowFile(self._path) as self._open:
            try:
                yield self
            finally:
                self._open = None

    def _file(self) -> contextlib.AbstractContextManager[RowFile]:
        return contextlib.nullcontext(self._open) if self._open else RowFile(self._path)

    def find(self, tags: Tags) -> Found:
        """Any words after a tag are ignored."""
        if len(tags) == 1:
            return self._find_one(tags[0, :2].tolist())
        buckets = _buckets(tags, (len(self._starts) - 1).bit_length() - 1)
        starts = self._starts[buckets].astype(np.int64)
        sizes = self._starts[buckets + 1] - starts
        queries = np.repeat(np.arange(len(tags)), sizes)
        ranks = np.arange(len(queries)) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
        with self._file() as file:
            rows = file.take(ranks)
        same = (rows[:, 0] == tags[queries, 0]) & (rows[:, 1] == tags[queries, 1])
        return Found(queries[same], ranks[same], rows[same, 2:])

    def _find_one(self, tag: list[int]) -> Found:
        """One read, and a third of the array operations."""
        bucket = tag[0] >> 65 - (len(self._starts) - 1).bit_length()
        start, stop = self._starts[bucket : bucket + 2].tolist()
        with self._file() as file:
            rows = file.read(start, stop)
        places = np.array([at for at, own in enumerate(rows[:, :2].tolist()) if own == tag], np.int64)
        return Found(np.zeros_like(places), start + places, rows[places, 2:])

    def ranks(self, tags: Tags) -> NDArray[np.int64]:
        """Where each tag lies in the file, or `ABSENT`."""
        ranks = np.full(len(tags), ABSENT)
        for start in range(0, len(tags), _TAGS_AT_ONCE):
            found = self.find(tags[start : start + _TAGS_AT_ONCE])
            ranks[start + found.queries] = found.ranks
        return ranks
