"""A table's usable rows, parsed: what `join` and `aggregate` both start from."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.tables.encode.encoding import Encoding
from protocols.tables.encode.expanding import is_missing
from protocols.tables.encode.frozen import Frozen
from protocols.tables.ids.keys import Keys, RowKeys
from protocols.tables.ids.periods import row_keys
from protocols.tables.parse.learning import map_pieces
from protocols.tables.parse.parsers import CategoryParser, DateParser, Parser, parse_chunk
from protocols.tables.parse.spelling import missing_codes
from protocols.tables.parse.survey import survey
from protocols.tables.read.added import ADDED, is_added
from protocols.tables.read.chunks import Chunk, Starmap
from protocols.tables.read.limits import check_row_limit
from protocols.tables.read.sources import open_source
from protocols.tables.settings import DataSettings, Source
from protocols.tables.summary import EMPTY_ID, NO_LABEL, Summary
from runtime.errors import InputError

FREE_TEXT = "free text: too many distinct values"
T = TypeVar("T")


class Run(NamedTuple):
    ids: pl.Series
    """Empty without `with_ids`."""
    lines: NDArray[np.int64]
    values: Floats


@dataclass(frozen=True)
class _RowParser:
    source: str
    keys: Keys | None
    labelled: bool
    frozen: Frozen | None

    def parse(self, parsers: list[Parser], chunk: Chunk) -> tuple[Run, dict[str, int]]:
        """The rows that have an id and the label, and how many were skipped for each reason."""
        ids = self.keys.normalised(chunk) if self.keys else pl.Series("id", [], pl.Binary)
        skipped = {**chunk.skipped, EMPTY_ID: ids.null_count()}
        if ids.null_count():
            chunk, ids = chunk.filter(ids.is_not_null().to_numpy()), ids.drop_nulls()
        lines, values = chunk.lines, (self.frozen.parse if self.frozen else parse_chunk)(parsers, chunk)
        label = parsers[-1] if self.labelled else None
        if isinstance(label, CategoryParser) and label.free_text:
            raise too_many_classes(self.source, label.name)
        if label and not (keep := ~is_missing(values[-1])).all():
            skipped[NO_LABEL] = int((~keep).sum())
            ids, lines, values = ids.filter(keep) if self.keys else ids, lines[keep], values[:, keep]
        return Run(ids, lines, values), skipped

    def apply(
        self, function: Callable[[Run, list[Parser]], T], parsers: list[Parser], chunk: Chunk
    ) -> tuple[int, dict[str, int], T]:
        run, skipped = self.parse(parsers, chunk)
        return len(run.lines), skipped, function(run, parsers)


class Loading:
    """The label's parser, if there is one, comes last. Under an `encoding`, values are in its codes."""

    def __init__(
        self, source: Source, settings: DataSettings, *, with_ids: bool, encoding: Encoding | None = None
    ) -> None:
        self.reader = open_source(source, settings)
        header = self.reader.header
        keys = RowKeys(self.reader, settings) if with_ids else None
        ids = [header.find(name, "data.id") for name in settings.id]
        ids += keys.other_positions if keys else []
        labels = [] if settings.label is None else [header.find(settings.label, "data.label")]
        if set(labels) & set(ids):
            raise InputError(f'{header.place}: column "{settings.label}" is both data.label and in data.id.')
        if settings.weight is not None and not with_ids:
            raise InputError("data.weight is only for the client of a sealed join", "remove it.")
        named = {"data.weight": settings.weight, "data.date": settings.date}
        aside = {header.find(name, key): key for key, name in named.items() if name is not None}
        for position in set(aside) & set(labels):
            raise InputError(
                f'{header.place}: column "{settings.label}" is both data.label and {aside[position]}.'
            )
        features, left_out = header.pick(settings, [*ids, *labels, *aside])
        added = {place for place in features if settings.columns is None and is_added(header.names[place])}
        left_out |= {header.names[place]: ADDED for place in sorted(added)}
        features = [place for place in features if place not in added]
        declared = header.declared(settings)
        for name in settings.missing if isinstance(settings.missing, dict) else ():
            header.find(name, "data.missing")
        for name in settings.id_width if isinstance(settings.id_width, dict) else ():
            header.find(name, "data.id_width")
        frozen = Frozen(self.reader, features + labels, settings, encoding) if encoding else None
        kinds = {place: declared.get(place) for place in features + labels}
        self.parsers = list(frozen.parsers) if frozen else survey(self.reader, kinds, settings)
        dated = keys and row_keys(keys, self.reader, settings)
        self._parser = _RowParser(self.reader.name, dated, bool(labels), frozen)
        if isinstance(self.label, CategoryParser):
            self.label.fold_case = True
            self.label.missing = missing_codes(self.label.name, "category", settings)
        if isinstance(self.label, DateParser):
            raise InputError(
                f'{header.place}: the label "{self.label.name}" holds dates.', "check data.label."
            )
        self.summary = Summary(
            source=self.reader.name,
            skipped=self.reader.skipped,
            title_lines=self.reader.title_lines,
            columns={
                header.names[position]: use for position, use in (aside | dict.fromkeys(ids, "id")).items()
            },
            left_out=left_out,
        )

    @property
    def label(self) -> Parser | None:
        return self.parsers[-1] if self._parser.labelled else None

    def rows(self, chunks: Iterator[Chunk] | None = None) -> Iterator[Run]:
        """Less those that lack an id or the label. `chunks` are the reader's, if the caller looks at them."""
        runs = (self._parser.parse(self.parsers, chunk) for chunk in chunks or self.reader.chunks())
        return self._counted((len(run.lines), skipped, run) for run, skipped in runs)

    def map(self, function: Callable[[Run, list[Parser]], T], starmap: Starmap) -> Iterator[T]:
        """`function` of each of `rows` and the parsers, computed where `starmap` has its piece parsed."""
        work = partial(self._parser.apply, function)
        return self._counted(map_pieces(work, self.parsers, self.reader.pieces(), starmap))

    def _counted(self, results: Iterator[tuple[int, dict[str, int], T]]) -> Iterator[T]:
        for rows, skipped, result in results:
            self.summary.skip_all(skipped)
            self.summary.rows += rows
            check_row_limit(self.reader.name, self.summary.rows)
            if rows:
                yield result
        if not self.summary.rows and not self._parser.frozen:
            reasons = "".join(f" Skipped, as {why}: {rows:,}." for why, rows in self.summary.skipped.items())
            raise InputError(f"{self.reader.name}: the table has no usable row.{reasons}")


def too_many_classes(source: str, name: str) -> InputError:
    return InputError(
        f'{source}: the label "{name}" has more than two classes.',
        "a label is a number, or one of two values. Look for a misspelt one, or check data.label.",
    )
