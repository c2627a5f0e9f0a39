"""What owners add up in one round, and its fixed-point form."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from protocols.aggregate.design import Design, Mask
from protocols.aggregate.settings import Family
from protocols.aggregate.steps import Job, Request
from protocols.arrays import Floats
from protocols.crypto.summing import Integers

FRACTION_BITS = 35
"""That leaves 2^28 for a sum over all owners. Only sums are rounded, never single values."""
_HEADROOM = 64
DISTURBANCES = (0.003, 0.02)


class Tallies(NamedTuple):
    """Each as a sum over owners."""

    left_out: float
    with_offsets: float
    with_times: float


class Checks(NamedTuple):
    """Each as a sum over owners, of their own fits. `rounds` judges a single upload by them."""

    short: float
    """1 if it has too few events for its own fit to mean much."""
    roughness: float
    """Its rows, times about 1 / the events behind its weakest coefficient."""
    tails: float
    """Its rows, times the variance that single rows give to a standard error's change along a step."""
    parameters: float
    curvature: float


@dataclass
class Sums:
    moments: Floats | None = None
    """The sum of (z, y) (z, y)'."""
    tallies: Floats | None = None
    altered: Floats | None = None
    """The cells that the guards changed, in each column of the schema and in the label."""
    expansion: Floats | None = None
    """The loss's Hessian, with its gradient as a last column, and the loss in the corner."""
    disturbed: Floats | None = None
    """For each of `DISTURBANCES`, the owners whose noise could move a standard error by more than that."""
    checks: Floats | None = None
    spreads: Floats | None = None
    """For each entry of z, the owners' own weights b as the sums of a, a b and a b^2: see `own_fit`."""
    precisions: Floats | None = None
    """For each entry of z, the sums of b's precision, of the precision's slope s along b, and of s b."""


def _all(shape: int | tuple[int, int]) -> Mask:
    return np.ones(shape, bool)


class Layout:
    """The parts of `Sums` that a round has, in order, each with the entries that are sent and their unit."""

    def __init__(self, job: Job, round_number: int, family: Family | None, own_fit: bool) -> None:
        design = Design(job.table)
        triangle = np.triu(_all((design.size + 1, design.size + 1)))
        loss_unit = 1 if family == "logistic" else _HEADROOM * max(int(design.label.scale), 1)
        self._parts: dict[str, tuple[Mask, int]] = {}
        if round_number == 1:
            self._parts["moments"] = triangle, 1
        if round_number == 1 and not job.first_release:
            self._parts["tallies"] = _all(len(Tallies._fields)), 1
            self._parts["altered"] = _all(len(job.table.columns) + 1), 1
        if family:
            self._parts["expansion"] = triangle, loss_unit
        if family and not own_fit and not job.first_release:
            self._parts["disturbed"] = _all(len(DISTURBANCES)), 1
        if family and own_fit:
            self._parts["checks"] = _all(len(Checks._fields)), _HEADROOM
            self._parts["spreads"] = _all((3, design.size)), _HEADROOM**2
            self._parts["precisions"] = _all((3, design.size)), _HEADROOM * loss_unit
        self.entries = int(sum(sent.sum() for sent, _ in self._parts.values()))

    @classmethod
    def of(cls, job: Job, request: Request) -> "Layout":
        return cls(job, request.round, request.family, not request.weights)

    def to_integers(self, sums: Sums, limit: int) -> Integers:
        """Raises OverflowError unless all entries are within the limit."""
        parts = [getattr(sums, name)[sent] / unit for name, (sent, unit) in self._parts.items()]
        entries = np.rint(np.concatenate(parts) * 2.0**FRACTION_BITS)
        if not (np.abs(entries) < limit).all():
            raise OverflowError
        return np.asarray(entries, np.int64)

    def from_integers(self, entries: Integers) -> Sums:
        parts, rest = {}, entries / 2.0**FRACTION_BITS
        for name, (sent, unit) in self._parts.items():
            parts[name] = part = np.zeros(sent.shape)
            part[sent], rest = np.split(rest, [sent.sum()])
            if not sent.all():
                part += np.triu(part, 1).T
            part *= unit
        return Sums(**parts)
