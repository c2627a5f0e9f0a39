"""Excel and OpenDocument workbooks. A sheet is read whole: it has at most 2^20 rows."""

import logging
import re
import zipfile
from functools import reduce
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

import fastexcel
import numpy as np
import polars as pl

from protocols.tables.read.chunks import Chunk, Reader
from protocols.tables.read.headers import SEARCHED_ROWS, Header, find_header, header_key
from protocols.tables.settings import DataSettings
from runtime.errors import InputError

_EXCEL_LIMIT = 1e15  # Excel keeps 15 digits, and turns the others into zeros.
_ERROR = re.compile(
    rb'<(?:\w+:)?c (?=[^>]*\bt="e")[^>]*?\br="([A-Z]+)([0-9]+)"[^>]*(?<!/)>.*?<(?:\w+:)?v>([^<]*)', re.S
)
_BLOCK_BYTES = 2**22


def open_workbook(path: Path, settings: DataSettings) -> Reader:
    logging.getLogger("fastexcel").setLevel(logging.ERROR)  # It warns of each empty column.
    try:
        book = fastexcel.read_excel(path)
        sheet, position, names = _choose_sheet(book, path.name, settings)
        columns = _typed_columns(book, sheet, position + 1, _error_cells(path, sheet))
    except fastexcel.CalamineCellError:
        raise InputError(
            f"{path.name}: a cell holds an error, such as #NAME?.", "correct it, or save the sheet as .xlsx."
        ) from None
    except (fastexcel.FastExcelError, zipfile.BadZipFile):
        raise InputError(
            f"{path.name}: this is not a workbook that can be read.",
            "unpack it or remove its password, or save it again as .xlsx or CSV.",
        ) from None
    lines = np.arange(len(columns[0]), dtype=np.int64) + position + 2
    chunk = Chunk(columns, lines, f"{path.name}, row").without_blank_rows()
    header = Header(names, f"{path.name}, row {position + 1}")
    return Reader(path.name, "row", header, lambda: iter([chunk]), position, float_limit=_EXCEL_LIMIT)


def _load(
    book: fastexcel.ExcelReader,
    sheet: str,
    skip: int,
    dtypes: fastexcel.DType | fastexcel.DTypeMap | None,
    rows: int | None = None,
) -> fastexcel.ExcelSheet:
    """A column that `dtypes` leaves open has the type that fits all its cells."""
    return book.load_sheet(
        sheet, header_row=None, skip_rows=skip, n_rows=rows, schema_sample_rows=None, dtypes=dtypes
    )


def _typed_columns(
    book: fastexcel.ExcelReader, sheet: str, skip: int, errors: dict[int, dict[int, str]]
) -> list[pl.Series]:
    """A column with `errors` is text, and has them spelled out, as it would in a CSV file."""
    known = _load(book, sheet, skip, "string").selected_columns if errors else []
    faulty = [column for column in known if max(errors.get(column.absolute_index, [-1])) >= skip]
    as_text: fastexcel.DTypeMap = {column.name: "string" for column in faulty}
    columns = _load(book, sheet, skip, as_text or None).to_polars().get_columns()
    mixed = [
        position
        for position, column in enumerate(columns)
        if column.dtype == pl.String and column.cast(pl.Float64, strict=False).is_not_null().any()
    ]
    if mixed:
        # Among text, numbers come rounded, and a long id no longer shows that it was a float.
        # Only cells that are not text have a truth value, which tells them apart.
        numbers = _load(book, sheet, skip, "float").to_polars()
        truths = _load(book, sheet, skip, "boolean").to_polars()
        for position in mixed:
            text, number = columns[position], numbers.to_series(position)
            exact = number.cast(pl.String)
            exact = exact.str.strip_suffix(".0").zip_with(number.abs() < _EXCEL_LIMIT, exact)
            is_number = truths.to_series(position).is_not_null() & ~text.is_in(["true", "false"])
            columns[position] = exact.zip_with(is_number.fill_null(False), text)
    for column in faulty:
        cells = {row - skip: text for row, text in errors[column.absolute_index].items() if row >= skip}
        columns[column.index].scatter(list(cells), list(cells.values()))
    return [column.cast(pl.Int64) if _is_whole(column) else column for column in columns]


def _is_whole(column: pl.Series) -> bool:
    """A sheet stores integers as floats."""
    return column.dtype == pl.Float64 and ((column == column.round()) & (column.abs() < _EXCEL_LIMIT)).all()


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
        head = _load(book, sheet, 0, "string", SEARCHED_ROWS).to_polars()
        rows = [[cell or "" for cell in row] for row in head.rows()]
        if rows:
            position, has_names = find_header(rows, settings)
            (named if has_names else others).append((sheet, position, rows[position]))
    if len(named or others) > 1:
        raise InputError(f"{name}: several sheets could hold the table.", hint)
    if not named + others:
        raise InputError(f"{name}: the sheet is empty.")
    return (named or others)[0]


def _error_cells(path: Path, sheet: str) -> dict[int, dict[int, str]]:
    """Column -> row -> an error such as #DIV/0!, which fastexcel gives as an empty cell. For .xlsx only."""
    errors: dict[int, dict[int, str]] = {}
    if not zipfile.is_zipfile(path):
        return errors
    with zipfile.ZipFile(path) as book:
        if "xl/workbook.xml" not in book.namelist():
            return errors
        with book.open(_sheet_part(book, sheet)) as file:
            rest = b""
            while block := file.read(_BLOCK_BYTES):
                rows, _, rest = (rest + block).rpartition(b"row>")
                for letters, row, text in _ERROR.findall(rows) if b't="e"' in rows else ():
                    column = reduce(lambda number, letter: 26 * number + letter - ord("@"), letters, 0)
                    errors.setdefault(column - 1, {})[int(row) - 1] = text.decode()
    return errors


def _sheet_part(book: zipfile.ZipFile, sheet: str) -> str:
    """The name of the sheet's XML in the archive."""
    sheets = ElementTree.fromstring(book.read("xl/workbook.xml"))
    links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    entry = next(entry for entry in sheets.iterfind(".//{*}sheet") if entry.get("name") == sheet)
    link = next(value for key, value in entry.items() if key.endswith("}id"))
    target = next(entry.attrib["Target"] for entry in links if entry.get("Id") == link)
    return str(PurePosixPath("/xl", target)).lstrip("/")
