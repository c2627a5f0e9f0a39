"""What every format's reader delivers: a header, then runs of rows that know their place."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.tables.read.headers import Header
from protocols.tables.summary import BLANK

CHUNK_CELLS = 2**20
CELL_CPU_S = 1e-7  # Roughly, for one pass over one cell.
T = TypeVar("T")


@dataclass(frozen=True)
class Chunk:
    columns: list[pl.Series]
    """Text for a CSV file, else in their own types."""
    lines: NDArray[np.int64]
    """Where each row starts, counted from 1."""
    origin: str
    """What a line's number follows in a message, such as `bank.csv, line`."""
    skipped: Mapping[str, int] = field(default_factory=dict)
    """Reason -> rows that lay among or below these, and are no data."""
    ids: pl.Series | None = None
    """The normalised ids, where the reader has them already."""

    def place(self, row: int) -> str:
        return f"{self.origin} {self.lines[row]}"

    def filter(self, keep: NDArray[np.bool_]) -> "Chunk":
        if keep.all():
            return self
        mask = pl.Series(keep)
        columns = [column.filter(mask) for column in self.columns]
        ids = None if self.ids is None else self.ids.filter(mask)
        return replace(self, columns=columns, lines=self.lines[keep], ids=ids)

    def skipping(self, more: Mapping[str, int]) -> "Chunk":
        return replace(self, skipped=dict(Counter(self.skipped) + Counter(more)))

    def without_blank_rows(self) -> "Chunk":
        blank = np.ones(len(self.lines), np.bool_)
        for column in self.columns:
            if not column.null_count():
                return self
            blank &= column.is_null().to_numpy()
        return self.filter(~blank).skipping({BLANK: int(blank.sum())})


Piece = Callable[[], list[Chunk]]
"""Some rows, still as bytes where the format allows. It can be pickled, and opened on any worker."""


class Starmap(Protocol):
    """`itertools.starmap`, or one that runs the calls on workers."""

    def __call__(self, function: Callable[..., T], calls: Iterable[tuple[Any, ...]], /) -> Iterator[T]: ...


def piece_of(chunk: Chunk) -> Piece:
    return partial(list, (chunk,))


def opened(pieces: Callable[[], Iterable[Piece]]) -> Iterator[Chunk]:
    return (chunk for piece in pieces() for chunk in piece())


@dataclass
class Reader:
    name: str
    unit: str
    """`line` or `row`."""
    header: Header
    read: Callable[[], Iterator[Chunk]]
    title_lines: int = 0
    trust_point: bool = True
    """Whether 1.234 is a fraction unless the table shows otherwise. Not so between semicolons."""
    float_limit: float = 2.0**53
    """From here on, a whole number that was stored as a float has lost digits."""
    skipped: dict[str, int] = field(default_factory=dict)
    """Reason -> rows that were left out before they reached this reader."""
    examples: list[Chunk] = field(default_factory=list)
    """Other rows of the same table, which show how it spells numbers and dates."""
    cut: Callable[[], Iterator[Piece]] | None = None
    """Gives the same rows as `read`, and leaves the work to whoever opens them."""
    cells: int = 0
    """About how many it has, or 0 if that is not known."""
    _first: Chunk | None = None
    _single: bool = False

    def pieces(self) -> Iterator[Piece]:
        """All rows, any number of times."""
        return self.cut() if self.cut and not self._single else map(piece_of, self.chunks())

    def chunks(self) -> Iterator[Chunk]:
        """All rows, any number of times. The first chunk, which is looked at most, is read once."""
        if self._first is not None:
            yield self._first
            if self._single:
                return
        number = -1
        for number, chunk in enumerate(self.read()):
            if number == 0:
                if self._first is not None:
                    continue
                self._first = chunk
            yield chunk
        self._single = number == 0


def rows_per_chunk(columns: int) -> int:
    """Wide tables get more cells at a time, since each column of a chunk has a fixed cost."""
    rows = CHUNK_CELLS // max(columns, 8)
    return max(rows, min(4096, 4 * rows))
