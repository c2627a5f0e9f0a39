"""Dates as people and spreadsheets write them. As a number, a date is its days since 1970, in UTC."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from protocols.tables.parse.cells import WHOLE_FLOAT, CellError, is_missing_number, trim

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(_MONTHS, 1) for length in (3, 4, 9)}
_ISO = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_TIME = r"(?:[ T,]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_FORMS = [
    re.compile(form + _TIME, re.IGNORECASE | re.ASCII)
    for form in (
        r"(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?",
        r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
        r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
        r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
        rf"(?P<one>\d\d?)[-/](?P<other>\d\d?)[-/]{_YEAR}",
        rf"(?:[a-z]+, )?(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?P<month>[a-z]{{3,9}})\.?,?[- /]?{_YEAR}",
        rf"(?:[a-z]+, )?(?P<month>[a-z]{{3,9}})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? {_YEAR}",
    )
]
_DAY_AND_MONTH = re.compile(r"%([dm]).%[dm]")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_FORMAT_HINT = 'set data.date_format, for example to "%d/%m/%Y" or "%m/%d/%y".'


def days(moment: datetime) -> float:
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) / timedelta(days=1)


def _moment(parts: dict[str, str], month: str, day: str) -> datetime:
    hour = int(parts["hour"] or 0)
    if parts["half"]:
        hour = hour % 12 + (12 if parts["half"].lower() == "pm" else 0)
    number = int(_MONTH_NUMBERS.get(month.lower(), month))
    start = datetime(int(parts["year"]) or 2000, number, int(day), hour, int(parts["minute"] or 0))
    return start + timedelta(seconds=float(parts["second"] or 0))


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
    parts, found = match.groupdict(), {}
    orders = [("day", "other", "one"), ("month", "one", "other")]
    if date_format and (numeric := _DAY_AND_MONTH.match(date_format)) and parts.get("one"):
        del orders[numeric[1] == "d"]  # A cell with a time added may miss the format, but not its order.
    for order, month, day in orders:
        with suppress(ValueError, OverflowError):
            moment = _moment(parts, parts.get(month) or parts["month"], parts.get(day) or parts["day"])
            found[order] = days(moment) if len(parts["year"]) == 4 else math.nan
    return found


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
