"""What a party brings to the computation. The columns are each provider's, the client's, then the label."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from protocols.arrays import Integers
from protocols.models.regression.shape import Shape
from protocols.mpc.engine import WIDE_BITS, Engine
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


class HeldOut(Protocol):
    """What a sealed join has on the held-out rows, beside their cells."""

    def alone(self, centre: float, unit: float) -> Fixed:
        """The client-only model's scores, less the client's `centre` and over its `unit`."""

    def found(self, provider: str) -> Fixed:
        """1 where the provider has a record."""


@dataclass(frozen=True)
class Inputs:
    shape: Shape
    read: Callable[[int, int], Integers]
    """This party's shares of a range of rows, with a row of the result for each column."""
    own: dict[int, EncodedColumn]
    """The columns that this party owns, by position."""
    weights: RowWeights | None = None
    held_out: HeldOut | None = None
    """Of a sealed join. Without it, the client-only model is fitted beside the joint one."""
    absent: Fixed | None = None
    """For each column, the training rows in which it is zero for lack of a record. For the guards."""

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


def owned(engine: Engine, shape: Shape) -> Integers:
    """(sides, columns): 1 where the side owns the feature. The intercept is nobody's."""
    return np.asarray(np.equal.outer(engine.sides, [*shape.owners[:-1], ""]), np.uint64)
