"""Opens a table of any format, told by its first bytes. Parquet files and data frames are read here."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from protocols.tables.encode.encoding import MAX_ROWS
from protocols.tables.fingerprint import unreadable
from protocols.tables.parse.cells import as_text
from protocols.tables.read.chunks import Chunk, Reader, rows_per_chunk
from protocols.tables.read.delimited import DelimitedFile
from protocols.tables.read.headers import Header
from protocols.tables.settings import DataSettings, Source
from runtime.errors import InputError

_PARQUET, _GZIP, _WORKBOOKS = b"PAR1", b"\x1f\x8b", (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_FRAME = "the data frame"


def open_source(source: Source, settings: DataSettings) -> Reader:
    if isinstance(source, Reader):
        return source
    if not isinstance(source, Path | str):
        frame = as_frame(source)
        return _open_typed(_FRAME, frame.columns, frame.height, frame.lazy())
    path = Path(source)
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise unreadable(path, error) from None
    if start == _PARQUET:
        with _reading(path.name):
            scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
            names, rows = scan.collect_schema().names(), scan.select(pl.len()).collect().item()
        return _open_typed(path.name, names, rows, scan)
    if start in _WORKBOOKS:
        from protocols.tables.read.workbooks import open_workbook

        return open_workbook(path, settings)
    return DelimitedFile(path, settings, gzipped=start.startswith(_GZIP)).reader()


def check_row_limit(name: str, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{name}: the table has more than the limit of {MAX_ROWS:,} rows.")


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


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
        raise InputError(f"{name}: the Parquet file is damaged or cut short.") from None


def _open_typed(name: str, names: list[str], rows: int, table: pl.LazyFrame) -> Reader:
    check_row_limit(name, rows)
    step = rows_per_chunk(len(names))

    def read() -> Iterator[Chunk]:
        # A slice costs the whole row groups that it touches, so several chunks are fetched at once.
        for start in range(0, rows, 4 * step):
            with _reading(name):
                frame = table.slice(start, 4 * step).collect()
            for offset in range(0, frame.height, step):
                part = frame.slice(offset, step)
                lines = np.arange(part.height, dtype=np.int64) + start + offset + 1
                yield Chunk(part.get_columns(), lines, f"{name}, row")

    return Reader(name, "row", Header(names, name), read, cells=rows * len(names))
