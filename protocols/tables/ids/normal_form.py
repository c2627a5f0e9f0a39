"""The one normal form of an id. A change to it needs a new `NORMALISATION_VERSION`."""

import re
import unicodedata
from collections.abc import Sequence

from protocols.tables.parse.cells import WHOLE_FLOAT, CellError, as_text, refuse_sheet_error, trim
from protocols.tables.settings import DataSettings
from runtime.errors import InputError

# What databases and data frames print for "no value". Case counts here: Na and Nan are people's names.
EMPTY_IDS = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan", "NaT", "None", "\\N", "?"}
)
_SCIENTIFIC = re.compile(r"-?[0-9](?:[.,][0-9]+[eE]\+?|[eE]\+)[0-9]+")
_SPREADSHEET_TEXT = re.compile(r'="([^"]*)"')
_WHOLE_WITH_COMMA = re.compile(r"(-?[0-9]+),00?")  # With three zeros, it may be thousands.
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+")
FLOAT_LIMIT = 2**53


def lost_digits() -> CellError:
    return CellError(
        "the id was stored as a floating-point number, so its last digits are gone.",
        "export the table again from its origin, with this column as text.",
    )


def normalise_part(value: object, settings: DataSettings) -> str | None:
    """One column's share of an id; None if it is empty."""
    text = trim(unicodedata.normalize("NFKC", as_text(value)))
    if guarded := _SPREADSHEET_TEXT.fullmatch(text):
        text = guarded[1].strip()
    if text in EMPTY_IDS:
        return None
    refuse_sheet_error(text)
    if _SCIENTIFIC.fullmatch(text):
        raise lost_digits()
    if whole := WHOLE_FLOAT.fullmatch(text) or _WHOLE_WITH_COMMA.fullmatch(text):
        if abs(float(whole[1])) >= FLOAT_LIMIT:
            raise lost_digits()
        return whole[1]
    if settings.id_case == "fold" or (settings.id_case == "email" and _EMAIL.fullmatch(text)):
        return unicodedata.normalize("NFKC", text.casefold())
    return text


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
            encoded.append((normalise_part(part, settings) or "").encode())
        except CellError as error:
            raise error.at("the record", name) from None
    if not all(encoded):
        return None
    # Lengths keep ("ab", "c") apart from ("a", "bc"), whatever characters the parts hold.
    return encoded[0] if len(encoded) == 1 else b"".join(b"%d:%b" % (len(part), part) for part in encoded)
