"""The text of one cell: its canonical form, and whether it stands for a missing value."""

import re
import unicodedata
from datetime import datetime, time, timedelta
from typing import TypeGuard

from protocols.tables.read.library_process import duration_text
from runtime.errors import InputError

MISSING_SPELLINGS = frozenset(
    {"", "na", "n/a", "#n/a", "n.a.", "<na>", "nan", "nat", "null", "(null)", "\\n", "?"}
)
# Among numbers and dates these can only mean "no value". Among words they are categories like any other.
MISSING_AMONG_NUMBERS = MISSING_SPELLINGS | {
    "none",
    "nil",
    "missing",
    ".",
    "-",
    "--",
    "\N{EN DASH}",
    "\N{EM DASH}",
}
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
_SHEET_ERRORS = frozenset({"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!"})
WHOLE_FLOAT = re.compile(r"(-?[0-9]+)\.0+")


class CellError(InputError):
    """A cell that cannot be read. Whoever knows its line and column adds them."""

    def at(self, place: str, column: str) -> InputError:
        return InputError(f'{place}, column "{column}": {self.message}', self.hint).about(column)


def trim(text: str) -> str:
    """Without surrounding space, and without the invisible marks that copying and pasting leaves."""
    return text.strip() if text.isascii() else _INVISIBLE.sub("", text).strip()


def refuse_sheet_error(text: str) -> None:
    if text in _SHEET_ERRORS:
        raise CellError(
            "the cell holds a spreadsheet's error, not a value.",
            "correct the formula, empty the cell, or list the column in data.drop.",
        )


def is_missing_number(text: str) -> bool:
    return trim(text).lower() in MISSING_AMONG_NUMBERS


def category(text: str) -> str | None:
    """The name of a cell's category; None for a missing value."""
    text = unicodedata.normalize("NFC", trim(text))
    if text.lower() in MISSING_SPELLINGS:
        return None
    refuse_sheet_error(text)
    whole = WHOLE_FLOAT.fullmatch(text)
    return whole[1] if whole else text


def is_moment(value: object) -> TypeGuard[datetime]:
    """Pandas' missing date is a `datetime` too, but one that differs from itself."""
    return isinstance(value, datetime) and value == value


def as_text(value: object) -> str:
    """A typed value as a CSV file would spell it."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, timedelta):
        return duration_text(value)
    if is_moment(value) and value.time() == time():
        return str(value.date())
    return str(value)
