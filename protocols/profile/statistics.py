"""IV, KS and PSI from counts by bin. Each compares two classes of rows: `counts` is (2, bins).

Noise raises all three. Adding as much again shows by how much, and that is taken off: the method of
simulation and extrapolation.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from protocols.arrays import Floats
from protocols.tables.encode.encoding import MAX_BINS
from protocols.tables.stability import EMPTY_BIN, gaps, psi_terms

Z_95 = 1.96
_REPLICAS = 200
_READABLE = 3  # A group of bins has so many deviations of its noise in each class.
_LEAST_GROUPS = 4
_DRAWS = np.random.default_rng(0).standard_normal((_REPLICAS // 2, 2, MAX_BINS))
_NORMAL = np.concatenate([_DRAWS, -_DRAWS])
"""Simulated noise, in antithetic pairs. The counts are open already, so a fixed seed will do."""


class Estimate(NamedTuple):
    value: float | None
    interval: tuple[float, float] | None = None
    """Of the noise alone, at 95%."""


def _groups(counts: Floats, kinds: Sequence[str], deviations: Floats) -> list[list[int]]:
    """Bins, merged until their counts stand out from the noise. What never does is left out."""
    totals = counts.sum(axis=1)
    classes = [*zip(counts.tolist(), totals.tolist(), deviations.tolist(), strict=True)]
    everyone = float(totals.sum())

    def readable(group: list[int]) -> bool:
        found = [sum(own[place] for place in group) for own, _, _ in classes]
        for count, (_, total, deviation) in zip(found, classes, strict=True):
            noise = deviation * math.sqrt(len(group))
            if max(count - noise, sum(found) * total / everyone) < min(
                _READABLE * noise, total / _LEAST_GROUPS
            ):
                return False
        return True

    runs: list[list[int]] = [[]]
    for place in (place for place, kind in enumerate(kinds) if kind == "range"):
        runs[-1].append(place)
        if readable(runs[-1]):
            runs.append([])
    runs[-2:] = [[place for run in runs[-2:] for place in run]]
    others = [place for place, kind in enumerate(kinds) if kind != "range"]
    alone = [place for place in others if readable([place])]
    rest = [place for place in others if place not in alone]
    return [own for own in (*runs, *([place] for place in alone), rest * readable(rest)) if own]


def _corrected(
    statistic: Callable[[Floats], Floats], counts: Floats, noise: Floats
) -> tuple[float, float, float]:
    """A statistic whose bias is in proportion to the noise's variance: its value, and its interval's ends."""
    replicas = statistic(counts + noise * _NORMAL[..., : counts.shape[1]])
    value, reach = 2 * float(statistic(counts)) - replicas.mean(), Z_95 * replicas.std()
    return max(value, 0), max(value - reach, 0), max(value, 0) + reach


def divergence(counts: Floats, kinds: Sequence[str], deviations: Floats) -> Estimate:
    """sum((p - q) log(p / q)): the IV between good and bad rows, or the PSI between two segments.

    `deviations` are those of the noise on each class's counts.
    """
    if not _comparable(counts, deviations):
        return Estimate(None)
    if not deviations.any():
        return Estimate(float(np.maximum(psi_terms(counts), 0).sum()))
    groups = _groups(counts, kinds, deviations)
    if not groups:
        return Estimate(None)
    merged = np.column_stack([counts[:, group].sum(axis=1) for group in groups])
    noise = deviations[:, None] * np.sqrt([len(group) for group in groups])
    floor = np.maximum(noise / 2, EMPTY_BIN)
    value, *ends = _corrected(lambda own: psi_terms(own, floor).sum(axis=-1), merged, noise)
    return Estimate(value, (ends[0], ends[1]))


def ks(counts: Floats, kinds: Sequence[str], deviations: Floats) -> Estimate:
    """The widest gap between the two classes' cumulative shares.

    Ranges keep their order, and any other bin goes to the end at which it widens the gap.
    """
    if not _comparable(counts, deviations):
        return Estimate(None)
    ordered = np.array(kinds) == "range"

    def squared(own: Floats) -> Floats:
        signed = np.stack([gaps(own), -gaps(own)])
        widest = signed[..., ordered].cumsum(axis=-1).max(axis=-1, initial=0)
        return np.asarray((widest + np.maximum(signed[..., ~ordered], 0).sum(axis=-1)).max(axis=0) ** 2)

    if not deviations.any():
        return Estimate(math.sqrt(squared(counts)))
    value, low, high = (math.sqrt(min(own, 1)) for own in _corrected(squared, counts, deviations[:, None]))
    return Estimate(value, (low, high))


def _comparable(counts: Floats, deviations: Floats) -> bool:
    """Whether both classes have rows, beyond doubt."""
    return bool((counts.sum(axis=1) > _READABLE * deviations * math.sqrt(counts.shape[1])).all())


def rate(part: float, whole: float, deviation: float = 0) -> Estimate:
    """`deviation` is that of the noise on `part`."""
    if whole <= 0:
        return Estimate(None)
    value, low, high = (min(max((part + side * Z_95 * deviation) / whole, 0), 1) for side in (0, -1, 1))
    return Estimate(value, (low, high) if deviation else None)
