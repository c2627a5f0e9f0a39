"""Numbers as people and spreadsheets write them."""

import math
import re
import unicodedata

from protocols.tables.parse.cells import CellError, is_missing_number, refuse_sheet_error, trim

LARGEST = 1e100
"""Squares of larger numbers, summed over a table, would come near the limit of a float."""

_CODES = (
    "USD|EUR|GBP|CHF|CNY|RMB|JPY|HKD|TWD|KRW|SGD|MYR|IDR|THB|VND|INR|PKR|AUD|NZD|CAD|MXN|BRL|ARS|CLP|COP"
    "|SEK|NOK|DKK|PLN|CZK|HUF|RON|RUB|UAH|AED|SAR|ILS|EGP|ZAR|NGN|KES"
)
_CURRENCY = (
    rf"(?:[A-Z]{{0,3}}[$¢£¥฿\u20a0-\u20c0]|{_CODES}|Rs\.?|Rp\.?|S?Fr\.|kr\.?|zł|Kč|lei"
    r"|人民币|[美港欧日]?元|円|원)"
)
_MULTIPLES = {None: 1, "千": 1e3, "万": 1e4, "萬": 1e4, "亿": 1e8, "億": 1e8}
_DRESSED = re.compile(
    rf"(?P<before>[-+]? ?{_CURRENCY}? ?[-+]?)(?P<digits>[0-9.,](?:[0-9.,' ]*[0-9.,])?)"
    rf"(?P<exponent>[eE][-+]?[0-9]+)?(?P<after>-?) ?"
    rf"(?:(?P<percent>%)|(?P<multiple>[千万萬亿億])?(?:{_CURRENCY}|Ft|TL)?)"
)
_CLOCK = re.compile(
    r"(?P<minus>-?)(?:(?P<days>\d+) days?,? \+?)?(?P<hours>\d{1,6}):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?",
    re.IGNORECASE | re.ASCII,
)
# Most cells, and none that could hold a group of three.
_PLAIN = re.compile(r"-?[0-9]+(?P<fraction>\.(?:[0-9][0-9]?|[0-9]{4,}))?")
# Groups of three, or India's groups of two before the last.
_GROUPED = r"[1-9][0-9]?[0-9]?(?:[G' ][0-9]{3})+|[1-9][0-9]?(?:[G][0-9]{2})+[G][0-9]{3}"
_DIGITS = {
    mark: re.compile(rf"(?:[0-9]*|{_GROUPED.replace('G', group)})(?:[{mark}][0-9]*)?")
    for mark, group in ((".", ","), (",", "."))
}
_LOOKALIKES = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\u2019": "'"})


def readings(text: str) -> dict[str, float]:
    """Decimal mark -> the number that the text is under that mark. Empty if it is no number under either."""
    if plain := _PLAIN.fullmatch(text):
        return dict.fromkeys("." if plain["fraction"] else ".,", float(text))
    text = trim(text)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_LOOKALIKES)
    if ":" in text:
        return dict.fromkeys(".,", _seconds(clock)) if (clock := _CLOCK.fullmatch(text)) else {}
    bracketed = text.startswith("(") and text.endswith(")")  # An accountant's minus.
    parts = _DRESSED.fullmatch(text[1:-1] if bracketed else text)
    if not parts or not parts["digits"].strip(".,"):
        return {}
    minuses = bracketed + (parts["before"] + parts["after"]).count("-")
    if minuses > 1:
        return {}
    found = {}
    for mark, pattern in _DIGITS.items():
        if pattern.fullmatch(parts["digits"]):
            digits = re.sub(f"[^0-9{mark}]", "", parts["digits"]).replace(",", ".")
            value = float(digits + (parts["exponent"] or "")) * _MULTIPLES[parts["multiple"]]
            found[mark] = (-value if minuses else value) / (100 if parts["percent"] else 1)
    return found


def hour_of_day(hour: int, half: str | None) -> int:
    """`half` is AM or PM."""
    return hour % 12 + 12 * (half.lower() == "pm") if half else hour


def _seconds(clock: re.Match[str]) -> float:
    """Of a duration, or of a time of day since midnight."""
    hours = hour_of_day(int(clock["hours"]), clock["half"])
    seconds = 3600 * hours + 60 * int(clock["minutes"]) + float(clock["seconds"] or 0)
    sign = -1 if clock["minus"] else 1
    # Python writes minus one hour as "-1 day, 23:00:00".
    return sign * 86_400 * float(clock["days"]) + seconds if clock["days"] else sign * seconds


def evident_mark(text: str) -> str | None:
    """The decimal mark, if the text is a number under just one."""
    found = readings(text)
    return next(iter(found)) if len(found) == 1 else None


def parse_number(text: str, mark: str | None, *, trust_point: bool = True) -> float:
    """The text's value; NaN if missing. With no known mark, `trust_point` lets 1.234 be a fraction."""
    if is_missing_number(text):
        return math.nan
    found = readings(text)
    if not found:
        refuse_sheet_error(text)
        raise not_a_number()
    if mark is None:
        if len(set(found.values())) > 1 and not (trust_point and "." in text):
            raise CellError(
                "the number could have a decimal mark or a thousands separator.",
                'set data.decimal to "." or ",".',
            )
        mark = next(iter(found))
    if mark not in found:
        raise CellError(
            f'the number does not fit the decimal mark "{mark}".', "correct the cell, or set data.decimal."
        )
    return found[mark]


def not_a_number() -> CellError:
    return CellError(
        "the cell is not a number, though the column holds numbers.",
        "correct or empty the cell, name it in data.missing, make the column a category in data.types, "
        "or list it in data.drop.",
    )


def too_large() -> CellError:
    return CellError(
        f"the number is infinite or beyond {LARGEST:g}.", "correct or empty the cell, or use data.drop."
    )
