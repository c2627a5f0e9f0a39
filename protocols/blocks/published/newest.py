"""The newest period of data that has several, as a table of its own with one id for each person."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path

import polars as pl

from protocols.blocks.published.frames import Packed, read_frames, write_frames
from protocols.blocks.published.layout import ID, chunks_of
from protocols.blocks.published.sample import Sampler
from protocols.blocks.published.version import NEWEST_SAMPLE, Data, Head, sample_reader
from protocols.tables.ids import periods
from protocols.tables.read.chunks import Chunk, Reader, Starmap


def _counted(rows: Packed) -> dict[str, int]:
    return periods.counts_of(rows.frame([ID])[ID])


def _within(rows: Packed, period: str) -> list[pl.DataFrame]:
    """Only the ids are unpacked of a frame that has none of the period's rows."""
    if not (inside := periods.lie_in(rows.frame([ID])[ID], period)).any():
        return []
    frame = rows.frame().filter(inside)
    return [frame.with_columns(periods.people_of(frame[ID]))]


def _chunks_within(rows: Packed, period: str) -> list[Chunk]:
    return list(chunks_of(_within(rows, period)))


def write_newest(
    folder: Path, facts: Head, stored: Callable[[], Iterable[Packed]], starmap: Starmap
) -> dict[str, int]:
    """Give a head the sample of its newest period. Returns the rows of each period."""
    counts, sampler = Counter[str](), Sampler(facts.seed, facts.source.settings)
    for own in starmap(_counted, ((rows,) for rows in stored())):
        counts.update(own)
    for frames in starmap(_within, ((rows, max(counts)) for rows in stored())):
        for frame in frames:
            sampler.add(frame)
    write_frames(folder, NEWEST_SAMPLE, [sampler.frame()])
    return dict(sorted(counts.items()))


class _Newest(Data):
    def __init__(self, whole: Data) -> None:
        super().__init__(whole.table, whole.head)
        self.all_periods, self._period = whole, max(self.facts.periods)
        self.lineage = f"{whole.lineage}/{self._period}"  # A new period changes every row.
        self.rows, self.fingerprint = self.facts.periods[self._period], None
        self.settings = whole.settings.model_copy(update={"period": "none"})

    @cached_property
    def used(self) -> list[int]:
        date = self.facts.layout.header.find(self.settings.date or "", "data.date")
        return [position for position in self.all_periods.used if position != date]

    def touched(self) -> pl.Series:
        ids = super().touched()
        return periods.people_of(ids.filter(periods.lie_in(ids, self._period)))

    def sample(self) -> Reader:
        return sample_reader(self.facts.layout, pl.concat(read_frames(self.head.path, NEWEST_SAMPLE)))

    def _pieces(self, stored: Iterable[Packed]) -> Iterator[Callable[[], list[Chunk]]]:
        return (partial(_chunks_within, rows, self._period) for rows in stored)


def newest(data: Data) -> Data:
    """Data without periods is its own newest."""
    return _Newest(data) if data.facts.periods else data
