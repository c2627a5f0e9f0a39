"""Finding the header, and the columns that the settings name."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from protocols.tables.encode.encoding import MAX_COLUMNS
from protocols.tables.parse.cells import trim
from protocols.tables.settings import ColumnKind, DataSettings
from runtime.errors import InputError

SEARCHED_ROWS = 100
_SEPARATORS = re.compile(r"(?:[\s_]|-(?![0-9]))+")
_RULE = re.compile(r"\s*[-=]{2}[-+=\s]*")
"""What database shells draw under a header."""
_NOT_BETWEEN_DIGITS = re.compile("(?<![0-9]) | (?![0-9])")


@lru_cache(maxsize=4096)
def header_key(name: str) -> str:
    """A column's name without letter case, Unicode form and separators. `x1_11` and `x11_1` stay apart."""
    folded = trim(unicodedata.normalize("NFKC", name)).casefold()
    return _NOT_BETWEEN_DIGITS.sub("", _SEPARATORS.sub(" ", folded))


def declared_kind(name: str, settings: DataSettings) -> ColumnKind | None:
    """What `data.types` says of a column."""
    return next((kind for own, kind in settings.types.items() if header_key(own) == header_key(name)), None)


class FoundHeader(NamedTuple):
    names: list[str]
    titles: int
    rows: int
    """Those before the first row of data."""
    named: bool
    """Whether it has the id (or else the label)."""


def find_header(rows: Sequence[list[str]], settings: DataSettings) -> FoundHeader:
    """Among a table's first rows. If none has the id, `data.header` stands in for it."""
    wanted = set(map(header_key, settings.id or [*filter(None, [settings.label])] or settings.header))
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    # A title fills few cells of its row, however many delimiters follow it.
    usual = Counter(filter(None, filled)).most_common(1)
    full = [position for position, cells in enumerate(filled) if usual and 2 * cells > usual[0][0]]
    for position in [*full, *range(len(rows))] if wanted else []:
        if wanted <= {header_key(cell) for cell in rows[position]}:
            ruled = position + 1 < len(rows) and _RULE.fullmatch("".join(rows[position + 1]))
            return FoundHeader(rows[position], position, position + 1 + bool(ruled), True)
    if settings.header:
        return FoundHeader(settings.header, 0, 0, False)
    position = full[0] if full else 0
    return FoundHeader(rows[position], position, position + 1, False)


def id_positions(names: Sequence[str], settings: DataSettings) -> list[int]:
    keys = set(map(header_key, settings.id))
    return [position for position, name in enumerate(names) if header_key(name) in keys]


class Header:
    """A table's column names. Columns go by position, since a name may be empty or repeated."""

    def __init__(self, cells: Sequence[str], place: str) -> None:
        if len(cells) > MAX_COLUMNS:
            raise InputError(f"{place}: {len(cells):,} columns are more than the limit of {MAX_COLUMNS:,}.")
        self.place = place
        self.names = [trim(cell) for cell in cells]
        self._positions: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            self._positions.setdefault(header_key(name), []).append(position)

    def matches(self, name: str, setting: str) -> list[int]:
        """The columns that go by a name; at least one."""
        found = self._positions.get(header_key(name))
        if not found:
            # The row is not listed: in a file without a header, it holds someone's values.
            close = difflib.get_close_matches(header_key(name), self._positions, n=1, cutoff=0.7)
            guess = f'did you mean "{self.names[self._positions[close[0]][0]]}"? ' if close else ""
            if len(self.names) == 1:
                guess += "only one column was found: if there are more, set data.delimiter. Otherwise "
            raise InputError(
                f'{self.place}: there is no column "{name}", which {setting} names.',
                f"{guess}check the name. If the table has no header row, name its columns in data.header.",
            ).about(name)
        return [position for position in found if self.names[position] == name] or found

    def find(self, name: str, setting: str) -> int:
        """The one column that goes by a name."""
        first, *others = self.matches(name, setting)
        if others:
            raise InputError(
                f'{self.place}: columns {first + 1} and {others[0] + 1} are both named "{name}".',
                "rename one, or leave both out with data.drop.",
            ).about(name)
        return first

    def find_ids(self, settings: DataSettings) -> list[int]:
        if not settings.id:
            raise InputError(f"{self.place}: no id column is named.", "set data.id.")
        return [self.find(name, "data.id") for name in settings.id]

    def declared(self, settings: DataSettings) -> dict[int, ColumnKind]:
        """`data.types` by position. Each column that it names must be there."""
        return {self.find(name, "data.types"): kind for name, kind in settings.types.items()}

    def pick(self, settings: DataSettings, reserved: Sequence[int]) -> tuple[list[int], dict[str, str]]:
        """The columns to use beside the `reserved` ones, and why each other one is left out."""
        dropped = {position for name in settings.drop for position in self.matches(name, "data.drop")}
        chosen = {self.find(name, "data.columns") for name in settings.columns or []}
        picked, left_out = [], {}
        for position, name in enumerate(self.names):
            if position in reserved:
                continue
            if not name:
                left_out[f"column {position + 1}"] = "no name in the header"
            elif position in dropped:
                left_out[name] = "data.drop"
            elif settings.columns is not None and position not in chosen:
                left_out[name] = "not in data.columns"
            else:
                picked.append(self.find(name, "the header"))
        return picked, left_out
