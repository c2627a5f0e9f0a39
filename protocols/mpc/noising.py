"""Differential privacy on shares. The dealer adds noise to its share: no side knows it, and none is sent."""

import math
from typing import Literal

import numpy as np

from protocols.mpc.fixed import Fixed, concatenate
from protocols.privacy.accounting import deviation_for

_TAIL = 12  # Deviations that a bound leaves room for. Noise goes further once in 10^32 draws.
GUMBEL_TAIL = 37  # Scales. No draw from 52 bits goes further.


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
        return _with_noise(values, "gaussian", deviation_for(sensitivity, self.take(part)), _TAIL)

    def noised_symmetric(self, matrix: Fixed, sensitivity: float, part: float = 1.0) -> Fixed:
        """`noised` and then averaged with its transpose, from half as many draws.

        An entry above the diagonal counts twice in the Frobenius norm, so its noise needs half the variance.
        """
        deviation, size = deviation_for(sensitivity, self.take(part)), len(matrix)
        rows, columns = np.triu_indices(size, 1)
        diagonal = _with_noise(matrix.map(np.diagonal), "gaussian", deviation, _TAIL)
        upper = _with_noise(matrix[rows, columns], "gaussian", deviation / math.sqrt(2), _TAIL)
        places = np.diag(np.arange(size))
        places[rows, columns] = places[columns, rows] = size + np.arange(len(rows))
        return concatenate([diagonal, upper])[places]

    def contenders(self, scores: Fixed, sensitivity: float, part: float) -> Fixed:
        """With Gumbel noise of scale b: the place of the largest, and no more, may be opened.

        One person must move no score by over `sensitivity`, less a unit of its grid. This exponential
        mechanism has a range of 2 sensitivity / b, and so costs (sensitivity / b)^2 / 2 (Cesar and Rogers).
        """
        return _with_noise(scores, "gumbel", deviation_for(sensitivity, self.take(part)), GUMBEL_TAIL)


def _with_noise(values: Fixed, kind: Literal["gaussian", "gumbel"], scale: float, tail: float) -> Fixed:
    share = values.own
    if values.engine.is_dealer:
        from protocols.privacy import noise  # Sides are spared its import.

        draw = noise.gaussian if kind == "gaussian" else noise.gumbel
        share = share + draw(math.ldexp(scale, values.fraction), *values.shape).astype(share.dtype)
    return values.holding(share, values.bound + tail * scale)
