"""From a table's parsed columns to an encoding's words, the same way for training and for prediction."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from protocols.tables.encode.encoding import FRACTION_BITS, Encoding

Floats = NDArray[np.float64]


def _raw_words(
    values: Sequence[Floats], encoding: Encoding, words: int
) -> Iterator[Floats | NDArray[np.bool_]]:
    """The first `words` words before shift and scale, given the values of each of the encoding's columns."""
    sources = {column.name: (column, own) for column, own in zip(encoding.columns, values, strict=False)}
    for word in encoding.words[:words]:
        column, own = sources[word.source]
        if word.kind == "level":
            yield own == word.code
        elif word.kind == "pooled":
            yield own >= len(column.categories) - column.pooled
        elif word.kind == "missing":
            yield np.isnan(own)
        else:
            missing = np.isnan(own)
            yield np.where(missing, word.filler, own) if np.count_nonzero(missing) else own


def raw_features(values: Floats, encoding: Encoding) -> Floats:
    """(rows, features) in the columns' own units, from parsed values of shape (columns, rows)."""
    features = np.empty((encoding.features, values.shape[1]))
    for position, raw in enumerate(_raw_words(list(values), encoding, encoding.features)):
        features[position] = raw
    return np.ascontiguousarray(features.T)


def encoded_cells(values: Sequence[Floats], rows: int, encoding: Encoding) -> NDArray[np.uint64]:
    """(rows, words) in fixed point."""
    cells, work = np.empty((len(encoding.words), rows), np.int64), np.empty(rows)
    for word, raw, own in zip(encoding.words, _raw_words(values, encoding, len(cells)), cells, strict=True):
        np.subtract(raw, word.shift, out=work)
        work /= word.scale
        work *= 2.0**FRACTION_BITS
        own[:] = np.rint(work, out=work)
    return np.ascontiguousarray(cells.T).view(np.uint64)
