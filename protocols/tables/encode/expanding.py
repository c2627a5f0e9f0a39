"""From parsed columns to an encoding's cells and bins, the same way for training and for prediction.

Values have the shape (columns, rows): numbers, days since 1970, or positions in `Column.categories`.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.tables.encode.encoding import (
    CODE_MARKER,
    FRACTION_BITS,
    MISSING,
    OTHER,
    RANK_STEP,
    Column,
    Encoding,
)

Bins = NDArray[np.uint8]
Binning = Callable[[Floats], Bins]
_FEW_ROWS = 256


def is_missing(values: Floats) -> NDArray[np.bool_]:
    """NaN, or the marker of a missing code."""
    return ~(values < CODE_MARKER)


def unscaled(
    values: Iterable[Floats], encoding: Encoding, words: int
) -> Iterator[Floats | NDArray[np.bool_]]:
    """The first `words` encoded columns, before shift and scale."""
    sources = {column.name: (column, own) for column, own in zip(encoding.columns, values, strict=False)}
    for word in encoding.words[:words]:
        column, own = sources[word.source]
        if word.kind == "level":
            yield (
                (own == word.code) | _is_known_rare(own, column)
                if word.code == column.host
                else own == word.code
            )
        elif word.kind == "pooled":
            yield own >= column.first_pooled
        elif word.kind == "missing":
            yield is_missing(own)
        else:
            missing = is_missing(own)
            yield np.where(missing, word.filler, own) if np.count_nonzero(missing) else own


def _is_known_rare(codes: Floats, column: Column) -> NDArray[np.bool_]:
    return (codes >= column.first_pooled) & (codes < len(column.categories))


def raw_features(values: Floats, encoding: Encoding) -> Floats:
    """(rows, features) in the columns' own units."""
    features = np.empty((encoding.features, values.shape[1]))
    for position, raw in enumerate(unscaled(values, encoding, encoding.features)):
        features[position] = raw
    return np.ascontiguousarray(features.T)


def ranked_words(encoding: Encoding) -> dict[str, int]:
    """Category -> the word whose lowest bits tell its pooled levels apart, as it has no `code` word."""
    if not encoding.binned:
        return {}
    coded = {word.source for word in encoding.words if word.kind == "code"}
    indicators = [pair for pair in enumerate(encoding.words) if pair[1].kind in ("level", "pooled")]
    return {word.source: position for position, word in indicators if word.source not in coded}


def encoded_cells(values: Floats, encoding: Encoding) -> NDArray[np.uint64]:
    """(rows, words) in fixed point."""
    cells, work = np.empty((len(encoding.words), values.shape[1]), np.int64), np.empty(values.shape[1])
    for word, raw, own in zip(encoding.words, unscaled(values, encoding, len(cells)), cells, strict=True):
        np.subtract(raw, word.shift, out=work)
        work /= word.scale
        work *= 2.0**FRACTION_BITS
        own[:] = np.rint(work, out=work)
    ranked = ranked_words(encoding)
    for column, codes in zip(encoding.columns, values, strict=True):
        if column.name in ranked:
            ranks = np.maximum(codes - column.first_pooled + 1, 0).astype(np.int64)
            cells[ranked[column.name]] += RANK_STEP * ranks
    return np.ascontiguousarray(cells.T).view(np.uint64)


def bin_bytes(values: Floats, encoding: Encoding) -> Bins:
    """(rows, feature columns): positions in each `Column.bins`."""
    if not encoding.binned:
        raise ValueError("the encoding has no bins")
    bins = np.empty((len(encoding.feature_columns), values.shape[1]), np.uint8)
    for column, own, out in zip(encoding.feature_columns, values, bins, strict=False):
        out[:] = level_bins(own, column) if column.kind == "category" else _number_bins(own, column)
    return np.ascontiguousarray(bins.T)


def shared_binning(encoding: Encoding) -> Binning:
    """`bin_bytes` for several functions of the same few rows, where the cost of each call is all."""

    @lru_cache(maxsize=4)
    def of(cells: bytes, shape: tuple[int, ...]) -> Bins:
        bins = bin_bytes(np.frombuffer(cells).reshape(shape), encoding)
        bins.flags.writeable = False
        return bins

    return lambda values: (
        of(values.tobytes(), values.shape) if values.shape[1] <= _FEW_ROWS else bin_bytes(values, encoding)
    )


def level_bins(codes: Floats, column: Column) -> Bins:
    table = np.full(len(column.categories) + 1, OTHER, np.uint8)
    table[column.binned_levels] = OTHER + 1 + np.arange(len(column.binned_levels))
    table[column.code(None)] = MISSING
    return table[codes.astype(np.intp)]


def _number_bins(values: Floats, column: Column) -> Bins:
    bins = np.full(len(values), column.first_interval, np.uint8)
    if len(values) < _FEW_ROWS:
        bins += np.searchsorted(column.edges, values, "right").astype(np.uint8)
    else:  # Comparisons run in SIMD, and so beat a binary search.
        bins += (values >= np.array(column.edges)[:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8)
    if (missing := is_missing(values)).any():
        bins[missing] = MISSING + np.fmax(values[missing] / CODE_MARKER, 0)
    return bins


def encode(values: Floats, encoding: Encoding) -> tuple[NDArray[np.uint64], Bins]:
    """Cells and bin bytes, from values that fit a binned encoding."""
    return encoded_cells(values, encoding), bin_bytes(values, encoding)
