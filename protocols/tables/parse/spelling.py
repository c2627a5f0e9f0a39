"""How a column is spelled: by the settings, else as its cells show, else as when its encoding was made."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from protocols.tables.encode.encoding import CODE_MARKER, Column
from protocols.tables.parse import dates, numerals
from protocols.tables.parse.cells import trim
from protocols.tables.read.headers import header_key
from protocols.tables.settings import ColumnKind, DataSettings

Spellings = Mapping[int, str | None]
"""Column -> its decimal mark, or its order of day and month; None where that is open."""


class MissingCode(NamedTuple):
    text: str
    value: float | None
    """What the text is as a number or a date, by which other spellings of it match too."""
    marker: float
    """What it is parsed to."""


def named_codes(name: str, settings: DataSettings) -> list[str]:
    """The missing codes that the settings give a column."""
    codes = settings.missing
    if isinstance(codes, dict):
        codes = next((own for column, own in codes.items() if header_key(column) == header_key(name)), [])
    return list(dict.fromkeys(map(trim, codes)))


def missing_codes(
    name: str, kind: ColumnKind, settings: DataSettings, known: Column | None = None
) -> list[MissingCode]:
    """A code that is newer than the `known` column has no bin, and so is a missing value like any other."""
    named = named_codes(name, settings)
    markers = {text: place * CODE_MARKER for place, text in enumerate(known.missing if known else named, 1)}
    markers = {text: math.nan for text in named if text not in markers} | markers
    return [MissingCode(text, _value(text, kind, settings), marker) for text, marker in markers.items()]


def _value(text: str, kind: ColumnKind, settings: DataSettings) -> float | None:
    if kind == "date":
        days = set(dates.readings(text, settings.date_format).values())
        return days.pop() if len(days) == 1 and not any(map(math.isnan, days)) else None
    return None if kind == "category" else numerals.readings(text).get(".")


def settled(shown: Spellings, known: Spellings) -> dict[int, str | None]:
    """A table that departs from the `known` spelling in one column is trusted to keep it in none."""
    if any(own and known.get(column) not in (None, own) for column, own in shown.items()):
        known = {}
    return {column: own or known.get(column) for column, own in shown.items()}


def decimal_marks(shown: Spellings, known: Spellings) -> dict[int, str | None]:
    """A column whose mark is still open has that of the others, if they agree."""
    marks = set(filter(None, shown.values()))
    common = marks.pop() if len(marks) == 1 else None
    return {column: mark or common for column, mark in settled(shown, known).items()}
