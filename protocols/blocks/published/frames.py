"""Data frames in array files, which give them checksums. Calls block."""

import io
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.tables.read.chunks import Starmap
from runtime.store.rowfile import RowFile, RowWriter, read_rows, write_rows

Positions = NDArray[np.int64]
"""Rows of a file, counted from 0 over all its frames, in ascending order."""
NOWHERE: Positions = np.empty(0, np.int64)
_PAGE_BYTES = 8192


def packed(frame: pl.DataFrame) -> bytes:
    """Parquet takes a fifth of the room of Arrow's own format, and is as quick once checksums count."""
    buffer = io.BytesIO()
    frame.write_parquet(buffer, compression="lz4", statistics=False)
    return buffer.getvalue()


class FrameWriter:
    def __init__(self, folder: Path, name: str) -> None:
        self._pages = RowWriter(folder / f"{name}.rows", np.uint8, _PAGE_BYTES)
        self._sizes_path = folder / f"{name}-sizes.rows"
        self._sizes: list[tuple[int, int]] = []
        self.rows = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_details: object) -> None:
        self._pages.__exit__(kind)
        if kind is None:
            write_rows(self._sizes_path, np.array(self._sizes, np.int64).reshape(-1, 2))

    def append(self, data: bytes, rows: int) -> None:
        """`data` is a `packed` frame."""
        padded = data + bytes(-len(data) % _PAGE_BYTES)
        self._pages.append(np.frombuffer(padded, np.uint8).reshape(-1, _PAGE_BYTES))
        self._sizes.append((rows, len(data)))
        self.rows += rows


def write_frames(folder: Path, name: str, frames: Iterable[pl.DataFrame]) -> None:
    with FrameWriter(folder, name) as writer:
        for frame in frames:
            writer.append(packed(frame), frame.height)


@dataclass(frozen=True)
class Packed:
    """Some rows of a stored frame, for any worker to unpack."""

    data: bytes
    keep: NDArray[np.bool_]

    @property
    def height(self) -> int:
        return int(self.keep.sum())

    def frame(self, columns: list[str] | None = None) -> pl.DataFrame:
        frame = pl.read_parquet(self.data, columns=columns)
        return frame if self.keep.all() else frame.filter(self.keep)


def read_frames(
    folder: Path,
    name: str,
    *,
    only: Positions | None = None,
    columns: list[str] | None = None,
    starmap: Starmap = itertools.starmap,
) -> Iterator[pl.DataFrame]:
    return starmap(Packed.frame, ((own, columns) for own in read_packed(folder, name, only=only)))


def read_packed(
    folder: Path, name: str, *, only: Positions | None = None, without: Positions = NOWHERE
) -> Iterator[Packed]:
    """A frame that has none of the rows in `only` is not read."""
    row = page = 0
    with RowFile(folder / f"{name}.rows") as file:
        for rows, size in read_rows(folder / f"{name}-sizes.rows").tolist():
            pages = -(-size // _PAGE_BYTES)
            keep = ~_mask(without, row, rows)
            if only is not None:
                keep &= _mask(only, row, rows)
            if only is None or keep.any():
                yield Packed(file.read(page, page + pages).reshape(-1)[:size].tobytes(), keep)
            row, page = row + rows, page + pages


def count_rows(folder: Path, name: str) -> int:
    return int(read_rows(folder / f"{name}-sizes.rows")[:, 0].sum())


def _mask(positions: Positions, start: int, rows: int) -> NDArray[np.bool_]:
    low, high = np.searchsorted(positions, [start, start + rows])
    mask = np.zeros(rows, np.bool_)
    mask[positions[low:high] - start] = True
    return mask


def write_positions(folder: Path, name: str, positions: Positions) -> None:
    write_rows(folder / f"{name}.rows", positions[:, None])


def read_positions(folder: Path, name: str) -> Positions:
    return read_rows(folder / f"{name}.rows")[:, 0]
