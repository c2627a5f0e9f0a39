"""A matrix of words that lies in memory if it is small, and in a nameless scratch file if not."""

import contextlib
import os
import tempfile
import threading
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from runtime.store.rowfile import BLOCK_BYTES, RowWriter

RESIDENT_BYTES = 256 << 20
Words = NDArray[np.uint64]


def block_ranges(rows: int, columns: int, size: int = BLOCK_BYTES) -> Iterator[tuple[int, int]]:
    step = max(1, size // (8 * max(1, columns)))
    return ((start, min(start + step, rows)) for start in range(0, rows, step))


class Spool:
    """It starts as zeros. Calls block."""

    def __init__(self, rows: int, columns: int, scratch: Path) -> None:
        self.rows, self.columns = rows, columns
        self.resident_rows = max(2, RESIDENT_BYTES // (8 * max(1, columns)))
        self._memory: Words | None = None
        self._file = None
        self._closing = threading.Lock()
        if rows <= self.resident_rows:
            self._memory = np.zeros((rows, columns), np.uint64)
        else:
            self._file = tempfile.TemporaryFile(buffering=0, dir=scratch)  # noqa: SIM115
            self._file.truncate(8 * rows * columns)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_details: object) -> None:
        self._memory = None
        if self._file:
            with self._closing:
                self._file.close()

    def _descriptor(self) -> int:
        if self._file is None:
            raise ValueError("the spool is closed")
        return self._file.fileno()

    def read(self, start: int, stop: int) -> Words:
        if self._memory is not None:
            return self._memory[start:stop]
        rows = np.empty((stop - start, self.columns), np.uint64)
        if rows.size:
            os.preadv(self._descriptor(), [rows.data], 8 * start * self.columns)
        return rows

    def write(self, start: int, rows: Words) -> None:
        if self._memory is not None:
            self._memory[start : start + len(rows)] = rows
            return
        left, offset = np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data, 8 * start * self.columns
        with self._closing:  # An abort may close the spool meanwhile, and another file then gets its number.
            descriptor = os.dup(self._descriptor())
        try:
            while left:
                written = os.pwrite(descriptor, left, offset)
                left, offset = left[written:], offset + written
        finally:
            os.close(descriptor)

    @contextlib.contextmanager
    def window(self, start: int, stop: int) -> Iterator[Words]:
        """Rows to change in place."""
        rows = self.read(start, stop)
        yield rows
        if self._memory is None:
            self.write(start, rows)

    def blocks(self) -> Iterator[Words]:
        return (self.read(start, stop) for start, stop in block_ranges(self.rows, self.columns))

    def save(self, path: Path) -> None:
        with RowWriter(path, np.uint64, self.columns) as writer:
            for block in self.blocks():
                writer.append(block)

    def take(self, positions: NDArray[np.integer]) -> Words:
        if self._memory is not None:
            return self._memory.take(positions, axis=0)
        rows = np.empty((len(positions), self.columns), np.uint64)
        for index, position in enumerate(positions.tolist()):
            rows[index] = self.read(position, position + 1)
        return rows

    async def receive(self, blocks: AsyncIterable[Words], run: Callable[..., Awaitable[None]]) -> None:
        """Write `blocks` one after another, each through `run`, which takes it off the event loop."""
        done = 0
        async for block in blocks:
            await run(self.write, done, block.reshape(len(block), -1))
            done += len(block)

    def fill(self, blocks: Iterable[Words], order: NDArray[np.integer]) -> None:
        """Make row i the row `order[i]` of all of `blocks`."""
        places = np.zeros(self.rows, np.int64)
        places[order] = np.arange(self.rows)
        done = 0
        if self._memory is not None:
            for block in blocks:
                self._memory[places[done : done + len(block)]] = block
                done += len(block)
            return
        # Two passes: append each row to the bucket that holds its place, then put each bucket in order.
        size = max(1, self.resident_rows // 4)
        ends = list(range(0, self.rows, size))
        for block in blocks:
            buckets = places[done : done + len(block)] // size
            groups = np.split(block[np.argsort(buckets, kind="stable")], np.cumsum(np.bincount(buckets))[:-1])
            for bucket, group in enumerate(groups):
                self.write(ends[bucket], group)
                ends[bucket] += len(group)
            done += len(block)
        for start, stop in zip(range(0, self.rows, size), ends, strict=True):
            with self.window(start, stop) as rows:
                rows[np.argsort(order[start:stop])] = rows.copy()
