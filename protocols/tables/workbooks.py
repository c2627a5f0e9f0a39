"""Excel and OpenDocument workbooks. A sheet is read whole: it has at most 2^20 rows."""

from pathlib import Path

import fastexcel
import numpy as np
import polars as pl

from protocols.tables.chunks import Chunk, Reader
from protocols.tables.headers import SEARCHED_ROWS, Header, find_header, header_key
from protocols.tables.settings import DataSettings
from runtime.errors import InputError

_EXCEL_LIMIT = 1e15  # Excel keeps 15 digits, and turns the others into zeros.


def open_workbook(path: Path, settings: DataSettings) -> Reader:
    try:
        book = fastexcel.read_excel(path)
        sheet, position, names = _choose_sheet(book, path.name, settings)
        frame = _load(book, sheet, position + 1, None)
    except fastexcel.FastExcelError:
        raise InputError(
            f"{path.name}: this is not a workbook that can be read.",
            "unpack it or remove its password, or save it again as .xlsx or CSV.",
        ) from None
    lines = np.arange(frame.height, dtype=np.int64) + position + 2
    chunk = Chunk(frame.get_columns(), lines, f"{path.name}, row").without_blank_rows()
    header = Header(names, f"{path.name}, row {position + 1}")
    return Reader(path.name, "row", header, lambda: iter([chunk]), position, float_limit=_EXCEL_LIMIT)


def _load(book: fastexcel.ExcelReader, sheet: str, skip: int, rows: int | None) -> pl.DataFrame:
    """The head of a sheet as text, or all of it in the types that its columns have throughout."""
    return book.load_sheet(
        sheet,
        header_row=None,
        skip_rows=skip,
        n_rows=rows,
        schema_sample_rows=None,
        dtypes="string" if rows else None,
    ).to_polars()


def _choose_sheet(
    book: fastexcel.ExcelReader, name: str, settings: DataSettings
) -> tuple[str, int, list[str]]:
    """The sheet that holds the table, the position of its header, and the header."""
    sheets = book.sheet_names
    if settings.sheet is not None:
        sheets = [sheet for sheet in sheets if header_key(sheet) == header_key(settings.sheet)]
    hint = f"set data.sheet to one of: {', '.join(book.sheet_names)}."
    if not sheets:
        raise InputError(f'{name}: there is no sheet "{settings.sheet}".', hint)
    named: list[tuple[str, int, list[str]]] = []
    others: list[tuple[str, int, list[str]]] = []
    for sheet in sheets:
        rows = [[cell or "" for cell in row] for row in _load(book, sheet, 0, SEARCHED_ROWS).rows()]
        if rows:
            position, has_names = find_header(rows, settings)
            (named if has_names else others).append((sheet, position, rows[position]))
    if len(named or others) > 1:
        raise InputError(f"{name}: several sheets could hold the table.", hint)
    if not named + others:
        raise InputError(f"{name}: the sheet is empty.")
    return (named or others)[0]
