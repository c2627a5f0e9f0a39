"""Error cells of an .xlsx sheet, such as #DIV/0!, which fastexcel gives as empty ones."""

import re
import zipfile
from collections.abc import Iterator
from functools import reduce
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

_ERROR = re.compile(
    rb'<(?:\w+:)?c (?=[^>]*\bt="e")[^>]*?\br="([A-Z]+)([0-9]+)"[^>]*(?<!/)>.*?<(?:\w+:)?v>([^<]*)', re.S
)
_BLOCK_BYTES = 2**22


def error_cells(path: Path, sheet: str) -> dict[int, dict[int, str]]:
    """Column -> row -> the error's text, both counted from 0. Empty for other formats."""
    errors: dict[int, dict[int, str]] = {}
    for rows in _rows(path, sheet):
        for letters, row, text in _ERROR.findall(rows) if b't="e"' in rows else ():
            column = reduce(lambda number, letter: 26 * number + letter - ord("@"), letters, 0)
            errors.setdefault(column - 1, {})[int(row) - 1] = text.decode()
    return errors


def _rows(path: Path, sheet: str) -> Iterator[bytes]:
    """The sheet's XML, in runs of whole rows."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as book:
        if part := _part(book, sheet):
            with book.open(part) as file:
                rest = b""
                while block := file.read(_BLOCK_BYTES):
                    rows, _, rest = (rest + block).rpartition(b"row>")
                    yield rows


def _part(book: zipfile.ZipFile, sheet: str) -> str | None:
    if "xl/workbook.xml" not in book.namelist():
        return None
    sheets, links = (
        ElementTree.fromstring(book.read(f"xl/{name}"))
        for name in ("workbook.xml", "_rels/workbook.xml.rels")
    )
    entry = next(entry for entry in sheets.iterfind(".//{*}sheet") if entry.get("name") == sheet)
    link = next(value for key, value in entry.items() if key.endswith("}id"))
    target = next(entry.attrib["Target"] for entry in links if entry.get("Id") == link)
    return str(PurePosixPath("/xl", target)).lstrip("/")
