"""From opened cells back to a table in its own names and units. Each cell may be off by one."""

import math

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.tables.encode.encoding import FRACTION_BITS, Column, EncodedColumn, Encoding, Label
from protocols.tables.encode.expanding import Floats
from runtime.errors import InputError

_DAY_MILLISECONDS = 86_400_000
_SURE_DIGITS = 12
_EXACT_POWERS_OF_TEN = 22


def decode(cells: NDArray[np.uint64], encoding: Encoding) -> pl.DataFrame:
    by_source: dict[str, list[tuple[EncodedColumn, NDArray[np.int64]]]] = {}
    for word, own in zip(encoding.words, cells.view(np.int64).T, strict=True):
        by_source.setdefault(word.source, []).append((word, own))
    columns = []
    for column in encoding.columns:
        words = [(word, _raw(word, own)) for word, own in by_source[column.name]]
        if encoding.label and encoding.label.kind == "binary" and words[0][0].kind == "label":
            decoded = _classes(column, encoding.label, words[0][1])
        else:
            decoded = _categories(column, words) if column.kind == "category" else _numbers(column, words)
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


def _categories(column: Column, words: list[tuple[EncodedColumn, Floats]]) -> pl.Series:
    codes = np.zeros(len(words[0][1]))  # Of two groups, the first has no word.
    for word, values in words:
        if word.kind == "code":
            codes = np.rint(values)
        else:
            codes[values > 0.5] = len(column.categories) - column.pooled if word.code is None else word.code
    if ((codes < 0) | (codes >= len(column.categories))).any():
        raise InputError(f'column "{column.name}" does not decode.', "use both shares of one join.")
    return pl.Series(column.categories, dtype=pl.String).gather(codes.astype(np.uint32))


def _numbers(column: Column, words: list[tuple[EncodedColumn, Floats]]) -> pl.Series:
    values = words[0][1]
    if len(words) > 1:
        values = np.where(words[1][1] > 0.5, np.nan, values)
    numbers = pl.Series(values, nan_to_null=True)
    if column.kind == "integer":
        return numbers.round().cast(pl.Int64, strict=False)
    if column.kind == "date":
        moments = (numbers * _DAY_MILLISECONDS).round().cast(pl.Int64, strict=False)
        if (moments % _DAY_MILLISECONDS == 0).all():
            return (moments // _DAY_MILLISECONDS).cast(pl.Date, strict=False)
        return moments.cast(pl.Datetime("ms"))
    return numbers
