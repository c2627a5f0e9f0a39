"""What a party brings to the computation. The columns are the provider's, the client's, then the label."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from protocols.mpc.engine import Shares
from protocols.tables.encode.encoding import EncodedColumn
from protocols.train.steps import Shape


@dataclass(frozen=True)
class Inputs:
    shape: Shape
    read: Callable[[int, int], Shares]
    """This party's shares of a range of rows, with a row of the result for each column."""
    own: dict[int, EncodedColumn]
    """The columns that this party owns, by position."""

    @classmethod
    def of_dealer(cls, shape: Shape) -> "Inputs":
        return cls(shape, lambda start, stop: np.zeros((shape.features + 1, stop - start), np.uint64), {})

    @property
    def label(self) -> EncodedColumn | None:
        return self.own.get(self.shape.features)
