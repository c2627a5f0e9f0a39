"""Values that a model did not meet in training: which they are, and how a row with one is scored.

Values have the shape (feature columns, rows), as `read_features` and `parse_record` give them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.tables.encode.encoding import MAX_BINS, Column, EncodedColumn, Encoding
from protocols.tables.encode.expanding import is_missing

Cells = NDArray[np.bool_]
Scorer = Callable[[Floats], Floats]


class _Levels(NamedTuple):
    values: Floats
    shares: Floats
    """Of the training rows."""


class Novelty:
    """Make it once for a model. A call is then a few array operations, however many columns there are."""

    def __init__(self, encoding: Encoding) -> None:
        columns = encoding.feature_columns
        self.names = [column.name for column in columns]
        words: dict[str, list[EncodedColumn]] = {name: [] for name in self.names}
        for word in encoding.words[: encoding.features]:
            words[word.source].append(word)
        self._first_unseen, self._pooled_missing = np.full((2, len(columns), 1), np.nan)
        self._never_missing = np.zeros((len(columns), 1), np.bool_)
        self._low, self._high = np.full((2, len(columns), 1), np.nan)
        self._levels: dict[int, _Levels] = {}
        for row, column in enumerate(columns):
            own = words[column.name]
            kinds = {word.kind for word in own}
            if column.kind != "category":
                self._never_missing[row] = "missing" not in kinds
                self._low[row], self._high[row] = column.usual or (np.nan, np.nan)
                if own[0].levels and "missing" not in kinds:
                    self._levels[row] = _two_values(own[0].shift, *own[0].levels)
            elif "pooled" in kinds:
                self._first_unseen[row] = len(column.categories)
                if None in column.categories[column.first_pooled :]:
                    self._pooled_missing[row] = column.categories.index(None)
            else:
                self._first_unseen[row] = column.first_pooled
                self._levels[row] = _common_levels(column, own)

    def unseen(self, values: Floats) -> Cells:
        """A level, or an empty cell, of which training had too few rows to learn from."""
        new_level: Cells = (values >= self._first_unseen) | (values == self._pooled_missing)
        return new_level | (self._never_missing & is_missing(values))

    def out_of_range(self, values: Floats) -> Cells:
        """A number or date beyond `Column.usual`."""
        beyond: Cells = (values < self._low) | (values > self._high)
        return beyond & ~is_missing(values)

    def averaging(self, score: Scorer) -> Scorer:
        """Where no `other` stands for an unseen level, `score` would take it for one of the real ones.

        Such a cell adds the mean of what the column's levels add, weighted by their training rows.
        """

        def averaged(values: Floats) -> Floats:
            scores, unseen = score(values), self.unseen(values)
            if not unseen.any():
                return scores
            result = scores.copy()
            for column in sorted(self._levels.keys() & set(np.flatnonzero(unseen.any(axis=1)).tolist())):
                rows = np.flatnonzero(unseen[column])
                stand_in = values[:, rows]
                for level, share in zip(*self._levels[column], strict=True):
                    stand_in[column] = level
                    result[rows] += share * (score(stand_in) - scores[rows])
            return result

        return averaged


def _two_values(mean: float, low: float, high: float) -> _Levels:
    share = (mean - low) / (high - low)
    return _Levels(np.array([low, high]), np.array([1 - share, share]))


def _common_levels(column: Column, words: list[EncodedColumn]) -> _Levels:
    """An indicator's shift is its level's share. Of two levels, the first has no indicator."""
    shifts = {word.code: word.shift for word in words}
    shares = np.array([shifts.get(code, 1 - words[0].shift) for code in range(column.first_pooled)])
    codes = np.argsort(-shares, kind="stable")[:MAX_BINS]
    return _Levels(codes.astype(float), shares[codes] / (shares[codes].sum() or 1))
