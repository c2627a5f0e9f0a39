"""What a party brings to the computation. The columns are the provider's, the client's, then the label."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from protocols.models.regression.shape import Shape
from protocols.mpc.engine import WIDE_BITS, Engine, Integers
from protocols.mpc.fixed import Fixed
from protocols.mpc.wide import Wide
from protocols.tables.encode.encoding import FRACTION_BITS, MAX_SCALED, EncodedColumn

MAX_CELL = MAX_SCALED + 1

_SCALE_BITS = 400  # On each side of the point of the label's scale.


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

    def in_label_units(self, values: Wide) -> Wide:
        """Times the label's scale, which only its owner knows."""
        owner, scale = self.shape.owners[-1], [self.label_scale]
        return values * Wide.private(values.engine, owner, scale, _SCALE_BITS, 2.0**_SCALE_BITS, WIDE_BITS)
