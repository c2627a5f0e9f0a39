"""A file's rows as they are stored, and how they become a reader again.

A stored frame has a column for each of the file's, named by its position, and then `ID`, `LINE` and `ORIGIN`.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import polars as pl

from protocols.blocks.published.frames import Packed
from protocols.tables.ids.keys import Keys
from protocols.tables.read.chunks import Chunk, Piece, Reader
from protocols.tables.read.headers import Header
from protocols.tables.settings import DataSettings
from runtime.store.migrations import Facts

ID, LINE, ORIGIN = "id", "line", "origin"


def cells(frame: pl.DataFrame) -> list[pl.Series]:
    return frame.drop(ID, LINE, ORIGIN).get_columns()


def used_columns(header: Header, settings: DataSettings) -> list[int]:
    """The positions of all that a job can see under these settings."""
    named = header.find_ids(settings) + (
        [header.find(settings.label, "data.label")] if settings.label else []
    )
    return sorted({*named, *header.pick(settings, named)[0]})


def frame_of(chunk: Chunk, header: Header, keys: Keys) -> pl.DataFrame:
    """Less the rows with an empty id."""
    columns = {
        str(position): _storable(column)
        if name
        else pl.repeat(None, len(column), dtype=pl.String, eager=True)
        for position, (name, column) in enumerate(zip(header.names, chunk.columns, strict=True))
    }
    frame = pl.DataFrame(columns | {ID: keys.normalised(chunk), LINE: pl.Series(chunk.lines)})
    frame = frame.with_columns(pl.lit(chunk.origin).alias(ORIGIN))
    return frame.drop_nulls(ID) if frame[ID].null_count() else frame


def _storable(column: pl.Series) -> pl.Series:
    """The codes of categories, and so their hashes, differ from one file to the next."""
    return column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column


def chunk_of(frame: pl.DataFrame, origin: str) -> Chunk:
    return Chunk(cells(frame), frame[LINE].to_numpy(), origin, ids=frame[ID])


def chunks_of(frames: Iterable[pl.DataFrame]) -> Iterator[Chunk]:
    """A frame's rows may come from several files, and a chunk's from only one."""
    for frame in frames:
        start = 0
        for rows, origin in frame[ORIGIN].rle().struct.unnest().rows():
            yield chunk_of(frame.slice(start, rows), origin)
            start += rows


def _unpacked(rows: Packed) -> list[Chunk]:
    return list(chunks_of([rows.frame()]))


def pieces_of(stored: Iterable[Packed]) -> Iterator[Piece]:
    return (partial(_unpacked, rows) for rows in stored)


class Layout(Facts):
    """All that a file's reader tells, but its rows."""

    name: str
    unit: str
    header_place: str
    names: list[str]
    types: list[str]
    title_lines: int
    trust_point: bool
    float_limit: float
    skipped: dict[str, int]

    @classmethod
    def of(cls, reader: Reader, frame: pl.DataFrame, skipped: dict[str, int]) -> "Layout":
        return cls(
            name=reader.name,
            unit=reader.unit,
            header_place=reader.header.place,
            names=reader.header.names,
            types=[str(column.dtype) for column in cells(frame)],
            title_lines=reader.title_lines,
            trust_point=reader.trust_point,
            float_limit=reader.float_limit,
            skipped=skipped,
        )

    def reads_like(self, other: "Layout") -> bool:
        """Whether equal cells mean the same in both."""
        return (self.names, self.types, self.trust_point) == (other.names, other.types, other.trust_point)

    @property
    def header(self) -> Header:
        return Header(self.names, self.header_place)

    def reader(self, read: Callable[[], Iterator[Chunk]]) -> Reader:
        return Reader(
            self.name, self.unit, self.header, read, self.title_lines, self.trust_point, self.float_limit
        )
