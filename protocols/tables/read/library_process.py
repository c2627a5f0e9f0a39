"""The program that `isolated.library` starts: it opens one file through calamine or ReadStat.

It imports nothing of the product, so that it starts at once. Calls and replies are msgpack.
"""

import contextlib
import resource
import sys
from datetime import date, datetime, time, timedelta
from operator import methodcaller
from typing import Any

import msgpack

EXCEL_LIMIT = 1e15
"""Excel keeps 15 digits, and turns the others into zeros."""
TOO_LARGE = 3
"""The exit status for a file that is past a limit."""
_TYPES: dict[str, set[type]] = {
    "String": {str},
    "Boolean": {bool},
    "Float64": {int, float},
    "Date": {date},
    "Datetime": {date, datetime},
    "Time": {time},
}


def duration_text(span: timedelta) -> str:
    """Such as 26:00:00 or -00:00:01.5. It lies here since this program cannot import it."""
    minutes, rest = divmod(abs(span), timedelta(minutes=1))
    seconds = f"{rest.total_seconds():09.6f}".rstrip("0").removesuffix(".")
    return f"{'-' * (span.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds}"


def _spelled(cell: Any) -> str:
    """As the sheet would show it, but a number with all its digits."""
    match cell:
        case None:
            return ""
        case bool():
            return str(cell).upper()
        case float() if abs(cell) >= EXCEL_LIMIT:
            return f"{cell:.14e}"  # So that an id shows that it has lost digits.
        case float():
            return repr(cell).removesuffix(".0")
        case timedelta():
            return duration_text(timedelta(seconds=round(cell.total_seconds())))
    return str(getattr(cell, "value", cell))  # An error's value is its text, such as #DIV/0!.


def _column(cells: tuple[Any, ...]) -> tuple[str, Any]:
    """The name of its type, and its cells. Those of several types are text."""
    types = set(map(type, cells)) - {type(None)}
    name = next((name for name, allowed in _TYPES.items() if types <= allowed), None)
    if name in ("String", "Boolean", "Float64"):
        return name, cells
    spell = _spelled if name is None else methodcaller("isoformat")
    return name or "String", [None if cell is None else spell(cell) for cell in cells]


class Workbook:
    def __init__(self, path: str, most_cells: int) -> None:
        from python_calamine import CalamineWorkbook

        # Given a path, calamine would go by its suffix, which is often wrong.
        with open(path, "rb") as file:  # noqa: PTH123
            self._book = CalamineWorkbook.from_filelike(file)
        self._most_cells = most_cells
        self._sheet, self._rows, self._first_row = "", list[Any](), 0

    def sheets(self) -> list[str]:
        return [sheet.name for sheet in self._book.sheets_metadata if "WorkSheet" in str(sheet.typ)]

    def _load(self, name: str) -> list[Any]:
        if name != self._sheet:
            sheet = self._book.get_sheet_by_name(name, load_merged_cells=False)
            if sheet.height * sheet.width > self._most_cells:
                raise MemoryError
            self._sheet, self._first_row = name, (sheet.start or (0, 0))[0]
            self._rows = sheet.to_python(preserve_errors=True, empty_as_none=True)
        return self._rows

    def ends(self, sheet: str, count: int) -> tuple[int, list[list[str]], list[list[str]]]:
        """How many empty rows the sheet starts with. Then so many of its first and last rows, as text."""
        rows = self._load(sheet)
        head, tail = ([list(map(_spelled, row)) for row in end] for end in (rows[:count], rows[-count:]))
        return self._first_row, head, tail

    def columns(self, sheet: str, first: int, last: int) -> list[tuple[str, Any]]:
        """Without so many of the first and last rows."""
        rows = self._load(sheet)
        return list(map(_column, zip(*rows[first : len(rows) - last], strict=True)))


class Dataset:
    def __init__(self, path: str, function: str, encoding: str | None) -> None:
        import pyreadstat

        self._read, self._path = getattr(pyreadstat, function), path
        self._options = {"output_format": "dict", "disable_datetime_conversion": True, "encoding": encoding}
        if function != "read_xport":
            self._options["user_missing"] = True

    def describe(self) -> tuple[int | None, list[dict[str, Any]]]:
        """The number of rows, if the file says it, and the fields of each column's `Variable`."""
        _, facts = self._read(self._path, metadataonly=True, **self._options)
        return facts.number_rows, [
            {
                "name": name,
                "storage": facts.readstat_variable_types[name],
                "display": facts.original_variable_types[name] or "",
                "labels": facts.variable_value_labels.get(name, {}),
                "missing": [(own["lo"], own["hi"]) for own in facts.missing_ranges.get(name, [])],
            }
            for name in facts.column_names
        ]

    def columns(self, start: int, rows: int, names: list[str] | None = None) -> list[list[Any]]:
        cells, _ = self._read(self._path, row_offset=start, row_limit=rows, usecols=names, **self._options)
        return list(cells.values())


def _limit(kind: int, most: int) -> None:
    with contextlib.suppress(ValueError, OSError):  # A lower limit holds already, or the system has none.
        resource.setrlimit(kind, (most, most))


def _serve(most_bytes: int, most_seconds: int) -> None:
    _limit(resource.RLIMIT_CORE, 0)
    _limit(resource.RLIMIT_AS, most_bytes)
    _limit(resource.RLIMIT_CPU, most_seconds)
    opened = None
    with open(0, "rb", buffering=0) as calls, open(1, "wb") as replies:
        for name, *arguments in msgpack.Unpacker(calls):
            try:
                if opened is None:
                    opened, result = {"Workbook": Workbook, "Dataset": Dataset}[name](*arguments), None
                else:
                    result = getattr(opened, name)(*arguments)
                replies.write(msgpack.packb([None, result]))
            except MemoryError:
                sys.exit(TOO_LARGE)
            except Exception as error:
                replies.write(msgpack.packb([str(error) or type(error).__name__, None]))
            replies.flush()


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))
