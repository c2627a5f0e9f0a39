"""Data frames and dicts of columns, and the reader of any table whose columns have types."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from protocols.tables.parse.cells import as_text
from protocols.tables.read.chunks import Chunk, Reader, rows_per_chunk
from protocols.tables.read.headers import Header
from protocols.tables.read.limits import check_row_limit
from runtime.errors import InputError


def as_frame(source: Any) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy().collect()
    try:
        if isinstance(source, Mapping):
            return pl.DataFrame({str(name): _kept(cells) for name, cells in source.items()}, strict=False)
        # In pandas, the id is often the index.
        named = [name for name in source.index.names if name is not None and name not in source.columns]
        columns = (source.reset_index(named) if named else source).items()
        return pl.DataFrame([_from_pandas(cells).alias(str(name)) for name, cells in columns])
    except (pl.exceptions.PolarsError, AttributeError, TypeError, ValueError, OverflowError):
        raise InputError(
            "the table is not usable.",
            "pass a path, a data frame whose columns differ in name, or a dict of equally long columns.",
        ) from None


def _from_pandas(cells: Any) -> pl.Series:
    """Polars' own conversion refuses a column of mixed objects."""
    if cells.dtype.kind != "O":
        return pl.Series(cells, nan_to_null=True)
    return pl.Series(_kept(cells.astype(object).where(cells.notna(), None).tolist()))


def _kept(cells: Any) -> Any:
    """A list as a column. Polars alone would cut numpy's floats to integers, and drop cells that misfit."""
    if not isinstance(cells, list | tuple):
        return cells
    if len(set(map(type, cells)) - {type(None)}) > 1:
        cells = [cell.item() if isinstance(cell, np.integer | np.floating) else cell for cell in cells]
    column = pl.Series(cells, strict=False)
    if column.null_count() and column.null_count() > sum(cell is None for cell in cells):
        return pl.Series([None if cell is None else as_text(cell) for cell in cells], dtype=pl.String)
    return column


def open_frame(name: str, names: list[str], rows: int, fetch: Callable[[int, int], pl.DataFrame]) -> Reader:
    """`fetch` takes the first row and the number of rows."""
    check_row_limit(name, rows)
    step = rows_per_chunk(len(names))

    def read() -> Iterator[Chunk]:
        # A slice of a Parquet file costs the whole row groups that it touches, so it spans several chunks.
        for start in range(0, rows, 4 * step):
            frame = fetch(start, 4 * step)
            for offset in range(0, frame.height, step):
                part = frame.slice(offset, step)
                lines = np.arange(part.height, dtype=np.int64) + start + offset + 1
                yield Chunk(part.get_columns(), lines, f"{name}, row")

    return Reader(name, "row", Header(names, name), read, cells=rows * len(names))
