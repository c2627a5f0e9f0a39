"""From a table's parsed columns to an encoding's words, the same way for training and for prediction."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from protocols.tables.encode.encoding import FRACTION_BITS, Encoding

Floats = NDArray[np.float64]


def _unscaled(values: Floats, encoding: Encoding, words: int) -> Iterator[Floats | NDArray[np.bool_]]:
    """The first `words` encoded columns before shift and scale, from values of shape (columns, rows)."""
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
    for position, raw in enumerate(_unscaled(values, encoding, encoding.features)):
        features[position] = raw
    return np.ascontiguousarray(features.T)


def encoded_cells(values: Floats, encoding: Encoding) -> NDArray[np.uint64]:
    """(rows, words) in fixed point."""
    cells, work = np.empty((len(encoding.words), values.shape[1]), np.int64), np.empty(values.shape[1])
    for word, raw, own in zip(encoding.words, _unscaled(values, encoding, len(cells)), cells, strict=True):
        np.subtract(raw, word.shift, out=work)
        work /= word.scale
        work *= 2.0**FRACTION_BITS
        own[:] = np.rint(work, out=work)
    return np.ascontiguousarray(cells.T).view(np.uint64)
