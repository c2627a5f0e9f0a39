"""What reports and database tools write below a table: a count of rows, a note, a row of totals."""

import re
from collections import Counter
from collections.abc import Sequence

from protocols.tables.parse.cells import trim
from protocols.tables.summary import BLANK, FOOTER
from runtime.errors import InputError

FOOTER_ROWS = 30

_TOTAL = re.compile(
    r"(?:(?:grand|overall) )?(?:totals?|totale|totaal|total g[ée]n[ée]ral"
    r"|(?:gesamt)?summe|gesamt(?:ergebnis)?|[合总總] *[计計]|итого|всего)(?: ?[(:\uff1a].*)?",
    re.IGNORECASE,
)
_OTHER_SUMMARY = re.compile(r"(?:sum|average|mean|subtotal|total \D+):?", re.IGNORECASE)
_COUNT = re.compile(r"\W*[\d,.]+ (?:rows?|records?|lines?|zeilen?)\b.*", re.IGNORECASE)
_NOTE = re.compile(
    rf"{_COUNT.pattern}|\W*(?:[a-z]+(?: [a-z]+)*: .+|(?:end of|page) .+|共.+[行条].*)|[-=_*+\x1a]+",
    re.IGNORECASE,
)
_WORDS = re.compile(".* .*")
_NAME = re.compile(r"[^\d@]+")
_TRAILER = re.compile(r"\W*(?:eof|end|footer|trailer|trl|t)\W*\d*", re.IGNORECASE)
_SENTENCE_WORDS = 5


def footer_of(name: str, tail: Sequence[Sequence[str]], width: int, ids: Sequence[int]) -> Counter[str]:
    """Reason -> how many of a table's last rows are no data. Its total is the footer's length."""
    rows, length = [[trim(cell) for cell in row] for row in tail], 0
    for back, row in enumerate(reversed(rows), 1):
        if not any(row):
            continue
        above = rows[:-back]
        if _is_total(row, above, ids):
            length = back
        elif not _is_note(row, width):
            break
        elif not _is_like_the_ids(row, above, width, ids):  # If it is, only a footer above it decides.
            length = back
    if length and _may_be_a_name(rows[-length], rows[:-length], width, ids):
        raise InputError(
            f"{name}: the last row could be a total or a mean, or have that word as its name.",
            "if it sums up the others, remove it or put an empty line above it. If not, move it further up.",
        )
    return Counter(FOOTER if any(row) else BLANK for row in rows[len(rows) - length :])


def _is_note(row: list[str], width: int) -> bool:
    """A row that was cut short must stay an error, and one with nothing but an id must stay a row."""
    first, *others = filter(None, row)
    if len(row) < width and (_TRAILER.fullmatch(first) or (" " in first and not others)):
        return True
    if others and len(row) == width:
        return False
    return bool(_NOTE.fullmatch(first)) or (width > 1 and len(first.split()) >= _SENTENCE_WORDS)


def _is_like_the_ids(row: list[str], above: list[list[str]], width: int, ids: Sequence[int]) -> bool:
    """A company's name reads as a sentence, and the id T0042 as a trailer. The rows right above tell."""
    place, first = _first_cell(row)
    if place not in ids or _COUNT.fullmatch(first):
        return False
    shape = _TRAILER if _TRAILER.fullmatch(first) else _WORDS
    if not shape.fullmatch(first) or (shape is _WORDS and len(row) == 1 < width):
        return False
    return _continues(above, width, place, shape)


def _may_be_a_name(row: list[str], above: list[list[str]], width: int, ids: Sequence[int]) -> bool:
    """Total is a company and Mean a surname. Below numbers or codes, neither is."""
    place, _ = _first_cell(row)
    return _is_total(row, above, ids) and (place in ids or not ids) and _continues(above, width, place, _NAME)


def _first_cell(row: list[str]) -> tuple[int, str]:
    return next((place, cell) for place, cell in enumerate(row) if cell)


def _continues(above: list[list[str]], width: int, place: int, shape: re.Pattern[str]) -> bool:
    """Whether rows lie right above, and most have that shape in this column."""
    if not above or not any(above[-1]):
        return False
    cells = [other[place] for other in above if len(other) == width and other[place]]
    return 2 * sum(bool(shape.fullmatch(cell)) for cell in cells) > len(cells)


def _is_total(row: list[str], above: list[list[str]], ids: Sequence[int]) -> bool:
    """The word stands where the id would, or beside an empty id, and is no value of its column."""
    place, word = _first_cell(row)
    if not (_TOTAL.fullmatch(word) or (ids and _OTHER_SUMMARY.fullmatch(word))):
        return False
    has_id = any(cell for position, cell in enumerate(row) if position in ids and position != place)
    return not has_id and not any(other[place : place + 1] == [word] for other in above)
