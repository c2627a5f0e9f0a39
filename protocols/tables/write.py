"""Result files: private, whole or absent, and safe to open in a spreadsheet."""

import io
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from protocols.tables.parse.series import text_of
from runtime.errors import InputError
from runtime.store.files import replacing

_FORMULA = r"^(?:[\t\r]|\s*[-=+@])"
_PLAIN_NUMBER = r"^ *[-+][0-9., ]*(?:[0-9][eE][-+]?[0-9]+)?%?$"
_ROWS_AT_ONCE = 2**16
_NOT_WRITTEN = (".xlsx", ".xls", ".ods", ".gz", ".zip", ".json")


def require_other_file(output: Path, *inputs: Path | None) -> None:
    for path in inputs:
        if path and path.exists() and output.exists() and output.samefile(path):
            raise InputError(f"{output} is an input, and would be overwritten.", "name another output file.")


def write_table(frame: pl.DataFrame, path: Path) -> None:
    """Write Parquet if the name ends in `.parquet` or `.pq`, TSV if in `.tsv`, else CSV."""
    if path.is_dir() or path.suffix.lower() in _NOT_WRITTEN:
        raise InputError(f"{path} cannot hold a table.", "name a file that ends in .csv, .tsv or .parquet.")
    with replacing(path) as file:
        # Written here and not by polars, so that a full disk is the operating system's own error.
        file.writelines(_pieces(frame, path.suffix.lower()))


def _pieces(frame: pl.DataFrame, suffix: str) -> Iterator[bytes]:
    if suffix in (".parquet", ".pq"):
        buffer = io.BytesIO()
        frame.write_parquet(buffer)
        yield buffer.getvalue()
    elif frame.width:
        header = pl.DataFrame([frame.columns], orient="row")
        for part in (header, *frame.iter_slices(_ROWS_AT_ONCE)):
            safe = pl.DataFrame([_for_csv(column) for column in part])
            yield safe.write_csv(include_header=False, separator="\t" if suffix == ".tsv" else ",").encode()


def _for_csv(column: pl.Series) -> pl.Series:
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Date, pl.Datetime, pl.Time):
        return column
    return _defused(text_of(column)).alias(column.name)


def _defused(text: pl.Series) -> pl.Series:
    """A leading apostrophe makes a spreadsheet take a cell as text."""
    risky = (text.str.contains(_FORMULA) & ~text.str.contains(_PLAIN_NUMBER)).fill_null(False)
    return ("'" + text).zip_with(risky, text) if risky.any() else text
