"""The number of matches, hidden by a random number of filler rows. `noise.fillers` draws that number."""

import math
from dataclasses import dataclass

from protocols.privacy.accounting import UNBOUNDED, Cost, rho_of
from protocols.privacy.level import Level
from protocols.privacy.settings import DEFAULT_EPSILON

_DEVIATION = 5
_REACH = 6  # Deviations, on each side of the mean.
_EXACT_MINIMUM = 10
_MINIMUM_DEVIATIONS = 5  # An empty join gets this far about once in two million.


@dataclass(frozen=True)
class CountNoise:
    """A discrete Gaussian, drawn again until it lies within `0..most_fillers`."""

    deviation: int

    @classmethod
    def at(cls, level: Level) -> "CountNoise":
        """Below the default epsilon, a count keeps costing the same part of a model."""
        if level.exact:
            return cls(0)
        return cls(math.ceil(_DEVIATION * math.sqrt(max(1, rho_of(DEFAULT_EPSILON) / level.cost.rho))))

    @property
    def mean_fillers(self) -> int:
        return _REACH * self.deviation

    @property
    def most_fillers(self) -> int:
        return 2 * self.mean_fillers

    @property
    def cost(self) -> Cost:
        if not self.deviation:
            return UNBOUNDED
        # The chance of the outermost value. The weights within reach add up to over 2.5 deviations.
        edge = math.exp(-(_REACH**2) / 2) / (2.5 * self.deviation)
        return Cost(1 / (2 * self.deviation**2), edge)

    def estimate(self, noised: int, most: int) -> int:
        """Of the matches, from matches plus fillers. `most` is public, such as the size of the batch."""
        return max(0, min(noised - self.mean_fillers, most))

    def minimum(self, configured: int | None) -> int:
        if configured is not None:
            return configured
        return _MINIMUM_DEVIATIONS * self.deviation or _EXACT_MINIMUM

    def reaches(self, noised: int, minimum: int) -> bool:
        """Never test the exact count: a refusal would then tell one person's membership."""
        return max(0, noised - self.mean_fillers) >= minimum
