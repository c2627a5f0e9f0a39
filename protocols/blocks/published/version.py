"""One version of the published data: a *table* item with all rows, and a small *head* item on top of it."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import polars as pl
from pydantic import Field

from protocols.blocks.published.frames import (
    NOWHERE,
    Packed,
    Positions,
    count_rows,
    read_frames,
    read_packed,
    read_positions,
)
from protocols.blocks.published.layout import ID, Layout, chunk_of, pieces_of, used_columns
from protocols.blocks.published.repeats import Repeats
from protocols.tables.ids.keys import join_ids
from protocols.tables.ids.repeats import suspects
from protocols.tables.read.chunks import Piece, Reader, opened
from protocols.tables.settings import DataSettings
from protocols.tables.summary import Summary
from runtime.store.migrations import Facts, Stored
from runtime.store.store import Item

SHELF = "data"
CELLS = "cells"
"""In a table, all rows. In a head, the current rows of the touched ids."""
REPEATED = "repeated"
"""In a table: the rows whose id may have others."""
TOUCHED, SAMPLE = "touched", "sample"
NEWEST_SAMPLE = "newest-sample"
SUPERSEDED = "superseded"
"""In a head: the table's rows of the touched ids."""
LeftOut = dict[Path, Positions]
"""The folders that hold some rows, and which rows of each to leave out."""


class Source(Facts):
    """The file that was last read whole."""

    fingerprint: str
    settings: DataSettings
    """Without `path`, since a file may move."""
    normalisation: int
    edited: bool = False
    """Changes or deletions were applied since, so the file no longer gives the data."""


class Head(Stored):
    id: str
    lineage: str
    lineage_began: float
    table: str
    source: Source
    layout: Layout
    rows: int
    overrides: bool = False
    """The head's rows take the place of the table's superseded ones. If not, they are copies of those."""
    seed: int
    canary: int
    sample_limit: int
    id_form: dict[str, str] = Field(default_factory=dict)
    periods: dict[str, int] = Field(default_factory=dict)
    """Under `data.period`: the first day of each, oldest first, and its rows."""
    attempt: str = ""
    """Names the version before it and the input, so that a repeated attempt finds it."""


def read_sample(head: Item) -> pl.DataFrame:
    return pl.concat(read_frames(head.path, SAMPLE))


def sample_reader(layout: Layout, sample: pl.DataFrame) -> Reader:
    return layout.reader(lambda: iter([chunk_of(sample, f"{layout.name}, {layout.unit}")]))


def _left_out(table: Path, head: Path, facts: Head) -> LeftOut:
    return {table: read_positions(head, SUPERSEDED), head: NOWHERE} if facts.overrides else {table: NOWHERE}


def _stored(left_out: LeftOut) -> Iterator[Packed]:
    for folder, without in left_out.items():
        yield from read_packed(folder, CELLS, without=without)


def current_rows(table: Path, head: Path, facts: Head) -> Iterator[Packed]:
    """All of them, as they are stored in those folders."""
    return _stored(_left_out(table, head, facts))


class Data:
    """Cheap to open. Its methods block, and are safe from several threads. Hold `items` while reading."""

    def __init__(self, table: Item, head: Item) -> None:
        self.table, self.head, self.facts = table, head, head.facts(Head)
        self.items = [table, head]
        self.all_periods = self
        """Jobs are handed only the newest period of data that has several. This has them all."""
        self.id = self.facts.id
        """The same for as long as the lineage, the rows and their order are."""
        self.lineage = self.facts.lineage
        """Changes when a new base must start."""
        self.rows = self.facts.rows
        """Distinct ids."""
        self.settings = self.facts.source.settings
        self.fingerprint = None if self.facts.source.edited else self.facts.source.fingerprint
        """That of the file, if the data is exactly the file's."""

    @cached_property
    def used(self) -> list[int]:
        return used_columns(self.facts.layout.header, self.settings)

    def reader(self, unique: bool) -> Reader:
        """All current rows. With `unique`, one for each id, under `data.duplicates`."""
        left_out = _left_out(self.table.path, self.head.path, self.facts)
        return self._reader(left_out, unique, self.facts.layout.skipped, self.rows)

    def touched(self) -> pl.Series:
        """The ids that were added, changed or deleted since the lineage began, even if they changed back."""
        return join_ids([frame[ID] for frame in read_frames(self.head.path, TOUCHED)])

    def touched_reader(self, unique: bool) -> Reader:
        """The current rows of the touched ids. Their spelling is judged by the whole table's."""
        reader = self._reader({self.head.path: NOWHERE}, unique, {}, count_rows(self.head.path, CELLS))
        reader.examples = list(self.all_periods.sample().chunks())
        return reader

    def sample(self) -> Reader:
        return sample_reader(self.facts.layout, read_sample(self.head))

    def _pieces(self, stored: Iterable[Packed]) -> Iterator[Piece]:
        return pieces_of(stored)

    def _suspects(self, folder: Path) -> Positions:
        """The rows among which an id may repeat."""
        if folder == self.table.path:
            return read_positions(folder, REPEATED)
        frames = read_frames(folder, CELLS, columns=[ID])
        return np.flatnonzero(suspects(join_ids([frame[ID] for frame in frames])))

    def _reader(self, left_out: LeftOut, unique: bool, skipped: dict[str, int], rows: int) -> Reader:
        layout, summary = self.facts.layout, Summary(source="", skipped=dict(skipped))
        repeated = {own: np.setdiff1d(self._suspects(own), left_out[own]) for own in left_out if unique}
        if any(map(len, repeated.values())):
            repeats = Repeats(layout, self.all_periods.settings, self.all_periods.sample(), summary)
            for folder, among in repeated.items():
                left_out[folder] = np.union1d(left_out[folder], repeats.surplus(folder, CELLS, among))

        def cut() -> Iterator[Piece]:
            return self._pieces(_stored(left_out))

        reader = layout.reader(partial(opened, cut))
        reader.skipped, reader.cut, reader.cells = summary.skipped, cut, rows * len(layout.names)
        return reader
