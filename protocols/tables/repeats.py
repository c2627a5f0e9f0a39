"""Rows that share an id."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.tables.chunks import Reader
from protocols.tables.parsers import Floats
from protocols.tables.settings import DataSettings
from protocols.tables.summary import IDENTICAL, REPEATED, Summary
from runtime.errors import InputError


def unique_rows(
    ids: pl.Series,
    lines: NDArray[np.int64],
    values: Iterator[Floats],
    reader: Reader,
    settings: DataSettings,
    summary: Summary,
) -> NDArray[np.bool_]:
    """Which rows to keep. `values` gives their parsed columns in runs; it is read only if an id repeats."""
    keep = np.ones(len(ids), np.bool_)
    suspect = _suspects(ids)
    if not suspect.any():
        return keep
    digests, start = [], 0
    for run in values:
        digests.append(_digests(run[:, suspect[start : start + run.shape[1]]]))
        start += run.shape[1]
    rows = pl.DataFrame(
        {"id": ids.filter(suspect), "row": np.flatnonzero(suspect), "digest": np.concatenate(digests)}
    )
    variants = rows.unique(["id", "digest"], keep="first", maintain_order=True)
    if settings.duplicates == "error":
        clashes = variants.with_columns(first=pl.col("row").first().over("id")).filter(
            pl.col("row") != pl.col("first")
        )
        if clashes.height:
            columns = " and ".join(f'"{name}"' for name in settings.id)
            raise InputError(
                f"{reader.name}, {reader.unit} {lines[clashes['row'][0]]}: the id in column {columns} "
                f"repeats {reader.unit} {lines[clashes['first'][0]]}.",
                "remove one, or set data.duplicates to first or last.",
            )
    kept = rows.unique("id", keep="last" if settings.duplicates == "last" else "first")
    keep[suspect] = False
    keep[kept["row"].to_numpy()] = True
    summary.skip(IDENTICAL, rows.height - variants.height)
    summary.skip(REPEATED, variants.height - kept.height)
    return keep


def _suspects(ids: pl.Series) -> NDArray[np.bool_]:
    """Rows whose id's hash repeats. Sorting hashes takes a fraction of the memory of grouping ids."""
    hashes = ids.hash().to_numpy()
    ordered = np.sort(hashes)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if not len(repeated):
        return np.zeros(len(ids), np.bool_)
    return pl.Series(hashes).is_in(pl.Series(repeated).implode()).to_numpy()


def _digests(values: Floats) -> NDArray[np.uint64]:
    if not values.size:
        return np.zeros(values.shape[1], np.uint64)
    return pl.DataFrame({str(position): own for position, own in enumerate(values)}).hash_rows().to_numpy()
