"""How a table was read. It goes to logs and reports, so it holds no id and no cell but the positive class."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from pydantic import BaseModel, ConfigDict

BLANK = "blank"
FOOTER = "a total or a note below the table"
EMPTY_ID = "empty id"
NO_LABEL = "missing label"
IDENTICAL = "identical to an earlier row"
REPEATED = "repeated id"
EMPTY = "empty"
Block = TypeVar("Block")


class Summary(BaseModel):
    model_config = ConfigDict(defer_build=True)

    source: str
    rows: int = 0
    """Rows that were kept."""
    skipped: dict[str, int] = {}
    """Reason -> rows left out for it."""
    empty_ids: int = 0
    """Rows that were kept although their id is empty, and can never match."""
    title_lines: int = 0
    columns: dict[str, str] = {}
    """Column -> what it became."""
    left_out: dict[str, str] = {}
    """Column -> why it is not used."""
    positive: str | None = None
    notices: list[str] = []

    def skip(self, reason: str, rows: int) -> None:
        if rows:
            self.skipped[reason] = self.skipped.get(reason, 0) + rows

    def skip_all(self, skipped: Mapping[str, int]) -> None:
        for reason, rows in skipped.items():
            self.skip(reason, rows)

    def lines(self) -> list[str]:
        lines = [f"{self.source}: {count(self.rows, 'row')}"]
        if self.title_lines:
            lines.append(f"skipped {count(self.title_lines, 'line')} above the header")
        lines += [f"skipped {count(rows, 'row')}: {reason}" for reason, rows in self.skipped.items()]
        if self.empty_ids:
            lines.append(f"{count(self.empty_ids, 'row')} with an empty id, which never matches")
        # Columns that fared alike share a line, so that a wide table stays readable.
        outcomes: dict[str, list[str]] = {}
        for name, outcome in self.columns.items():
            outcomes.setdefault(outcome, []).append(name)
        for name, reason in self.left_out.items():
            outcomes.setdefault(f"left out ({reason})", []).append(name)
        lines += [f"{outcome}: {', '.join(names)}" for outcome, names in outcomes.items()]
        if self.positive is not None:
            lines.append(f'the positive class is "{self.positive}"')
        return lines + [f"notice: {notice}" for notice in self.notices]


class Stream(Iterator[Block]):
    """`summary` has the columns from the start, and the counts once the last block is taken."""

    def __init__(self, blocks: Iterator[Block], summary: Summary) -> None:
        self.summary = summary
        self._blocks = blocks

    def __next__(self) -> Block:
        return next(self._blocks)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
