"""Tables as `predict` needs them: read under an encoding that was fixed at training."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import numpy as np
import polars as pl

from protocols.arrays import Floats
from protocols.tables.encode.encoding import Column, Encoding
from protocols.tables.encode.expanding import Bins, bin_bytes, raw_features
from protocols.tables.ids.keys import Keys
from protocols.tables.ids.normal_form import normalise_id
from protocols.tables.parse import dates, numerals
from protocols.tables.parse.cells import CellError, as_text, category, is_moment
from protocols.tables.parse.learning import map_pieces
from protocols.tables.parse.parsers import KnownCategoryParser, Parser, parse_chunk
from protocols.tables.parse.spelling import Spellings, decimal_marks, missing_codes, settled
from protocols.tables.parse.survey import survey
from protocols.tables.read.chunks import Chunk, Reader, Starmap
from protocols.tables.read.headers import Header
from protocols.tables.read.sources import open_source
from protocols.tables.records import start_summary
from protocols.tables.settings import ColumnKind, DataSettings, Source
from protocols.tables.summary import Stream
from runtime.errors import InputError

_BLOCK_CELLS = 2**22
_MODEL = "the model"
T = TypeVar("T")


@dataclass(frozen=True)
class FeatureBlock:
    ids: pl.Series
    """Null for an empty id. All null if the settings name no id column."""
    typed_ids: pl.DataFrame
    values: Floats
    """(feature columns, rows), as parsed."""
    encoding: Encoding

    @cached_property
    def features(self) -> Floats:
        """(rows, encoding.features), before shift and scale."""
        return raw_features(self.values, self.encoding)

    @cached_property
    def bins(self) -> Bins:
        return bin_bytes(self.values, self.encoding)


def read_features(source: Source, settings: DataSettings, encoding: Encoding) -> Stream[FeatureBlock]:
    """Every row, in order."""
    reader = open_source(source, settings)
    keys = Keys(reader, settings, required=False)
    parsers = _parsers(reader, settings, encoding)
    summary = start_summary(reader, keys)
    summary.columns |= {column.name: column.kind for column in encoding.feature_columns}
    used = {*keys.positions, *(parser.position for parser in parsers)}
    names = enumerate(reader.header.names)
    summary.left_out = {name: "not in the model" for place, name in names if name and place not in used}
    step = _block_rows(encoding)

    def blocks() -> Iterator[FeatureBlock]:
        for chunk in reader.chunks():
            ids = keys.normalised(chunk)
            summary.skip_all(chunk.skipped)
            summary.rows += len(ids)
            summary.empty_ids += ids.null_count() if keys.names else 0
            typed, values = keys.typed(chunk), parse_chunk(parsers, chunk)
            for start in range(0, len(ids), step):
                part = values[:, start : start + step]
                yield FeatureBlock(ids.slice(start, step), typed.slice(start, step), part, encoding)

    return Stream(blocks(), summary)


def _applied(
    function: Callable[[Floats], T], keys: Keys, step: int, parsers: list[Parser], chunk: Chunk
) -> list[tuple[pl.Series, T]]:
    ids, values = keys.normalised(chunk), parse_chunk(parsers, chunk)
    return [
        (ids.slice(start, step), function(values[:, start : start + step]))
        for start in range(0, len(ids), step)
    ]


def map_features(
    function: Callable[[Floats], T],
    reader: Reader,
    settings: DataSettings,
    encoding: Encoding,
    starmap: Starmap,
) -> Iterator[tuple[pl.Series, T]]:
    """The ids of each block of `read_features`, and `function` of its values, computed by `starmap`."""
    work = partial(_applied, function, Keys(reader, settings), _block_rows(encoding))
    return itertools.chain.from_iterable(
        map_pieces(work, _parsers(reader, settings, encoding), reader.pieces(), starmap)
    )


def _block_rows(encoding: Encoding) -> int:
    return _BLOCK_CELLS // max(encoding.features, 1)


def cells_of(record: Mapping[str, object], names: list[str], setting: str) -> list[object]:
    """Its keys may differ from the `names` that `setting` gives as a table's header may."""
    if not hasattr(record, "keys"):
        raise InputError("the record is not usable.", "pass a dict of the id and the model's columns.")
    if all(name in record for name in names):
        return [record[name] for name in names]
    header, given = Header(list(dict(record)), "the record"), list(dict(record).values())
    return [given[header.find(name, setting)] for name in names]


def parse_record(
    record: Mapping[str, object], settings: DataSettings, encoding: Encoding
) -> tuple[bytes | None, Floats]:
    """One row's id, and its values of shape (columns, 1), for `raw_features` and `bin_bytes`."""
    columns, parts = encoding.feature_columns, cells_of(record, settings.id, "data.id")
    cells, values = cells_of(record, [column.name for column in columns], _MODEL), np.empty((len(columns), 1))
    spellings = _spellings(cells, columns, settings)
    for row, (column, cell) in enumerate(zip(columns, cells, strict=True)):
        try:
            values[row, 0] = _parse_marked(cell, column, spellings.get(row), settings)
        except CellError as error:
            raise error.at("the record", column.name) from None
    return normalise_id(parts, settings) if parts else None, values


def _spellings(cells: list[object], columns: list[Column], settings: DataSettings) -> Spellings:
    """The decimal mark or date order of each cell that is text, as `survey` settles them for a table."""
    marks, orders = {}, {}
    for row, (column, cell) in enumerate(zip(columns, cells, strict=True)):
        if isinstance(cell, str) and column.kind == "date":
            found = dates.readings(cell, settings.date_format)
            orders[row] = next(iter(found)) if len(found) == 1 else None
        elif isinstance(cell, str) and column.kind != "category" and ("." in cell or "," in cell):
            marks[row] = settings.decimal or numerals.evident_mark(cell)
    known_marks = {row: columns[row].decimal for row in marks}
    return decimal_marks(marks, known_marks) | settled(
        orders, {row: columns[row].date_order for row in orders}
    )


def _parse_marked(cell: object, column: Column, spelling: str | None, settings: DataSettings) -> float:
    if column.kind == "category":
        return column.code(category(as_text(cell)))
    if not (column.missing or settings.missing):
        return _parse_cell(cell, column, spelling, settings)
    codes = missing_codes(column.name, column.kind, settings, column)
    if spelled := [code.marker for code in codes if isinstance(cell, str) and cell.strip() == code.text]:
        return spelled[0]
    value = _parse_cell(cell, column, spelling, settings)
    return next((code.marker for code in codes if code.value == value), value)


def _parse_cell(cell: object, column: Column, spelling: str | None, settings: DataSettings) -> float:
    if column.kind == "date":
        if is_moment(cell):
            return dates.days(cell)
        return dates.parse_date(as_text(cell), spelling, settings.date_format)
    if isinstance(cell, int | float):
        value = cell
    else:
        value = numerals.parse_number(as_text(cell), spelling if isinstance(cell, str) else ".")
    if abs(value) > numerals.LARGEST:
        raise numerals.too_large()
    return float(value)


def _parsers(reader: Reader, settings: DataSettings, encoding: Encoding) -> list[Parser]:
    columns = {reader.header.find(column.name, _MODEL): column for column in encoding.feature_columns}
    # A column of integers at training may hold fractions now.
    kinds: dict[int, ColumnKind | None] = {
        position: "date" if column.kind == "date" else "number"
        for position, column in columns.items()
        if column.kind != "category"
    }
    surveyed = {parser.position: parser for parser in survey(reader, kinds, settings, columns)}
    return [
        surveyed.get(position) or KnownCategoryParser(position, column.name, column=column)
        for position, column in columns.items()
    ]
