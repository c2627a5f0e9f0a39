"""A table as `join` needs it: unique ids, and rows of fixed-point words."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.tables.encode.encoding import MIN_LEVEL_ROWS, Encoding
from protocols.tables.encode.expanding import encoded_cells, is_missing
from protocols.tables.encode.fitting import Fit
from protocols.tables.encode.spill import Spill
from protocols.tables.encode.tallies import Tallied
from protocols.tables.ids.keys import Keys, join_ids
from protocols.tables.ids.periods import people_of
from protocols.tables.ids.repeats import unique_rows
from protocols.tables.loading import Loading
from protocols.tables.parse.parsers import Parser
from protocols.tables.parse.survey import survey
from protocols.tables.read.chunks import Chunk
from protocols.tables.settings import ColumnKind, DataSettings, Source
from runtime.errors import InputError

BLOCK_WORDS = 2**21
MAX_WEIGHT_RATIO = 1000
"""Of the largest weight to the median one. Beyond it, fixed point would blur the light rows."""


def in_blocks(
    ids: pl.Series, values: Floats, encoding: Encoding, words: int
) -> Iterator[tuple[pl.Series, Floats]]:
    """Runs of rows that take at most so many words once they are encoded."""
    step = words // max(len(encoding.words), 1)
    for start in range(0, len(ids), step):
        yield ids.slice(start, step), values[:, start : start + step]


class Table(AbstractContextManager["Table"]):
    def __init__(
        self,
        source: Source,
        settings: DataSettings,
        scratch: Path,
        *,
        binned: bool = False,
        by: str | None = None,
    ) -> None:
        """Read and check a whole table. The cells of a large one wait in an unlinked file under `scratch`.

        `column` gives the weights, the dates, and the column that `by` names.
        """
        loading, self._spill = Loading(source, settings, with_ids=True), Spill(scratch)
        self.summary, self.close = loading.summary, self._spill.close
        self._loading, self._settings = loading, settings
        with ExitStack() as on_failure:
            on_failure.push(self)
            self._load(loading, settings, by)
            self.rows = self.summary.rows = len(self.ids)
            self.people = self.ids if settings.period == "none" else people_of(self.ids)
            """Whose each row is. With periods, a person has several."""
            self.days = None if settings.date is None else self._filled(settings.date, "data.date", "date")
            self.weights = None if settings.weight is None else self._weights(settings.weight)
            runs = (Tallied.of(*run, loading.parsers) for run in self._runs())
            self._fit = Fit(loading, runs, settings, binned=binned)
            on_failure.pop_all()
        self.encoding = self._fit.encoding

    def _load(self, loading: Loading, settings: DataSettings, by: str | None) -> None:
        names = [settings.weight, settings.date, by, *settings.id * bool(settings.by_provider)]
        names += settings.other_ids
        header, self._held = loading.reader.header, list[Chunk]()
        wanted = {header.find(name, "profile.by") for name in names if name}  # `Loading` found the others.

        def hold(chunk: Chunk) -> Chunk:
            if wanted:
                unused = pl.repeat(None, len(chunk.lines), eager=True)
                columns = [own if place in wanted else unused for place, own in enumerate(chunk.columns)]
                self._held.append(replace(chunk, columns=columns))
            return chunk

        id_runs, line_runs = [], []
        for ids, lines, values in loading.rows(map(hold, loading.reader.chunks())):
            id_runs.append(ids)
            line_runs.append(lines)
            self._spill.append(values)
        ids, lines = join_ids(id_runs), np.concatenate(line_runs)
        del id_runs, line_runs
        self._keep = unique_rows(ids, lines, loading.parsers, loading.reader, settings, self.summary)
        self.ids = ids if self._keep.all() else ids.filter(self._keep)
        self._lines = lines[self._keep]

    def column(self, name: str, setting: str, kind: ColumnKind | None = None) -> tuple[Parser, Floats]:
        """A column that was held, in the order of `ids`. A missing value is NaN."""
        reader, settings = self._loading.reader, self._settings
        position = reader.header.find(name, setting)
        # The other columns may be what shows the decimal mark.
        kinds = {parser.position: parser.declared for parser in self._loading.parsers}
        kinds[position] = kind or reader.header.declared(settings).get(position)
        [parser] = (own for own in survey(reader, kinds, settings) if own.position == position)
        values = np.concatenate([parser.marked(chunk) for chunk in self._chunks()])
        return parser, np.where(is_missing(values), np.nan, values)

    def ids_under(self, settings: DataSettings) -> pl.Series:
        """The rows' keys for one provider, in the order of `ids`. An empty one is null."""
        if not settings.by_provider:
            return self.people
        keys = Keys(self._loading.reader, settings)
        return join_ids([keys.normalised(chunk) for chunk in self._chunks()])

    def _chunks(self) -> Iterator[Chunk]:
        """The held cells of the rows that were kept."""
        chunks = (chunk.filter(np.isin(chunk.lines, self._lines)) for chunk in self._held)
        return (chunk for chunk in chunks if len(chunk.lines))

    def place(self, row: int) -> str:
        return f"{self._loading.reader.unit} {self._lines[row]}"

    def _refuse(self, faults: NDArray[np.bool_], name: str, fault: str, hint: str) -> None:
        if faults.any():
            place = self.place(int(faults.argmax()))
            raise InputError(f'{self.summary.source}, {place}, column "{name}": {fault}.', hint)

    def _filled(self, name: str, setting: str, kind: ColumnKind) -> Floats:
        _, values = self.column(name, setting, kind)
        self._refuse(np.isnan(values), name, "the value is missing", f"{setting} needs one in every row.")
        return values

    def _weights(self, name: str) -> Floats:
        weights = self._filled(name, "data.weight", "number")
        self._refuse(weights < 0, name, "the weight is negative", "a weight of 0 leaves a row out.")
        if np.count_nonzero(weights) < MIN_LEVEL_ROWS:
            raise InputError(
                f'{self.summary.source}: under {MIN_LEVEL_ROWS} rows have a weight above 0 in "{name}".',
                "check data.weight.",
            )
        fault = f"the weight is over {MAX_WEIGHT_RATIO:,} times the median one"
        heavy = weights > MAX_WEIGHT_RATIO * np.median(weights[weights > 0])
        self._refuse(heavy, name, fault, "cap the weights, or a few rows would decide the model.")
        return weights

    def _runs(self) -> Iterator[tuple[pl.Series, Floats]]:
        """Ids and parsed values, less the rows that repeat an id."""
        keep, done = self._keep, 0
        for values in self._spill:
            kept, keep = np.split(keep, [values.shape[1]])
            if rows := int(kept.sum()):
                yield self.ids.slice(done, rows), values if kept.all() else values.compress(kept, axis=1)
                done += rows

    def values(self) -> Iterator[Floats]:
        """The rows in the order of `ids`, in blocks for `encode`."""
        for ids, parsed in self._runs():
            yield from (
                part for _, part in in_blocks(ids, self._fit.recode(parsed), self.encoding, BLOCK_WORDS)
            )

    def blocks(self) -> Iterator[NDArray[np.uint64]]:
        """The same rows, encoded: C-contiguous (rows, words) blocks of at most 16 MiB."""
        return (encoded_cells(values, self.encoding) for values in self.values())

    def __exit__(self, *exception: object) -> None:
        self.close()
