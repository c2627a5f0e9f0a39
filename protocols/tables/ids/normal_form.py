"""The one normal form of an id. A change to it needs a new `NORMALISATION_VERSION`."""

import math
import re
import unicodedata
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from protocols.tables.parse import dates
from protocols.tables.parse.cells import WHOLE_FLOAT, CellError, as_text, refuse_sheet_error, trim
from protocols.tables.read.headers import declared_kind, header_key
from protocols.tables.settings import ColumnKind, DataSettings, IdCase
from runtime.errors import InputError

# What databases and data frames print for "no value". Case counts here: Na and Nan are people's names.
EMPTY_IDS = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan", "NaT", "None", "\\N", "?"}
)
_SCIENTIFIC = re.compile(r"-?[0-9](?:[.,][0-9]+[eE]\+?|[eE]\+)[0-9]+")
_SPREADSHEET_TEXT = re.compile(r'="([^"]*)"')
_WHOLE_WITH_COMMA = re.compile(r"(-?[0-9]+),00?")  # With three zeros, it may be thousands.
_MARKED_AS_TEXT = re.compile(r"['`\u2018\u2019](.*?)['\u2019]?")
_MOMENT = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9]{2}:[0-9]{2}.*")
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+")
CASELESS_LENGTH = 16
CASELESS = (
    r"(?:0[xX])?[0-9A-Fa-f]{16,}"  # A hash.
    r"|[0-9A-Fa-f]{2}(?:[-:][0-9A-Fa-f]{2}){5,}"  # A MAC address.
    r"|\{?[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4,12}){4}\}?"  # A UUID.
    r"|[0-9A-Z]{16,}"  # An IBAN, a VIN, a LEI, a check letter. Codes in which case counts mix both cases.
)
"""Beside e-mail addresses, the ids in which letter case means nothing. None is under `CASELESS_LENGTH`."""
_CASELESS = re.compile(CASELESS)
FLOAT_LIMIT = 2**53


class PartRules(NamedTuple):
    """What the settings say of one id column."""

    case: IdCase
    kind: ColumnKind | None
    width: int
    date_format: str | None
    date_order: str | None = None

    @classmethod
    def of(cls, name: str, settings: DataSettings) -> "PartRules":
        key, widths = header_key(name), settings.id_width
        if isinstance(widths, dict):
            widths = next((width for own, width in widths.items() if header_key(own) == key), 0)
        return cls(settings.id_case, declared_kind(name, settings), widths or 0, settings.date_format)


def lost_digits() -> CellError:
    return CellError(
        "the id was stored as a floating-point number, so its last digits are gone.",
        "export the table again from its origin, with this column as text.",
    )


def normalise_part(value: object, rules: PartRules) -> str | None:
    """One column's share of an id; None if it is empty."""
    text = trim(unicodedata.normalize("NFKC", as_text(value)))
    if guarded := _SPREADSHEET_TEXT.fullmatch(text) or _MARKED_AS_TEXT.fullmatch(text):
        text = guarded[1].strip()
    if text in EMPTY_IDS:
        return None
    refuse_sheet_error(text)
    if _SCIENTIFIC.fullmatch(text):
        raise lost_digits()
    if whole := WHOLE_FLOAT.fullmatch(text) or _WHOLE_WITH_COMMA.fullmatch(text):
        text = whole[1]
        if abs(float(text)) >= FLOAT_LIMIT:
            raise lost_digits()
    if rules.kind == "date" or (_MOMENT.fullmatch(text) and dates.readings(text, None)):
        return _date(text, rules)
    if text.isascii() and text.isdigit():
        text = ((text.lstrip("0") or "0") if rules.kind in ("integer", "number") else text).zfill(rules.width)
    if rules.case == "fold" or (
        rules.case == "auto" and (_EMAIL.fullmatch(text) or _CASELESS.fullmatch(text))
    ):
        return unicodedata.normalize("NFKC", text.casefold())
    return text


def _date(text: str, rules: PartRules) -> str | None:
    """As ISO 8601 has it: midnight, in whatever zone, as the day alone, and any other time in UTC."""
    if midnight := re.fullmatch(r"([-0-9]{10})[ T]00:00(?::00(?:\.0*)?)?(?:[-+ Z].*)?", text):
        text = midnight[1]
    if math.isnan(days := dates.parse_date(text, rules.date_order, rules.date_format)):
        return None
    # A float of days is too coarse for the fraction of a second, so that is taken from the text.
    fraction = dates.fraction(text, rules.date_format).rstrip("0")
    try:
        moment = datetime(1970, 1, 1) + timedelta(seconds=round(days * 86_400 - float(f"0.{fraction}")))
    except OverflowError:
        raise CellError("the date is outside the years 1 to 9999.") from None
    return f"{moment}.{fraction:0<6}" if fraction else as_text(moment)


def normalise_id(parts: Sequence[object], settings: DataSettings) -> bytes | None:
    """The bytes that stand for an id, given a value for each id column; None if any part is empty."""
    if isinstance(parts, str | bytes):
        parts = [parts]
    names = settings.id or ["id"]
    if len(parts) != len(names):
        raise InputError(f"the id has {len(parts)} parts, but data.id names {len(names)}.")
    encoded = []
    for name, part in zip(names, parts, strict=True):
        try:
            encoded.append((normalise_part(part, PartRules.of(name, settings)) or "").encode())
        except CellError as error:
            raise error.at("the record", name) from None
    if not all(encoded):
        return None
    # Lengths keep ("ab", "c") apart from ("a", "bc"), whatever characters the parts hold.
    return encoded[0] if len(encoded) == 1 else b"".join(b"%d:%b" % (len(part), part) for part in encoded)


def parts_of(key: bytes, count: int) -> list[str]:
    """The parts that `normalise_id` made it of."""
    if count == 1:
        return [key.decode()]
    parts = []
    while key:
        length, _, key = key.partition(b":")
        parts.append(key[: int(length)].decode())
        key = key[int(length) :]
    return parts
