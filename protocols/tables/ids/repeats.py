"""Rows that share an id."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.tables.parse.parsers import CategoryParser, Parser
from protocols.tables.parse.series import text_of
from protocols.tables.read.added import may_number_rows
from protocols.tables.read.chunks import Reader
from protocols.tables.settings import DataSettings
from protocols.tables.summary import IDENTICAL, REPEATED, Summary
from runtime.errors import InputError


def unique_rows(
    ids: pl.Series,
    lines: NDArray[np.int64],
    parsers: list[Parser],
    reader: Reader,
    settings: DataSettings,
    summary: Summary,
) -> NDArray[np.bool_]:
    """Which rows to keep. The table is read again only if an id repeats."""
    keep = np.ones(len(ids), np.bool_)
    suspect = suspects(ids)
    if not suspect.any():
        return keep
    digests = _digests(reader, lines[suspect], parsers, reader.header.find_ids(settings))
    rows = pl.DataFrame({"id": ids.filter(suspect), "row": np.flatnonzero(suspect), "digest": digests})
    variants = rows.unique(["id", "digest"], keep="first", maintain_order=True)
    if settings.duplicates == "error":
        clashes = variants.with_columns(first=pl.col("row").first().over("id")).filter(
            pl.col("row") != pl.col("first")
        )
        if clashes.height:
            columns = " and ".join(f'"{name}"' for name in settings.id)
            within, periods = (
                "",
                "if a person has a row for each day, week or month, set data.date and data.period.",
            )
            if settings.period != "none":
                within, periods = (
                    f" in the same {settings.period}",
                    f"a person may have one row a {settings.period}.",
                )
            raise InputError(
                f"{reader.name}, {reader.unit} {lines[clashes['row'][0]]}: the id in column {columns} "
                f"repeats {reader.unit} {lines[clashes['first'][0]]}{within}.",
                f"{periods} If further columns tell the rows apart, add them to data.id. "
                "Otherwise remove one, or set data.duplicates to first or last.",
            )
    kept = rows.unique("id", keep="last" if settings.duplicates == "last" else "first")
    keep[suspect] = False
    keep[kept["row"].to_numpy()] = True
    summary.skip(IDENTICAL, rows.height - variants.height)
    summary.skip(REPEATED, variants.height - kept.height)
    return keep


def suspects(ids: pl.Series) -> NDArray[np.bool_]:
    """Rows whose id's hash repeats. Sorting hashes takes a fraction of the memory of grouping ids."""
    hashes = ids.hash().to_numpy()
    ordered = np.sort(hashes)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return np.zeros(len(ids), np.bool_)
    return pl.Series(hashes).is_in(pl.Series(repeated).implode()).to_numpy()


def _digests(
    reader: Reader, lines: NDArray[np.int64], parsers: list[Parser], ids: list[int]
) -> NDArray[np.uint64]:
    """Of the rows at `lines`: by value where a column is parsed, else by its text.

    Unused columns count, as they may show that two people share an id. Unnamed ones and an index do not.
    """
    parsed = {
        parser.position: parser
        for parser in parsers
        if not (isinstance(parser, CategoryParser) and parser.free_text)
    }
    names = enumerate(reader.header.names)
    compared = [place for place, name in names if name and place not in ids and not may_number_rows(name)]
    digests = np.zeros(len(lines), np.uint64)
    for whole in reader.chunks() if compared else ():
        chunk = whole.filter(np.isin(whole.lines, lines))
        if len(chunk.lines):
            cells = {
                str(place): parsed[place].marked(chunk) if place in parsed else _trimmed(chunk.columns[place])
                for place in compared
            }
            digests[np.searchsorted(lines, chunk.lines)] = pl.DataFrame(cells).hash_rows().to_numpy()
    return digests


def _trimmed(column: pl.Series) -> pl.Series:
    return text_of(column).fill_null("").str.strip_chars()
