"""The population stability index, sum((p - q) log(p / q)), between two classes of rows.

`counts` is (2, bins), after any leading axes. Between good and bad rows, the same sum is called IV.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Floats

EMPTY_BIN = 0.5
"""Stands in for a count of zero under a logarithm."""
_RARITY = 8


def _shares(counts: Floats, totals_of: Floats) -> Floats:
    return np.asarray(counts / np.maximum(totals_of.sum(axis=-1, keepdims=True), EMPTY_BIN))


def gaps(counts: Floats) -> Floats:
    """p - q, for each bin."""
    shares = _shares(counts, counts)
    return np.asarray(shares[..., 0, :] - shares[..., 1, :])


def woe(counts: Floats, floor: Floats | float = EMPTY_BIN) -> Floats:
    """log(p / q), for each bin. A count below `floor` is raised to it."""
    shares = _shares(np.maximum(counts, floor), counts)
    return np.asarray(np.log(shares[..., 0, :] / shares[..., 1, :]))


def psi_terms(counts: Floats, floor: Floats | float = EMPTY_BIN) -> Floats:
    return gaps(counts) * woe(counts, floor)


class Shift(NamedTuple):
    psi: float
    noise: float
    """What two samples of one population exceed about once in 3,000 times, at most."""


def between_samples(counts: NDArray[Any]) -> Shift:
    """Of exact counts. An empty sample shows no shift."""
    if not (sizes := counts.sum(axis=1)).all():
        return Shift(0.0, 0.0)
    smoothed = counts[:, counts.sum(axis=0) > 0] + EMPTY_BIN
    # Without a shift, PSI / (1/n + 1/m) is chi-squared. It exceeds d + 2 sqrt(d t) + 2 t with chance e^-t.
    freedom = smoothed.shape[1] - 1
    noise = float((1 / sizes).sum()) * (freedom + 2 * math.sqrt(freedom * _RARITY) + 2 * _RARITY)
    return Shift(float(psi_terms(smoothed).sum()), noise)
