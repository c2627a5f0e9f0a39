"""How much a table may hold, and how much a packed file may unpack to."""

from protocols.tables.encode.encoding import MAX_ROWS
from runtime.errors import InputError

_FREE_BYTES, _MOST_RATIO = 2**24, 200
"""Real tables unpack to 3 to 20 times their size, and sparse ones to 100. One repeated row gives 1,000."""


def check_row_limit(name: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{name}: the table has more than the limit of {MAX_ROWS:,} rows.")


def most_unpacked(packed_bytes: int) -> int:
    return _FREE_BYTES + _MOST_RATIO * packed_bytes


def unpacks_too_far(
    name: str, hint: str = "if it really holds that much, save it as plain CSV."
) -> InputError:
    return InputError(
        f"{name}: the file unpacks to more than the limit of {_MOST_RATIO} times its size.", hint
    )
