"""Applies a rule for one cell to a column: once for each distinct value, naming the line of a fault."""

from collections.abc import Callable
from typing import TypeVar

import polars as pl

from protocols.tables.parse.cells import CellError, as_text
from protocols.tables.read.chunks import Chunk

Value = TypeVar("Value")


def text_of(column: pl.Series) -> pl.Series:
    """A column of any type as a CSV file would spell it."""
    if column.dtype == pl.String:
        return column
    if column.dtype in (pl.Binary, pl.Datetime, pl.Duration, pl.Object) or column.dtype.is_nested():
        return pl.Series(
            [None if cell is None else as_text(cell) for cell in column.to_list()], dtype=pl.String
        )
    return column.cast(pl.String)


def without(column: pl.Series, cells: list[str]) -> pl.Series:
    """Null in place of these texts."""
    if not cells or column.dtype != pl.String:
        return column
    return column.set(column.str.strip_chars().is_in(cells).fill_null(False), None)


def distinct(text: pl.Series) -> list[str]:
    return text.drop_nulls().unique(maintain_order=True).to_list()


def map_cells(
    text: pl.Series, rule: Callable[[str], Value], dtype: type[pl.DataType], chunk: Chunk, name: str
) -> pl.Series:
    """`rule` of each cell that is not null."""
    cells, results = distinct(text), []
    for cell in cells:
        try:
            results.append(rule(cell))
        except CellError as error:
            raise error.at(chunk.place(text.index_of(cell) or 0), name) from None
    positions = text.cast(pl.Enum(cells)).to_physical()
    return pl.Series(results, dtype=dtype).gather(positions)
