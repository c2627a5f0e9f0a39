"""From opened cells back to a table in its own names and units. Each cell may be off by one."""

import math

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.tables.encode.encoding import FRACTION_BITS, RANK_STEP, Column, EncodedColumn, Encoding, Label
from protocols.tables.encode.expanding import Bins, ranked_words
from runtime.errors import InputError

_DAY_MILLISECONDS = 86_400_000
_SURE_DIGITS = 12
_EXACT_POWERS_OF_TEN = 22


def decode(
    cells: NDArray[np.uint64],
    encoding: Encoding,
    bins: Bins | None = None,
    present: NDArray[np.bool_] | None = None,
) -> pl.DataFrame:
    """A binned encoding needs its `bins`. Rows where `present` is false come out as nulls."""
    if encoding.binned and bins is None:
        raise ValueError("only the bins tell which cells are missing")
    if present is not None and not present.all():
        found = decode(cells[present], encoding, None if bins is None else bins[present])
        rows = pl.Series(np.cumsum(present) - 1).set(pl.Series(~present), None)
        return pl.DataFrame([column.gather(rows) for column in found])
    by_source: dict[str, list[tuple[EncodedColumn, NDArray[np.int64]]]] = {}
    for word, own in zip(encoding.words, cells.view(np.int64).T, strict=True):
        by_source.setdefault(word.source, []).append((word, own))
    columns, ranked = [], ranked_words(encoding)
    for position, column in enumerate(encoding.columns):
        words = [(word, _raw(word, own)) for word, own in by_source[column.name]]
        is_label = words[0][0].kind == "label"
        if is_label and encoding.label and encoding.label.kind == "binary":
            decoded = _classes(column, encoding.label, words[0][1])
        elif column.kind == "category":
            decoded = _categories(
                column, words, cells[:, ranked[column.name]] if column.name in ranked else None
            )
        else:
            values = words[0][1]
            if len(words) > 1:
                values[words[1][1] > 0.5] = np.nan
            if bins is not None and encoding.binned and not is_label:
                values[bins[:, position] < column.first_interval] = np.nan
            decoded = _numbers(column, values)
        columns.append(decoded.alias(column.name))
    return pl.DataFrame(columns)


def _raw(word: EncodedColumn, cells: NDArray[np.int64]) -> Floats:
    values = cells * (word.scale / 2.0**FRACTION_BITS) + word.shift
    if word.levels:
        return np.where(values > sum(word.levels) / 2, word.levels[1], word.levels[0])
    # The last digits are noise. Without them, 2.5 opens as 2.5.
    digits = _SURE_DIGITS - math.ceil(math.log10(word.scale))
    if word.kind != "date" and 0 < digits <= _EXACT_POWERS_OF_TEN:
        values = values.round(digits)
    # A constant is exactly its shift.
    return np.where(np.abs(cells) <= 1, word.shift, values)


def _classes(column: Column, label: Label, values: Floats) -> pl.Series:
    classes = pl.Series([label.negative, label.positive])
    if column.kind != "category":
        classes = classes.cast(pl.Int64 if column.kind == "integer" else pl.Float64)
    return classes.gather(values.astype(np.uint32))


def _categories(
    column: Column, words: list[tuple[EncodedColumn, Floats]], ranked: NDArray[np.uint64] | None
) -> pl.Series:
    codes = np.zeros(len(words[0][1]))  # Of two groups, the first has no word.
    for word, values in words:
        if word.kind == "code":
            codes = np.rint(values)
        else:
            codes[values > 0.5] = column.first_pooled if word.code is None else word.code
    if ranked is not None:
        ranks = (ranked + RANK_STEP // 2).astype(np.uint8) // RANK_STEP
        codes = np.where(ranks, column.first_pooled - 1.0 + ranks, codes)
    if ((codes < 0) | (codes >= len(column.categories))).any():
        raise InputError(f'column "{column.name}" does not decode.', "use both shares of one join.")
    return pl.Series(column.categories, dtype=pl.String).gather(codes.astype(np.uint32))


def _numbers(column: Column, values: Floats) -> pl.Series:
    numbers = pl.Series(values, nan_to_null=True)
    if column.kind == "integer":
        return numbers.round().cast(pl.Int64, strict=False)
    if column.kind == "date":
        moments = (numbers * _DAY_MILLISECONDS).round().cast(pl.Int64, strict=False)
        if (moments % _DAY_MILLISECONDS == 0).all():
            return (moments // _DAY_MILLISECONDS).cast(pl.Date, strict=False)
        return moments.cast(pl.Datetime("ms"))
    return numbers
