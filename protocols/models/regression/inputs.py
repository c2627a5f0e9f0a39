"""What a party brings to the computation. The columns are the provider's, the client's, then the label."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from protocols.models.regression.shape import Shape
from protocols.mpc.engine import Engine, Integers
from protocols.mpc.fixed import Fixed
from protocols.tables.encode.encoding import FRACTION_BITS, MAX_ROWS, EncodedColumn

MAX_CELL = MAX_ROWS**0.5 + 1
"""No value lies more than sqrt(rows) deviations from its table's mean."""


@dataclass(frozen=True)
class RowWeights:
    values: Fixed
    roots: Fixed
    """Both from 0 to 1, for all rows."""
    mean: float
    """Over the client's table. The penalty is as strong as if that were 1."""


@dataclass(frozen=True)
class Inputs:
    shape: Shape
    read: Callable[[int, int], Integers]
    """This party's shares of a range of rows, with a row of the result for each column."""
    own: dict[int, EncodedColumn]
    """The columns that this party owns, by position."""
    weights: RowWeights | None = None

    @classmethod
    def of_dealer(cls, shape: Shape) -> "Inputs":
        return cls(shape, lambda start, stop: np.zeros((shape.features + 1, stop - start), np.uint64), {})

    def cells(self, engine: Engine, start: int, stop: int) -> Fixed:
        return Fixed(engine, self.read(start, stop), fraction=FRACTION_BITS, bound=MAX_CELL).within(MAX_CELL)

    @property
    def label_scale(self) -> float:
        """Zero at all but the label's owner."""
        return self.own[self.shape.features].scale if self.shape.features in self.own else 0
