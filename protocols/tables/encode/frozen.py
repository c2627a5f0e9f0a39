"""Reads a table under a frozen encoding, and refuses whatever would not open as it was read."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from protocols.arrays import Floats
from protocols.tables.encode.encoding import (
    LARGEST_INTEGER,
    MAX_SCALED,
    WIDEST_RANGE,
    Column,
    EncodedColumn,
    Encoding,
    MisfitError,
)
from protocols.tables.encode.expanding import is_missing
from protocols.tables.parse.cells import CellError, category, is_missing_number
from protocols.tables.parse.parsers import TRUTHS, Parser
from protocols.tables.parse.series import distinct, text_of
from protocols.tables.parse.spelling import missing_codes, named_codes
from protocols.tables.parse.survey import survey
from protocols.tables.read.chunks import Chunk, Reader
from protocols.tables.read.headers import header_key
from protocols.tables.settings import ColumnKind, DataSettings
from protocols.tables.summary import EMPTY
from runtime.errors import InputError

_HINT = "the table needs a new encoding."


@dataclass(kw_only=True)
class _Levels(Parser):
    codes: Mapping[str | None, float]
    key: Callable[[str | None], str | None]

    def parse(self, chunk: Chunk) -> Floats:
        def known(cell: str) -> float:
            if (code := self.codes.get(self.key(category(cell)))) is None:
                raise CellError("the category is new.")
            return float(code)

        return self._map(text_of(self._cells(chunk)).fill_null(""), known, chunk)


class Frozen:
    def __init__(self, reader: Reader, picked: list[int], settings: DataSettings, encoding: Encoding) -> None:
        """`picked` has the positions of the features and the label."""
        self._encoding, self._settings, self._names = encoding, settings, reader.header.names
        places = {self._names[position]: position for position in picked}
        if len(keyed := {header_key(name): place for name, place in places.items()}) < len(places):
            keyed = {}
        stored = [*(column.name for column in encoding.columns), *encoding.left_out]
        found = {name: places.get(name, keyed.get(header_key(name), -1)) for name in stored}
        for name in (name for name in stored if found[name] < 0):
            raise MisfitError(f'{reader.name}: column "{name}" is gone.', _HINT)
        for position in sorted(set(picked) - set(found.values())):
            raise MisfitError(f'{reader.name}: column "{self._names[position]}" is new.', _HINT)
        self._empty = [found[name] for name, reason in encoding.left_out.items() if reason == EMPTY]
        columns = {found[column.name]: column for column in encoding.columns}
        kinds: dict[int, ColumnKind | None] = {
            position: column.kind for position, column in columns.items() if column.kind != "category"
        }
        surveyed = {parser.position: parser for parser in survey(reader, kinds, settings, columns)}
        self.parsers = [
            surveyed.get(place) or self._levels(place, column) for place, column in columns.items()
        ]
        self._words = {word.name: word for word in encoding.words}

    def _levels(self, position: int, column: Column) -> Parser:
        label = self._encoding.label
        if label and column.name == label.name:
            classes = {
                None: math.nan,
                (label.negative or "").casefold(): 0,
                (label.positive or "").casefold(): 1,
            }
            missing = missing_codes(column.name, "category", self._settings, column)
            return _Levels(position, column.name, missing=missing, codes=classes, key=_class_key)
        codes = {_level_key(name): code for code, name in enumerate(column.categories)}
        return _Levels(position, column.name, codes=codes, key=_level_key)

    def parse(self, parsers: list[Parser], chunk: Chunk) -> Floats:
        """A row for each of the encoding's columns, in its codes. `parsers` are its own, or copies."""
        values = np.empty((len(parsers), len(chunk.lines)))
        try:
            for position in self._empty:
                self._require_empty(position, chunk)
            for row, parser, column in zip(values, parsers, self._encoding.columns, strict=True):
                row[:] = parser.marked(chunk)
                if column.kind != "category":
                    row[:] = self._fitted(row, column, self._words[column.name], parser, chunk)
        except InputError as error:
            raise MisfitError(error.message, _HINT) from None
        return values

    def _require_empty(self, position: int, chunk: Chunk) -> None:
        name, text = self._names[position], text_of(chunk.columns[position])
        for cell in distinct(text):
            if not is_missing_number(cell) and category(cell) not in named_codes(name, self._settings):
                raise CellError("the column was empty.").at(chunk.place(text.index_of(cell) or 0), name)

    def _fitted(
        self, values: Floats, column: Column, word: EncodedColumn, parser: Parser, chunk: Chunk
    ) -> Floats:
        present, label = ~is_missing(values), self._encoding.label
        classes = label if label and label.kind == "binary" and word.kind == "label" else None
        if levels := (float(classes.negative or 0), float(classes.positive or 0)) if classes else word.levels:
            third = present & (values != levels[0]) & (values != levels[1])
            parser.refuse(third, CellError("the column had only two values."), chunk)
            return np.where(present, values == levels[1], values) if classes else values
        distances = np.abs(values - word.shift)
        beyond = distances > MAX_SCALED * word.scale
        if column.kind == "integer":
            beyond |= (distances >= WIDEST_RANGE) | (np.abs(values) >= LARGEST_INTEGER)
        parser.refuse(present & beyond, CellError("the value is beyond the range of its cell."), chunk)
        return values


def _class_key(name: str | None) -> str | None:
    return name and name.casefold()


def _level_key(name: str | None) -> str | None:
    """Letter case counts, as it does when an encoding is made."""
    return name.casefold() if name and name.casefold() in TRUTHS else name
