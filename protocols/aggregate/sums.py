"""What owners add up in one round, and its fixed-point form."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from protocols.aggregate.design import Design
from protocols.aggregate.settings import Family
from protocols.aggregate.steps import Job, Request
from protocols.arrays import Floats
from protocols.crypto.summing import Integers

FRACTION_BITS = 35
"""That leaves 2^28 for a sum over all owners. Only sums are rounded, never single values."""
_HEADROOM = 64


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
    checks: Floats | None = None
    spreads: Floats | None = None
    """For each entry of z, the owners' own weights b as the sums of a, a b and a b^2: see `own_fit`."""
    precisions: Floats | None = None
    """For each entry of z, the sums of 1 / the variance of b, of that's slope s by b, and of s b."""


class Layout:
    def __init__(self, job: Job, round_number: int, family: Family | None, own_fit: bool) -> None:
        design = Design(job.table)
        square, self._units = (design.size + 1,) * 2, {"checks": _HEADROOM, "spreads": _HEADROOM**2}
        self.shapes: dict[str, tuple[int, ...]] = {}
        if round_number == 1:
            self.shapes["moments"] = square
        if round_number == 1 and not job.first_release:
            self.shapes |= {"tallies": (len(Tallies._fields),), "altered": (len(job.table.columns) + 1,)}
        if family:
            self.shapes["expansion"] = square
        if family and own_fit:
            self.shapes |= {"checks": (len(Checks._fields),), "spreads": (3, design.size)}
            self.shapes["precisions"] = (3, design.size)
        if family != "logistic":
            self._units["expansion"] = _HEADROOM * max(int(design.label.scale), 1)
        self._units["precisions"] = _HEADROOM * self._units.get("expansion", 1)
        self._sent = {
            name: np.triu(np.ones(shape, bool)) if name in ("moments", "expansion") else np.ones(shape, bool)
            for name, shape in self.shapes.items()
        }
        self.entries = int(sum(sent.sum() for sent in self._sent.values()))

    @classmethod
    def of(cls, job: Job, request: Request) -> "Layout":
        return cls(job, request.round, request.family, not request.weights)

    def to_integers(self, sums: Sums, limit: int) -> Integers:
        """Raises OverflowError unless all entries are within the limit."""
        parts = [getattr(sums, name)[sent] / self._units.get(name, 1) for name, sent in self._sent.items()]
        entries = np.rint(np.concatenate(parts) * 2.0**FRACTION_BITS)
        if not (np.abs(entries) < limit).all():
            raise OverflowError
        return np.asarray(entries, np.int64)

    def from_integers(self, entries: Integers) -> Sums:
        parts, rest = {}, entries / 2.0**FRACTION_BITS
        for name, sent in self._sent.items():
            parts[name] = part = np.zeros(sent.shape)
            part[sent], rest = np.split(rest, [sent.sum()])
            if not sent.all():
                part += np.triu(part, 1).T
            part *= self._units.get(name, 1)
        return Sums(**parts)
