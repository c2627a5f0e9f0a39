"""Differential privacy on shares. The dealer adds noise to its share: no side knows it, and none is sent."""

import math

import numpy as np

from protocols.mpc.fixed import Fixed
from protocols.privacy.accounting import deviation_for

_TAIL = 12  # Deviations that a bound leaves room for. Noise goes further once in 10^32 draws.


class Allowance:
    """The zCDP cost that was charged for some rows, which a computation hands out in parts.

    Rows that no other allowance covers, such as the held-out ones, get one of their own at the full cost.
    """

    def __init__(self, rho: float) -> None:
        self.rho, self._left = rho, 1.0

    def take(self, part: float) -> float:
        """The rho of this part, for a mechanism that is about to use it."""
        self._left -= part
        if not part > 0 or self._left < -1e-12:
            raise ValueError("the mechanisms cost more than was charged")
        return self.rho * part

    def deviation(self, sensitivity: float, part: float = 1.0) -> float:
        """Of the noise that `noised` would add."""
        return deviation_for(sensitivity, self.rho * part)

    def noised(self, values: Fixed, sensitivity: float, part: float = 1.0) -> Fixed:
        """With discrete Gaussian noise on their finest grid. Round them afterwards, never before.

        One person must move the values by at most `sensitivity` in L2 norm, whatever the data.
        """
        deviation, share = deviation_for(sensitivity, self.take(part)), values.own
        if values.engine.is_dealer:
            from protocols.privacy import noise  # Sides are spared its import.

            drawn = noise.gaussian(math.ldexp(deviation, values.fraction), *values.shape)
            share = share + drawn.view(np.uint64).astype(share.dtype)
        return values.holding(share, values.bound + _TAIL * deviation)
