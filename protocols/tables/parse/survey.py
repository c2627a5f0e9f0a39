"""Decides what each column holds and how it is spelled, reading no further than that takes."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping

import polars as pl

from protocols.tables.encode.encoding import Column
from protocols.tables.parse import dates, numerals
from protocols.tables.parse.cells import is_missing_number
from protocols.tables.parse.parsers import CategoryParser, DateParser, NumberParser, Parser, outnumber
from protocols.tables.parse.series import distinct, text_of, without
from protocols.tables.parse.spelling import decimal_marks, missing_codes, named_codes, settled
from protocols.tables.read.chunks import Reader
from protocols.tables.settings import ColumnKind, DataSettings

_EXPONENT = re.compile("[0-9][eE]")
_NO_THOUSANDS = r"[.,](?:[0-9]{1,2}(?:[^0-9]|$)|[0-9]{4})"
_SAMPLE = 2000
_MARK_SAMPLE = 200


def survey(
    reader: Reader,
    kinds: Mapping[int, ColumnKind | None],
    settings: DataSettings,
    known: Mapping[int, Column] | None = None,
) -> list[Parser]:
    """A parser for each column position in `kinds`, which holds what is declared about it.

    `known` has the columns of an earlier encoding, whose spelling holds unless this table shows another.
    """
    names, known = reader.header.names, known or {}
    found = dict(kinds)
    orders: dict[int, str | None] = {}
    marks: dict[int, str | None] = {}
    inexact, open_columns = set(), list(kinds)
    for chunk in itertools.chain(reader.examples, reader.chunks()) if kinds else ():
        for position in open_columns:
            codes = named_codes(names[position], settings) + (known[position].missing if known else [])
            column = without(chunk.columns[position], codes)
            found[position] = found[position] or _kind(column, settings)
            if found[position] in ("number", "integer"):
                marks[position] = settings.decimal or _mark(column, thorough=bool(known))
                if _holds_floats(column):
                    inexact.add(position)
            elif found[position] == "date":
                _settle_order(column, position, orders, settings)
        open_columns = [
            position
            for position in open_columns
            if found[position] is None or (position in orders and orders[position] is None)
        ]
        if not open_columns:
            break

    trust_point = reader.trust_point and "," not in marks.values()
    marks = decimal_marks(marks, {position: column.decimal for position, column in known.items()})
    orders = dict.fromkeys(found) | orders
    orders = settled(orders, {position: column.date_order for position, column in known.items()})
    parsers: list[Parser] = []
    for position, kind in found.items():
        basics = position, names[position], kinds[position]
        if kind is None or kind == "category":
            parsers.append(CategoryParser(*basics))
            continue
        missing = missing_codes(names[position], kind, settings, known.get(position))
        if kind == "date":
            parsers.append(DateParser(*basics, orders[position], settings.date_format, missing=missing))
        else:
            mark = marks.get(position)
            parsers.append(NumberParser(*basics, mark, trust_point, position in inexact, missing=missing))
    return parsers


def _kind(column: pl.Series, settings: DataSettings) -> ColumnKind | None:
    """None while the column has shown no value."""
    if column.null_count() == len(column):
        return None
    if column.dtype.is_numeric():
        return "number"
    if column.dtype in (pl.Date, pl.Datetime):
        return "date"
    text = text_of(column).drop_nulls()
    sample = text.gather_every(len(text) // _SAMPLE) if len(text) >= 2 * _SAMPLE else text
    plain = sample.cast(pl.Float64, strict=False)
    if not plain.null_count() and plain.is_not_nan().any():
        return "number"
    return _kind_of_cells(sample.to_list(), settings) or _kind_of_cells(distinct(text), settings)


def _kind_of_cells(cells: Iterable[str], settings: DataSettings) -> ColumnKind | None:
    rows: Counter[str] = Counter()
    values: Counter[str] = Counter()
    for cell, times in Counter(cells).items():
        if is_missing_number(cell):
            continue
        if numerals.readings(cell):
            kind = "number"
        else:
            kind = "date" if dates.readings(cell, settings.date_format) else "text"
        rows[kind] += times
        values[kind] += 1
    if not rows:
        return None
    if 2 * rows["date"] >= rows.total() or outnumber(values["date"], values.total() - values["date"]):
        return "date"
    if outnumber(values["number"], values.total() - values["number"]):
        return "number"
    # Words among numbers are strays, to be reported, unless they are as regular as the "3+" of 0, 1, 2, 3+.
    others = rows.total() - rows["number"]
    regular = others >= max(10, rows.total() / 20)
    return "number" if rows["number"] >= others and not regular else "category"


def _first_cells(column: pl.Series, count: int) -> list[str]:
    return column.drop_nulls().head(count).to_list() if column.dtype == pl.String else []


def _mark(column: pl.Series, *, thorough: bool = False) -> str | None:
    """If `thorough`, also from beyond the first cells."""
    cells = (cell for cell in _first_cells(column, _MARK_SAMPLE) if "." in cell or "," in cell)
    mark = next(filter(None, map(numerals.evident_mark, cells)), None)
    if mark is None and thorough and column.dtype == pl.String:
        return _mark(column.filter(column.str.contains(_NO_THOUSANDS)))
    return mark


def _holds_floats(column: pl.Series) -> bool:
    return column.dtype.is_float() or any(map(_EXPONENT.search, _first_cells(column, 8)))


def _settle_order(
    column: pl.Series, position: int, orders: dict[int, str | None], settings: DataSettings
) -> None:
    """Notes whether day or month comes first, or None if some date needs that and none has shown it."""
    if column.dtype != pl.String:
        return
    for cell in distinct(column.filter(column.str.contains(r"^\s*\d\d?[-/]\d\d?[-/]"))):
        found = dates.readings(cell, settings.date_format)
        if len(found) == 1:
            orders[position] = next(iter(found))
            return
        if len(set(found.values())) > 1:
            orders[position] = None
