"""Costs in zero-concentrated differential privacy (zCDP), where they add up, and their (epsilon, delta).

rho-zCDP gives, for every order a > 1 (Canonne, Kamath and Steinke's conversion):

    epsilon = a rho + log(1 - 1/a) - (log(delta) + log(a)) / (a - 1)

OpenDP has this too, but a side would spend longer importing it than on a small join. Tests compare the two.
"""

import math
from dataclasses import dataclass

import numpy as np

DELTA = 1e-6
_ORDERS = 1 + np.geomspace(1e-4, 1e4, 2000)
_SLACK = np.log1p(-1 / _ORDERS) - np.log(DELTA * _ORDERS) / (_ORDERS - 1)


@dataclass(frozen=True)
class Cost:
    """Of one output. An exact output's `rho` is infinite."""

    rho: float
    delta: float = 0.0
    """The chance that truncated noise lands where only one of two neighbouring tables could put it."""


UNBOUNDED = Cost(math.inf)


def epsilon_of(rho: float) -> float:
    return max(0.0, float(np.min(_ORDERS * rho + _SLACK)))


def rho_of(epsilon: float) -> float:
    """The most that stays within `epsilon`, cut to nine decimals so that all machines agree on it."""
    return math.floor(1e9 * np.max((epsilon - _SLACK) / _ORDERS)) / 1e9


def deviation_for(sensitivity: float, rho: float) -> float:
    """Of Gaussian noise that costs `rho`, on integers that one person moves by this much in L2 norm."""
    return sensitivity / math.sqrt(2 * rho)
