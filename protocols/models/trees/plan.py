"""The public facts of boosting. They follow from the number of rows, the noise and the settings alone."""

import math
from dataclasses import dataclass

from protocols.privacy.accounting import deviation_for
from runtime.errors import RefusedError

GRADIENT_BITS = 12
ROW_BOUND = 1 + 4 * 2.0**-GRADIENT_BITS
"""The most that a row's gradient or weight can be, with all rounding."""
MASS_WEIGHT = 0.5
"""A leaf's mass matters less than its gradient, so it is scaled by this before both get the same noise."""
LEAF_ROWS = 10
"""Without noise, a leaf of less mass is poured into another: a row's mass is at most 1. Where rows have
weights of their own, they are counted instead."""
SEARCH_ROWS = 1 << 17
"""Splits are searched on so many rows at most, so that sums of gradients fit 32 bits."""
_MOST_NOISE = 3000  # On a split's score, which must fit 32 bits.
_SPLITS_PART, _LEAVES_PART, _START_PART = 0.6, 0.38, 0.02  # Of the cost.


@dataclass(frozen=True)
class Plan:
    logistic: bool
    trees: int
    depth: int
    rate: float
    """The part of its Newton step that a leaf takes."""
    rho: float
    """The cost, in zCDP. Infinite without noise."""
    reach: float
    """How far one person can move a sum: twice as far if the row changes, and is not just added."""

    @classmethod
    def choose(
        cls,
        logistic: bool,
        rows: int,
        rho: float = math.inf,
        changes: bool = False,
        trees: int | None = None,
        depth: int | None = None,
        owners: int = 2,
    ) -> "Plan":
        """Each further tree thins the budget of all, so noise allows fewer, with longer steps."""
        reach = ROW_BOUND * (1 + changes)
        signal = rows * math.sqrt(2 * rho) / reach  # The rows, in units of the noise on a single sum.
        trees = trees or owners * max(round(min(math.sqrt(signal) / 2, 100) / owners), 3)
        depth = depth or (2 if signal < 3000 else 3 if signal < 50_000 else 4)
        # The more rows, the further a model can go before it fits their noise.
        distance = min(max(6 * math.log10(max(rows, 1)) - 9, 6 if math.isinf(rho) else 18), 24)
        if deviation_for(reach, rho * _SPLITS_PART / (trees * depth)) > _MOST_NOISE:
            raise RefusedError("at this privacy.epsilon, so many splits would be noise", "lower train.trees.")
        return cls(logistic, trees, depth, min(distance / trees, 0.4), rho, reach)

    @property
    def exact(self) -> bool:
        return math.isinf(self.rho)

    @property
    def clip(self) -> float:
        """A gradient of 1 is a residual of this size. A larger one counts as this: Huber's loss."""
        return 1 if self.logistic else 8 if self.exact else 2

    @property
    def score_bits(self) -> int:
        return GRADIENT_BITS - int(math.log2(self.clip))

    @property
    def largest_step(self) -> float:
        return 2 if self.logistic else self.clip

    @property
    def split_part(self) -> float:
        """Of the cost, for each split."""
        return _SPLITS_PART / (self.trees * self.depth)

    def leaves_part(self, start: bool = False) -> float:
        """For the sums of a tree's leaves, or for those from which the starting score comes."""
        return _START_PART if start else _LEAVES_PART / self.trees

    @property
    def leaves_reach(self) -> float:
        """A row is in one leaf, with its gradient and its mass."""
        return self.reach * math.hypot(1, MASS_WEIGHT)

    def leaf_noise(self, start: bool = False) -> float:
        """The deviation on a sum of gradients."""
        return deviation_for(self.leaves_reach, self.rho * self.leaves_part(start))
