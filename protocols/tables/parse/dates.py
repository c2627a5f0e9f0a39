"""Dates as people and spreadsheets write them. As a number, a date is its days since 1970, in UTC."""

import math
import re
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Literal

from protocols.tables.parse.cells import WHOLE_FLOAT, CellError, is_missing_number, trim
from protocols.tables.parse.numerals import hour_of_day

FIRST_DAY, END_DAY = -719_162, 2_932_897
"""The years 1 to 9999, in days since 1970."""
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(_MONTHS, 1) for length in (3, 4, 9)}
_ISO = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_CLOCK = r"(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
_ZONE = r"(?: ?(?:Z|UTC|GMT))?(?: ?(?P<zone>[-+]\d\d):?(?P<zone_minutes>[0-5]\d))?"
_TIME = rf"(?:[ T,:-]+{_CLOCK}{_ZONE})?"
_YEAR, _WHOLE_YEAR, _NAME = r"(?P<year>\d{4}|\d\d)", r"(?P<year>(?:19|20)\d\d)", r"(?P<month>[a-z]{3,9})\.?"
_DAYS = (
    r"(?P<year>\d{4})[-/.年](?P<month>\d\d?|[a-z]{3})[-/.月](?P<day>\d\d?)日?",
    rf"{_WHOLE_YEAR}(?P<month>\d\d)(?P<day>\d\d)",
    r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
    rf"(?P<one>\d\d?)[-/](?P<other>\d\d?)[-/]{_YEAR}",
    rf"(?:[a-z]+,? )?(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- /]?{_NAME},?[- /]?{_YEAR}",
    rf"(?:[a-z]+,? )?{_NAME}[- /] ?(?P<day>\d\d?)(?:st|nd|rd|th)?,?[- /]{_YEAR}",
)
# A month or a quarter stands for its first day.
_PERIODS = (
    rf"{_NAME},?[- /]?{_WHOLE_YEAR}",
    rf"{_NAME}-(?P<year>\d\d)",
    rf"{_WHOLE_YEAR}[-/m年]?(?P<month>\d\d|(?<=[m年])\d|[a-z]{{3}})月?",
    rf"(?P<month>\d\d?)[-/]{_WHOLE_YEAR}",
    rf"{_WHOLE_YEAR}[- ]?q(?P<quarter>[1-4])",
    rf"q(?P<quarter>[1-4])[- /]?{_WHOLE_YEAR}",
)
_AS_UNIX_PRINTS = rf"[a-z]{{3}} {_NAME} +(?P<day>\d\d?) {_CLOCK}{_ZONE} {_WHOLE_YEAR}"
_FORMS = [
    re.compile(form, re.IGNORECASE | re.ASCII)
    for form in (*(day + _TIME for day in _DAYS), *_PERIODS, _AS_UNIX_PRINTS)
]
_DAY_AND_MONTH = re.compile(r"%([dm]).%[dm]")
_FRACTION = re.compile(r"\d[:.]\d\d[:.]\d\d[.,](\d+)(?![\d:.])|T\d{6}[.,](\d+)", re.ASCII)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FORMAT_HINT = 'set data.date_format, for example to "%d/%m/%Y" or "%m/%d/%y".'


def days(moment: datetime) -> float:
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) / timedelta(days=1)


def _moment(parts: defaultdict[str, str], month: str, day: str) -> datetime:
    number = (
        3 * int(parts["quarter"]) - 2 if parts["quarter"] else int(_MONTH_NUMBERS.get(month.lower(), month))
    )
    hour = hour_of_day(int(parts["hour"] or 0), parts["half"])
    start = datetime(int(parts["year"]) or 2000, number, int(day or 1), hour, int(parts["minute"] or 0))
    ahead = timedelta(
        hours=int(parts["zone"] or 0), minutes=int(parts["zone"][:1] + (parts["zone_minutes"] or "0"))
    )
    return start + timedelta(seconds=float(parts["second"] or 0)) - ahead


def readings(text: str, date_format: str | None) -> dict[str, float]:
    """Order of day and month -> the date under that order, NaN if it lacks a century. Empty if no date."""
    text = whole[1] if (whole := WHOLE_FLOAT.fullmatch(text)) else trim(text)
    if date_format:
        with suppress(ValueError, re.error):
            return dict.fromkeys(("day", "month"), days(datetime.strptime(text, date_format)))
    if _ISO.match(text):
        with suppress(ValueError):
            return dict.fromkeys(("day", "month"), days(datetime.fromisoformat(text.removesuffix(" UTC"))))
    match = next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)
    if not match:
        return {}
    parts, found = defaultdict(str, match.groupdict("")), {}
    orders = [("day", "other", "one"), ("month", "one", "other")]
    if date_format and (numeric := _DAY_AND_MONTH.match(date_format)) and parts.get("one"):
        del orders[numeric[1] == "d"]  # A cell with a time added may miss the format, but not its order.
    for order, month, day in orders:
        with suppress(ValueError, OverflowError):
            moment = _moment(parts, parts.get(month) or parts["month"], parts.get(day) or parts["day"])
            found[order] = days(moment) if len(parts["year"]) == 4 else math.nan
    return found


def span(text: str, date_format: str | None) -> Literal["day", "month", "quarter"]:
    """How long a time a date names."""
    text = whole[1] if (whole := WHOLE_FLOAT.fullmatch(text)) else trim(text)
    if date_format:
        with suppress(ValueError, re.error):
            datetime.strptime(text, date_format)
            return "day" if re.search("%[djxcuwaA]", date_format) else "month"
    match = next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)
    if not match or {"day", "one"} & match.groupdict().keys():
        return "day"
    return "quarter" if "quarter" in match.groupdict() else "month"


def fraction(text: str, date_format: str | None) -> str:
    """The digits that follow a time's whole seconds."""
    if date_format:
        with suppress(ValueError, re.error):
            return f"{datetime.strptime(text, date_format).microsecond:06}"
    return found[1] or found[2] if (found := _FRACTION.search(text)) else ""


@lru_cache(maxsize=2**16)  # Each chunk of a table has much the same days.
def parse_date(text: str, order: str | None, date_format: str | None) -> float:
    """The text's days since 1970; NaN if missing. `order` says what comes first: `day` or `month`."""
    if is_missing_number(text):
        return math.nan
    found = readings(text, date_format)
    if order:
        found = {order: found[order]} if order in found else {}
    if not found:
        raise CellError(
            "the cell is not a date like the column's others.",
            "correct or empty the cell, set data.date_format, or make the column a category in data.types.",
        )
    value = next(iter(found.values()))
    if math.isnan(value):
        raise CellError("the date's year has only two digits.", _FORMAT_HINT)
    if len(set(found.values())) > 1:
        raise CellError("the date could have its day or its month first.", _FORMAT_HINT)
    return value
