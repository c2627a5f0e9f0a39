"""What the client is told of a column, so that it can read its counts."""

from typing import Annotated, Literal, Self

from pydantic import Field

from protocols.tables.encode.encoding import MAX_BINS, Column, Encoding
from runtime.protocol.messages import Message

MAX_COLUMNS = 2000
"""Of one side."""
BinKind = Literal["no record", "missing", "special", "level", "range"]
_Text = Annotated[str, Field(max_length=100)]


def kinds_of(column: Column) -> list[BinKind]:
    other: BinKind = "level" if column.kind == "category" else "special"
    return ["no record", "missing", *("range" if own.ordered else other for own in column.bins[2:])]


class ColumnOutline(Message):
    name: _Text | None
    kinds: Annotated[list[BinKind], Field(min_length=2, max_length=MAX_BINS)]
    labels: list[_Text] | None

    def label(self, place: int) -> str:
        if self.labels and place < len(self.labels):
            return self.labels[place]
        kind = self.kinds[place]
        return kind if place < 2 else f"{kind} {self.kinds[: place + 1].count(kind)}"


class Outline(Message):
    columns: Annotated[list[ColumnOutline], Field(max_length=MAX_COLUMNS)]

    @classmethod
    def of(cls, encoding: Encoding, names: bool = False, edges: bool = False) -> Self:
        columns = [
            ColumnOutline(
                name=column.name[:100] if names else None,
                kinds=kinds_of(column),
                labels=[own.label[:100] for own in column.bins] if edges else None,
            )
            for column in encoding.feature_columns
        ]
        return cls(columns=columns)
