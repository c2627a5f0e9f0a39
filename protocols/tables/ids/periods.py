"""Tables with a row for each person and period. Such a row's id is its period's first day, then the person's.

A period is named by that day, as 2024-01-01, so that names sort by time. Weeks start on Monday.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from protocols.arrays import Floats
from protocols.tables.encode.expanding import is_missing
from protocols.tables.ids.keys import Keys
from protocols.tables.parse import dates
from protocols.tables.parse.cells import CellError
from protocols.tables.parse.series import map_cells, text_of
from protocols.tables.parse.survey import survey
from protocols.tables.read.chunks import Chunk, Reader
from protocols.tables.read.sources import open_source
from protocols.tables.settings import DataSettings, Period, Source
from protocols.tables.summary import count
from runtime.errors import InputError

Counts = Mapping[str, int]
"""Period -> its rows, oldest first."""
HANDFUL = 20
_NAME_BYTES = len("2024-01-01")
_EVERY = {"day": "1d", "week": "1w", "month": "1mo"}


def _starts(days: Floats, period: Period) -> pl.Series:
    return pl.Series(np.floor(days).astype(np.int32)).cast(pl.Date).dt.truncate(_EVERY[period])


def in_period(people: pl.Series, periods: pl.Series | str) -> pl.Series:
    """The ids of their rows there. A null stays one."""
    return (periods + people.cast(pl.String)).cast(pl.Binary).alias(people.name)


def people_of(ids: pl.Series) -> pl.Series:
    return ids.bin.slice(_NAME_BYTES)


def lie_in(ids: pl.Series, period: str) -> pl.Series:
    return ids.bin.starts_with(period.encode()).fill_null(False)


def counts_of(ids: pl.Series) -> dict[str, int]:
    return dict(sorted(ids.bin.head(_NAME_BYTES).cast(pl.String).value_counts().rows()))


class DatedKeys(Keys):
    def __init__(self, people: Keys, reader: Reader, settings: DataSettings) -> None:
        super().__init__(reader, settings)
        self._people, self._period = people, settings.period
        [self._dates] = survey(
            reader, {reader.header.find(settings.date or "", "data.date"): "date"}, settings
        )

    def normalised(self, chunk: Chunk) -> pl.Series:
        people = self._people.normalised(chunk)
        if chunk.ids is not None:
            return people
        known, days = people.is_not_null().to_numpy(), np.zeros(len(people))
        named = chunk.filter(known)
        days[known] = own = self._dates.marked(named)
        self._dates.refuse(
            is_missing(own), CellError("the date is missing.", "data.period needs one."), named
        )
        beyond = (own < dates.FIRST_DAY) | (own >= dates.END_DAY)
        self._dates.refuse(beyond, CellError("the date is outside the years 1 to 9999."), named)
        if (cells := named.columns[self._dates.position]).dtype not in (pl.Date, pl.Datetime):
            firsts = text_of(cells).set(
                pl.Series(_starts(own, "month").to_physical().to_numpy() != own), None
            )
            map_cells(firsts, self._require_within, pl.Null, named, self._dates.name)
        return in_period(people, _starts(days, self._period).cast(pl.String))

    def _require_within(self, cell: str) -> None:
        """A month or a quarter is read as its first day, and would seem known before it was."""
        if (span := dates.span(cell, self._settings.date_format)) not in ("day", self._period):
            raise CellError(
                f"the date names a whole {span}, and data.period is {self._period}.",
                f"write the {span}'s last day instead.",
            )


def row_keys(people: Keys, reader: Reader, settings: DataSettings) -> Keys:
    """What tells the table's rows apart."""
    return people if settings.period == "none" else DatedKeys(people, reader, settings)


def newest_rows(source: Source, settings: DataSettings) -> Reader:
    """Of a file with periods, the rows of the newest. Of any other, all."""
    reader = open_source(source, settings)
    if settings.period == "none":
        return reader
    keys = DatedKeys(Keys(reader, settings), reader, settings)
    starts = (start for chunk in reader.chunks() for start in counts_of(keys.normalised(chunk).drop_nulls()))
    newest = max(starts, default="")

    def read() -> Iterator[Chunk]:
        for chunk in reader.chunks():
            yield chunk.filter(lie_in(keys.normalised(chunk), newest).to_numpy())

    return replace(reader, read=read, cut=None, _first=None)


def last_ended(days: Floats, period: Period, held: Sequence[str] | None = None) -> pl.Series:
    """For each day, the last period that ended before it: of the `held` ones, or else of the calendar."""
    starts = _starts(days, period)
    if held is None:
        return _starts(starts.to_physical().to_numpy() - 1, period).cast(pl.String)
    earlier = np.searchsorted(np.array(held, "datetime64[D]"), starts.to_numpy())
    return pl.Series([None, *held], dtype=pl.String).gather(earlier)


def described(counts: Counts, period: Period) -> str:
    span, newest = f"starting {min(counts)} to {max(counts)}", count(counts[max(counts)], "row")
    return f"{count(len(counts), period)}, {span}; the newest has {newest}"


def require_snapshots(name: str, counts: Counts, period: Period, accepted: Collection[str] = ()) -> None:
    """A few rows with a wrong date would make a period of their own, in which nobody else has a record."""
    for (_, usual), (start, rows) in itertools.pairwise(counts.items()):
        if 10 * rows < usual and usual - rows > HANDFUL and start not in accepted:
            raise InputError(
                f"{name}: the {period} from {start} has {count(rows, 'row')}, the one before {usual:,}.",
                f"each {period} is a snapshot of everyone. Correct the dates of those rows, or remove them.",
            )
