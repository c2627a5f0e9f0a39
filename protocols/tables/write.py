"""Result files: private, whole or absent, and safe to open in a spreadsheet."""

import io
import re
from collections.abc import Iterator
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl

from protocols.tables.parse.cells import as_text
from protocols.tables.parse.series import distinct, text_of
from runtime.errors import InputError
from runtime.store.files import replacing

_SIGNS = "-=+@\uff0d\uff1d\uff0b\uff20"  # Excel takes the full-width ones too.
_PLAIN_NUMBER = r" *[-+][0-9., ]*(?:[0-9][eE][-+]?[0-9]+)?%?"
_ROWS_AT_ONCE = 2**16
_NOT_WRITTEN = (".xls", ".xlsm", ".xlsb", ".ods", ".gz", ".zip", ".json", ".sav", ".dta", ".sas7bdat", ".xpt")
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS, _SHEET_DIGITS = 2**20, 2**14, 2**15 - 1, 15
_FIRST_SHEET_DAY = "1900-03-01"  # Excel has no earlier year, and a leap day in this one.


def require_other_file(output: Path, *inputs: Path | None) -> None:
    for path in inputs:
        if path and path.exists() and output.exists() and output.samefile(path):
            raise InputError(f"{output} is an input, and would be overwritten.", "name another output file.")


def write_table(frame: pl.DataFrame, path: Path) -> None:
    """In the format that the name ends in: `.parquet` or `.pq`, `.xlsx`, `.tsv`, or else CSV."""
    if path.is_dir() or path.suffix.lower() in _NOT_WRITTEN:
        hint = "name a file that ends in .csv, .tsv, .xlsx or .parquet."
        raise InputError(f"{path} cannot hold a table.", hint)
    with replacing(path) as file:
        # Written here and not by a library, so that a full disk is the operating system's own error.
        file.writelines(_pieces(frame, path))


def _pieces(frame: pl.DataFrame, path: Path) -> Iterator[bytes]:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        buffer = io.BytesIO()
        frame.write_parquet(buffer)
        yield buffer.getvalue()
    elif suffix == ".xlsx":
        yield _workbook(frame, path)
    elif frame.width:
        header, separator = pl.DataFrame([frame.columns], orient="row"), "\t" if suffix == ".tsv" else ","
        for part in (header, *frame.iter_slices(_ROWS_AT_ONCE)):
            safe = pl.DataFrame([_for_csv(column, separator) for column in part])
            yield safe.write_csv(include_header=False, separator=separator).encode()


def _is_plain(column: pl.Series) -> bool:
    return column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Date, pl.Datetime, pl.Time)


def _for_csv(column: pl.Series, separator: str) -> pl.Series:
    return column if _is_plain(column) else _defused(text_of(column), separator).alias(column.name)


def _defused(text: pl.Series, separator: str) -> pl.Series:
    """A leading apostrophe makes a spreadsheet take a cell as text.

    One that splits on another separator ignores the quotes, and starts a cell after that or a line break.
    """
    breaks = ";\t\r\n" + "," * (separator != ",")
    risky = text.str.contains(rf'^[\t\r]|(?:^|[{breaks}])[\s"]*[{_SIGNS}]')
    if risky.any():
        risky &= ~text.str.contains(f"^{_PLAIN_NUMBER}$")
    if not risky.any():
        return text
    # A blank other than a break may lie before the sign. Possessive, so that a long run of them stays linear.
    formula = rf'(?!{_PLAIN_NUMBER}(?:[{breaks}]|\Z))(?=(?:[^\S\t\r\n]|")*+[{_SIGNS}])'
    starts = re.compile(rf"^(?=[\t\r])|(?:^|(?<=[{breaks}])){formula}")
    return text.replace({cell: starts.sub("'", cell) for cell in distinct(text.filter(risky))})


def _workbook(frame: pl.DataFrame, path: Path) -> bytes:
    """Each cell is written with its type, so no text is ever taken for a formula, a link or a number."""
    from xlsxwriter import Workbook

    hint = "name a file that ends in .csv or .parquet."
    if frame.height >= _SHEET_ROWS or frame.width > _SHEET_COLUMNS:
        raise InputError(
            f"{path}: a sheet holds {_SHEET_ROWS - 1:,} rows of {_SHEET_COLUMNS:,} columns.", hint
        )
    buffer = io.BytesIO()
    book = Workbook(buffer, {"in_memory": True, "use_zip64": True})  # Else the cells pass through /tmp.
    sheet = book.add_worksheet()
    forms = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss", int: "0"}
    formats = {kind: book.add_format({"num_format": form}) for kind, form in forms.items()}
    for place, column in enumerate(frame):
        sheet.set_column(place, place, 20 if column.dtype == pl.Datetime else 16)
        cells = (column if _is_plain(column) else text_of(column)).to_list()
        for row, cell in enumerate([column.name, *cells]):
            if _fits_a_sheet(cell):
                sheet.write(row, place, cell, formats.get(type(cell)))
            elif len(text := as_text(cell)) > _CELL_CHARACTERS:
                fault = f'column "{column.name}" has a cell of over {_CELL_CHARACTERS:,} characters'
                raise InputError(f"{path}: {fault}.", hint)
            elif text:
                sheet.write_string(row, place, text)
    sheet.freeze_panes(1, 0)
    book.close()
    return buffer.getvalue()


def _fits_a_sheet(cell: Any) -> bool:
    """Whether a sheet holds it in its own type without loss."""
    if isinstance(cell, float):
        return cell - cell == 0  # It is finite.
    if isinstance(cell, int | Decimal):
        return len(Decimal(cell).as_tuple().digits) <= _SHEET_DIGITS
    if isinstance(cell, date):
        return cell.isoformat() >= _FIRST_SHEET_DAY and not getattr(cell, "tzinfo", None)
    return isinstance(cell, time)
