"""One version of the published data: a *table* item with all rows, and a small *head* item on top of it."""

import itertools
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
from protocols.tables.read.headers import Header
from protocols.tables.settings import DataSettings
from protocols.tables.summary import Summary
from runtime.store.migrations import Stored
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


class Source(Stored):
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


def current_rows(table: Path, head: Path, facts: Head) -> Iterator[Packed]:
    """All of them, as they are stored in those folders."""
    if facts.overrides:
        yield from read_packed(table, CELLS, without=read_positions(head, SUPERSEDED))
    yield from read_packed(head if facts.overrides else table, CELLS)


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
        return used_columns(Header(self.facts.layout.names, self.facts.layout.header_place), self.settings)

    def reader(self, unique: bool) -> Reader:
        """All current rows. With `unique`, one for each id, under `data.duplicates`."""
        superseded = self._superseded()
        repeated = read_positions(self.table.path, REPEATED) if unique else NOWHERE
        parts = [(self.table.path, superseded, np.setdiff1d(repeated, superseded))]
        if self.facts.overrides:
            parts.append(self._touched_part(unique))
        return self._reader(parts, self.facts.layout.skipped, self.rows)

    def touched(self) -> pl.Series:
        """The ids that were added, changed or deleted since the lineage began, even if they changed back."""
        return join_ids([frame[ID] for frame in read_frames(self.head.path, TOUCHED)])

    def touched_reader(self, unique: bool) -> Reader:
        """The current rows of the touched ids. Their spelling is judged by the whole table's."""
        reader = self._reader([self._touched_part(unique)], {}, count_rows(self.head.path, CELLS))
        reader.examples = list(self.all_periods.sample().chunks())
        return reader

    def sample(self) -> Reader:
        return sample_reader(self.facts.layout, read_sample(self.head))

    def _pieces(self, stored: Iterable[Packed]) -> Iterator[Piece]:
        return pieces_of(stored)

    def _superseded(self) -> Positions:
        return read_positions(self.head.path, SUPERSEDED) if self.facts.overrides else NOWHERE

    def _touched_part(self, unique: bool) -> tuple[Path, Positions, Positions]:
        frames = read_frames(self.head.path, CELLS, columns=[ID]) if unique else ()
        return self.head.path, NOWHERE, np.flatnonzero(suspects(join_ids([frame[ID] for frame in frames])))

    def _reader(
        self, parts: list[tuple[Path, Positions, Positions]], skipped: dict[str, int], rows: int
    ) -> Reader:
        """A part is an item's folder, its rows to leave out, and those among which an id may repeat."""
        layout, summary = self.facts.layout, Summary(source="", skipped=dict(skipped))
        left_out = {folder: without for folder, without, _ in parts}
        if any(len(repeated) for _, _, repeated in parts):
            repeats = Repeats(layout, self.all_periods.settings, self.all_periods.sample(), summary)
            for folder, without, repeated in parts:
                left_out[folder] = np.union1d(without, repeats.surplus(folder, CELLS, repeated))

        def cut() -> Iterator[Piece]:
            stored = (read_packed(folder, CELLS, without=without) for folder, without in left_out.items())
            return self._pieces(itertools.chain.from_iterable(stored))

        reader = layout.reader(partial(opened, cut))
        reader.skipped, reader.cut, reader.cells = summary.skipped, cut, rows * len(layout.names)
        return reader
