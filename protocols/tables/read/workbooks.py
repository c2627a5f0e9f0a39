"""Excel and OpenDocument workbooks. A sheet is read whole: it has at most 2^20 rows."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from protocols.tables.read.chunks import Chunk, Reader
from protocols.tables.read.footers import FOOTER_ROWS, footer_of
from protocols.tables.read.headers import SEARCHED_ROWS, Header, find_header, header_key, id_positions
from protocols.tables.read.isolated import library
from protocols.tables.read.library_process import EXCEL_LIMIT
from protocols.tables.read.limits import most_unpacked, unpacks_too_far
from protocols.tables.settings import DataSettings
from runtime.errors import InputError

_BYTES_PER_CELL = 4


class _Sheet(NamedTuple):
    name: str
    empty_rows: int
    """Above its first cell. The other counts start there."""
    titles: int
    header_rows: int
    """Titles included."""
    names: list[str]
    tail: list[list[str]]


def open_workbook(path: Path, settings: DataSettings) -> Reader:
    def unreadable(reason: str) -> InputError:
        return InputError(
            f"{path.name}: this is not a workbook that can be read: {reason}.",
            "unpack it or remove its password, or save it again as .xlsx or CSV.",
        )

    hint = "delete any cell that lies far from the table, set data.sheet, or save the sheet as CSV."
    opening: list[object] = ["Workbook", bytes(path), most_unpacked(path.stat().st_size) // _BYTES_PER_CELL]
    with library(path, opening, unreadable, unpacks_too_far(path.name, hint)) as call:
        sheet = _choose_sheet(call, path.name, settings)
        ids = id_positions(sheet.names, settings)
        footer = footer_of(path.name, sheet.tail[-FOOTER_ROWS:], len(sheet.names), ids)
        cells = call("columns", sheet.name, sheet.header_rows, footer.total())
    empty = "String", [None] * (len(cells[0][1]) if cells else 0)
    columns = [_series(*(cells.pop(0) if cells else empty)) for _ in sheet.names]
    lines = np.arange(len(columns[0]), dtype=np.int64) + sheet.empty_rows + sheet.header_rows + 1
    chunk = Chunk(columns, lines, f"{path.name}, row", footer).without_blank_rows()
    titles = sheet.empty_rows + sheet.titles
    header = Header(sheet.names, f"{path.name}, row {titles + 1}")
    return Reader(path.name, "row", header, lambda: iter([chunk]), titles, float_limit=EXCEL_LIMIT)


def _series(kind: str, cells: list[Any]) -> pl.Series:
    if kind == "Boolean":
        return pl.Series(cells, dtype=pl.Boolean)
    if kind == "Float64":
        numbers = pl.Series(cells, dtype=pl.Float64)  # A sheet stores integers as floats.
        whole = ((numbers == numbers.round()) & (numbers.abs() < EXCEL_LIMIT)).all()
        return numbers.cast(pl.Int64) if whole else numbers
    text = pl.Series(cells, dtype=pl.String).replace("", None)
    if kind == "Datetime":
        moments = text.str.replace(r"^(.{10})$", "${1}T00:00:00")
        return moments.str.to_datetime("%FT%T%.f", time_unit="us").cast(pl.Datetime("ms"))
    if kind == "Time":
        return text.str.to_time("%T%.f")
    return text.str.to_date("%F") if kind == "Date" else text


def _choose_sheet(call: Callable[..., Any], name: str, settings: DataSettings) -> _Sheet:
    """The one with the id columns, or else the only one that holds anything."""
    sheets = call("sheets")
    hint = f"set data.sheet to one of: {', '.join(sheets)}."
    if settings.sheet is not None:
        sheets = [sheet for sheet in sheets if header_key(sheet) == header_key(settings.sheet)]
        if not sheets:
            raise InputError(f'{name}: there is no sheet "{settings.sheet}".', hint)
    named, others = list[_Sheet](), list[_Sheet]()
    for sheet in sheets:
        empty_rows, head, tail = call("ends", sheet, SEARCHED_ROWS)
        if head:
            found = find_header(head, settings)
            names = found.names + [""] * (len(head[0]) - len(found.names))
            tail = tail[found.rows :] if len(head) < SEARCHED_ROWS else tail
            own = _Sheet(sheet, empty_rows, found.titles, found.rows, names, tail)
            (named if found.named else others).append(own)
    if len(named or others) > 1:
        raise InputError(f"{name}: several sheets could hold the table.", hint)
    if not named + others:
        raise InputError(f"{name}: the sheet is empty.")
    return (named or others)[0]
