"""A table's usable rows, parsed: what `join` and `aggregate` both start from."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.tables.encode.encoding import Encoding
from protocols.tables.encode.expanding import Floats, is_missing
from protocols.tables.encode.frozen import Frozen
from protocols.tables.ids.keys import Keys
from protocols.tables.parse.parsers import CategoryParser, DateParser, Parser, parse_chunk
from protocols.tables.parse.spelling import missing_codes
from protocols.tables.parse.survey import survey
from protocols.tables.read.sources import check_row_limit, open_source
from protocols.tables.settings import DataSettings, Source
from protocols.tables.summary import BLANK, EMPTY_ID, NO_LABEL, Summary
from runtime.errors import InputError

FREE_TEXT = "free text: too many distinct values"


class Loading:
    """The label's parser, if there is one, comes last. Under an `encoding`, values are in its codes."""

    def __init__(
        self, source: Source, settings: DataSettings, *, with_ids: bool, encoding: Encoding | None = None
    ) -> None:
        self.reader = open_source(source, settings)
        header = self.reader.header
        self.keys = Keys(self.reader, settings) if with_ids else None
        ids = [header.find(name, "data.id") for name in settings.id]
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
        declared = {header.find(name, "data.types"): kind for name, kind in settings.types.items()}
        for name in settings.missing if isinstance(settings.missing, dict) else ():
            header.find(name, "data.missing")
        self._frozen = encoding and Frozen(self.reader, features + labels, settings, encoding)
        kinds = {place: declared.get(place) for place in features + labels}
        self.parsers = self._frozen.parsers if self._frozen else survey(self.reader, kinds, settings)
        self.label: Parser | None = self.parsers[-1] if labels else None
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

    def rows(self) -> Iterator[tuple[pl.Series, NDArray[np.int64], Floats]]:
        """Ids (none without `with_ids`), line numbers and values, less rows that lack an id or the label."""
        for chunk in self.reader.chunks():
            self.summary.skip(BLANK, chunk.blank_rows)
            ids = self.keys.normalised(chunk) if self.keys else pl.Series("id", [], pl.Binary)
            if ids.null_count():
                self.summary.skip(EMPTY_ID, ids.null_count())
                chunk, ids = chunk.filter(ids.is_not_null().to_numpy()), ids.drop_nulls()
            lines = chunk.lines
            values = self._frozen.parse(chunk) if self._frozen else parse_chunk(self.parsers, chunk)
            if isinstance(self.label, CategoryParser) and self.label.free_text:
                raise too_many_classes(self.reader.name, self.label.name)
            if self.label and not (keep := ~is_missing(values[-1])).all():
                self.summary.skip(NO_LABEL, int((~keep).sum()))
                ids, lines, values = ids.filter(keep) if self.keys else ids, lines[keep], values[:, keep]
            self.summary.rows += len(lines)
            check_row_limit(self.reader.name, self.summary.rows)
            if len(lines):
                yield ids, lines, values
        if not self.summary.rows and not self._frozen:
            reasons = "".join(f" Skipped, as {why}: {rows:,}." for why, rows in self.summary.skipped.items())
            raise InputError(f"{self.reader.name}: the table has no usable row.{reasons}")


def too_many_classes(source: str, name: str) -> InputError:
    return InputError(
        f'{source}: the label "{name}" has more than two classes.',
        "a label is a number, or one of two values. Look for a misspelt one, or check data.label.",
    )
