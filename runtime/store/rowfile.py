"""Array files: fixed-size rows in pages with checksums, so that any row can be read and trusted alone.

Reads never map the file, since mapped pages would count as the party's memory.
"""

import math
import os
import struct
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from runtime.errors import DamagedError
from runtime.store.files import open_private
from runtime.store.migrations import require_readable

FORMAT = 1
BLOCK_BYTES = 4 << 20
_MAGIC = b"blindjoin rows\n\0"
_HEADER = struct.Struct("<16sI4sQQ")  # Magic, format, numpy type, rows, columns.
_START = _HEADER.size + 4
_PAGE_BYTES = 512
_UNSYNCED_BYTES = 8 << 20
_PROBES = 8
_CACHED_READ_S = 1e-5  # At most. A solid-state disk takes five times as long.


def _checksum(header: bytes) -> bytes:
    return zlib.crc32(header).to_bytes(4, "little")


def _page_checksums(pages: NDArray[np.uint8], numbers: list[int] | range) -> NDArray[np.uint8]:
    """Each starts from its page's number, so that a page in the wrong place fails too."""
    contents = pages.view(f"V{pages.shape[1]}").ravel().tolist()
    return np.fromiter(map(zlib.crc32, contents, numbers), "<u4", len(pages)).view(np.uint8).reshape(-1, 4)


class _Paged:
    def __init__(self, dtype: DTypeLike, columns: int) -> None:
        self.dtype = np.dtype(dtype)
        self.columns = columns
        self._row_bytes = columns * self.dtype.itemsize
        self._page_rows = max(1, _PAGE_BYTES // self._row_bytes) if columns else 1 << 62
        self._page_bytes = self._page_rows * self._row_bytes


class RowWriter(_Paged):
    """Appends rows. The file is valid once the `with` block has ended without an error."""

    def __init__(
        self, path: Path, dtype: DTypeLike, columns: int, resume: bool = False, scratch: bool = False
    ) -> None:
        """With `resume`, it goes on after the sound rows that an interrupted writer left: see `rows`.

        A `scratch` file is soon deleted, so it is never synced, and may never reach the disk.
        """
        super().__init__(dtype, columns)
        self.path, self._scratch = path, scratch
        resumed = resume and path.exists()
        self._file = open(path, "r+b" if resumed else "xb", opener=open_private)  # noqa: SIM115
        self._file.seek(_START)
        # The last page may have been filled up with zeros, so it is written again.
        self._pages = max(0, self._sound_pages() - 1) if resumed else 0
        self._pending, self._unsynced = b"", 0
        self.rows = self._pages * self._page_rows
        self._file.seek(self._file.truncate(_START + self._pages * (self._page_bytes + 4)))

    def _sound_pages(self) -> int:
        stride, sound = self._page_bytes + 4, 0
        while count := len(data := self._file.read(max(1, BLOCK_BYTES // stride) * stride)) // stride:
            stored = np.frombuffer(data, np.uint8, count * stride).reshape(count, stride)
            wrong = stored[:, -4:] != _page_checksums(stored[:, :-4].copy(), range(sound, sound + count))
            if wrong.any():
                return sound + int(wrong.any(axis=1).argmax())
            sound += count
        return sound

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_details: object) -> None:
        if kind is None and not self._file.closed:
            self.close()
        self._file.close()

    def close(self) -> None:
        with self._file:
            if self._pending:
                self._write_pages(self._pending.ljust(self._page_bytes, b"\0"))
            header = _HEADER.pack(_MAGIC, FORMAT, self.dtype.str.encode(), self.rows, self.columns)
            self._file.seek(0)
            self._file.write(header + _checksum(header))

    def append(self, rows: NDArray[Any]) -> None:
        if rows.dtype != self.dtype or rows.shape[1:] != (self.columns,):
            raise TypeError("the rows do not fit the file")
        self.rows += len(rows)
        step = max(1, BLOCK_BYTES // max(1, self._row_bytes))
        for start in range(0, len(rows) if self.columns else 0, step):
            self._write_pages(self._pending + rows[start : start + step].tobytes())

    def _write_pages(self, data: bytes) -> None:
        size = self._page_bytes
        count = len(data) // size
        pages = np.frombuffer(data, np.uint8, count * size).reshape(count, size)
        self._file.write(
            np.hstack([pages, _page_checksums(pages, range(self._pages, self._pages + count))]).data
        )
        self._pages += count
        self._pending = data[count * size :]
        # Every query syncs the ledger, and would wait behind a large file that went to the disk in one piece.
        self._unsynced += count * size
        if self._unsynced >= _UNSYNCED_BYTES and not self._scratch:
            os.fsync(self._file.fileno())
            self._unsynced = 0


def write_rows(path: Path, rows: NDArray[Any]) -> None:
    with RowWriter(path, rows.dtype, rows.shape[1]) as writer:
        writer.append(rows)


class RowFile(_Paged):
    """Reads rows, from any thread. It stays readable if its version is removed meanwhile."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._file = path.open("rb", buffering=0)
        except FileNotFoundError:
            raise DamagedError(path) from None
        try:
            start = self._file.read(_START)
            if _checksum(start[:-4]) != start[-4:] or not start.startswith(_MAGIC):
                raise DamagedError(path)
            _, version, dtype, rows, columns = _HEADER.unpack(start[:-4])
            require_readable(version, FORMAT, path)
            super().__init__(dtype.rstrip(b"\0").decode(), columns)
            self.rows: int = rows
            pages = math.ceil(rows / self._page_rows) if columns else 0
            if os.fstat(self._file.fileno()).st_size != _START + pages * (self._page_bytes + 4):
                raise DamagedError(path)
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_details: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def _verified(self, data: bytes, pages: list[int] | range) -> NDArray[Any]:
        size = self._page_bytes
        if len(data) != len(pages) * (size + 4):
            raise DamagedError(self.path)
        stored = np.frombuffer(data, np.uint8).reshape(len(pages), size + 4)
        contents = stored[:, :size].copy()
        if not np.array_equal(stored[:, size:], _page_checksums(contents, pages)):
            raise DamagedError(self.path)
        return contents.view(self.dtype).reshape(-1, self.columns)

    def read(self, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        stop = self.rows if stop is None else min(stop, self.rows)
        result = np.empty((stop - start, self.columns), self.dtype)
        step = self.block_rows
        for low in range(start, stop if self.columns else 0, step):
            high = min(low + step, stop)
            pages = range(low // self._page_rows, (high - 1) // self._page_rows + 1)
            stride = self._page_bytes + 4
            data = os.pread(self._file.fileno(), len(pages) * stride, _START + pages.start * stride)
            rows = self._verified(data, pages)
            result[low - start : high - start] = rows[low % self._page_rows :][: high - low]
        return result

    @property
    def block_rows(self) -> int:
        return max(1, BLOCK_BYTES // max(1, self._row_bytes))

    def blocks(self, first: int = 0) -> Iterator[NDArray[Any]]:
        for start in range(first, self.rows, self.block_rows):
            yield self.read(start, start + self.block_rows)

    def take(self, positions: NDArray[np.integer[Any]]) -> NDArray[Any]:
        """The rows at `positions`, at a cost that does not depend on the size of the file."""
        if len(positions) and not 0 <= positions.min() <= positions.max() < self.rows:
            raise IndexError("a position is outside the file")
        result = np.empty((len(positions), self.columns), self.dtype)
        if not self.columns:
            return result
        order = np.argsort(positions)
        step = max(1, BLOCK_BYTES // self._page_bytes)
        for start in range(0, len(order), step):
            wanted = order[start : start + step]
            page_of, row_in_page = np.divmod(positions[wanted].astype(np.int64), self._page_rows)
            is_first = np.diff(page_of, prepend=-1) > 0
            rows = self._scattered(page_of[is_first])
            result[wanted] = rows.take((is_first.cumsum() - 1) * self._page_rows + row_in_page, axis=0)
        return result

    def _scattered(self, pages: NDArray[np.int64]) -> NDArray[Any]:
        descriptor, stride = self._file.fileno(), self._page_bytes + 4
        read, offsets = partial(os.pread, descriptor, stride), (_START + pages * stride).tolist()
        if hasattr(os, "posix_fadvise") and _come_from_disk(read, offsets):
            for offset in offsets:  # The disk then fetches them side by side, and not one after another.
                os.posix_fadvise(descriptor, offset, stride, os.POSIX_FADV_WILLNEED)
        return self._verified(b"".join(map(read, offsets)), pages.tolist())


def _come_from_disk(read: Callable[[int], bytes], offsets: list[int]) -> bool:
    """By the time that a few take. For pages in the kernel's cache, a hint would cost half as much again."""
    if len(offsets) < _PROBES**2:
        return False
    started = time.perf_counter()
    deque(map(read, offsets[:: len(offsets) // _PROBES]), 0)
    return time.perf_counter() - started > _PROBES * _CACHED_READ_S


def read_rows(path: Path) -> NDArray[Any]:
    with RowFile(path) as file:
        return file.read()


def read_blocks(path: Path, first: int = 0) -> Iterator[NDArray[Any]]:
    with RowFile(path) as file:
        yield from file.blocks(first)
