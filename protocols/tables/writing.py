"""Result files: private, whole or absent, and safe to open in a spreadsheet."""

import os
import tempfile
from pathlib import Path

import polars as pl

from protocols.tables.series import text_of

_FORMULA = r"^(?:[\t\r]|\s*[-=+@])"
# Numbers, telephone numbers and a lone sign can call nothing.
_HARMLESS = r"^ *[-+][0-9., ()-]*(?:[0-9][eE][-+]?[0-9]+)?%?$"


def write_table(frame: pl.DataFrame, path: Path) -> None:
    """Write Parquet if the name ends in `.parquet` or `.pq`, TSV if in `.tsv`, else CSV."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            if path.suffix.lower() in (".parquet", ".pq"):
                frame.write_parquet(file)
            else:
                separator = "\t" if path.suffix.lower() == ".tsv" else ","
                names = _defused(pl.Series(frame.columns, dtype=pl.String))
                header = pl.DataFrame([names.to_list()], orient="row")
                for part in (header, pl.DataFrame([_for_csv(column) for column in frame])):
                    file.write(part.write_csv(include_header=False, separator=separator).encode())
            file.flush()
            os.fsync(file.fileno())
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def _for_csv(column: pl.Series) -> pl.Series:
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Date, pl.Datetime, pl.Time):
        return column
    return _defused(text_of(column)).alias(column.name)


def _defused(text: pl.Series) -> pl.Series:
    """A leading apostrophe makes a spreadsheet take a cell as text."""
    risky = (text.str.contains(_FORMULA) & ~text.str.contains(_HARMLESS)).fill_null(False)
    return ("'" + text).zip_with(risky, text) if risky.any() else text
