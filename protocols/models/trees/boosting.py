"""The boosting loop, which runs alike on shares and in the clear, and each owner's part in it.

A row's gradient is its weight times its residual, from -1 to 1. A split's score is the sum, over the leaves
that it makes, of the absolute sum of gradients. A row's *mass* stands in for its Hessian: for a number, its
weight; for two classes, its absolute gradient, whose mean is 2 p (1 - p) times the weight.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Protocol

import numpy as np

from protocols.arrays import Floats
from protocols.models.trees.forest import Forest, Split, Tree
from protocols.models.trees.plan import Plan
from protocols.tables.encode.encoding import MAX_BINS, NO_RECORD, Column

_ALL_BINS = (1 << MAX_BINS) - 1
_RIDGE, _RIDGE_PER_NOISE = 1, 3
_POOLING_PASSES = 20
LARGEST_START = 8


@dataclass(frozen=True)
class Owner:
    """What an owner brings to its turns. Every other party has its `widths` alone."""

    widths: list[int]
    """For each column, how many candidate splits are scored."""
    columns: Sequence[Column] = ()
    directions: Mapping[str, int] = field(default_factory=dict)
    """1 for a column with which the score may only rise, and -1 for one with which it may only fall."""
    may_lack_records: bool = False


class Rows(Protocol):
    """The training rows, with their scores so far and the tree that is growing."""

    def begin(self, owner: str) -> None:
        """Take the gradients, and put all rows into one leaf."""

    def best(self, candidates: Sequence[Split]) -> int:
        """The place of the best split. Only the owner learns it."""

    def divide(self, split: Split) -> None: ...

    def sums(self) -> Floats:
        """Each leaf's gradient, and each leaf's mass. Only the owner learns them."""

    def add(self, leaves: Floats, bound: float) -> None:
        """Add the owner's leaves to the scores."""


class _Grower:
    """An owner's side of its turns. At any other party, it yields placeholders of the right sizes."""

    def __init__(self, plan: Plan, owner: Owner) -> None:
        self._plan, self._owner, self._columns = plan, owner, owner.columns
        self._bins = [
            (sum(not own.ordered for own in column.bins), len(column.bins)) for column in owner.columns
        ]
        """For each column: where its ordered bins begin and end."""
        self._banned = set[tuple[int, int]]()
        self.trees = list[Tree]()

    def candidates(self) -> list[Split]:
        """Each bin that has no order against the rest, and each threshold. Repeats fill a column's width."""
        if not self._columns:
            return [Split(column=0, right=0)] * sum(self._owner.widths)
        candidates = list[Split]()
        for place, ((first, count), width) in enumerate(zip(self._bins, self._owner.widths, strict=True)):
            # At a threshold, the bins that have no order go left and right in turn.
            unordered = (1 << first) - 1 if len(self.trees) % 2 else 0
            rights = [1 << own for own in range(NO_RECORD + (not self._owner.may_lack_records), first)]
            rights += [_ALL_BINS >> own << own | unordered for own in range(first + 1, count)]
            allowed = [own for own in rights if (place, own >> first) not in self._banned]
            candidates += islice(cycle(Split(column=place, right=own) for own in allowed), width)
        return candidates

    def _direction(self, split: Split) -> int:
        """Only a threshold has one."""
        if not self._columns or not split.right >> self._bins[split.column][0]:
            return 0
        return self._owner.directions.get(self._columns[split.column].name, 0)

    def finish(self, splits: list[Split], sums: Floats) -> Floats:
        """A tree's leaves: Newton steps, with a ridge that matches the noise."""
        plan, masses = self._plan, np.maximum(sums[1], 0)
        hessians = masses / plan.largest_step + (_RIDGE + _RIDGE_PER_NOISE * plan.leaf_noise()) / plan.clip
        steps = (sums[0] / hessians).clip(-plan.largest_step, plan.largest_step)
        directions = [self._direction(split) for split in splits]
        leaves = _on_grid(plan, plan.rate * _monotone(steps, hessians, directions))
        for level, (split, direction) in enumerate(zip(splits, directions, strict=True)):
            # A split that its constraint undoes would keep its score, and win again and again.
            if direction * (np.diff(_pairs(steps, level), axis=1)[:, 0] * _spreads(masses, level)).sum() < 0:
                self._banned.add((split.column, split.right >> self._bins[split.column][0]))
        self.trees.append(Tree(splits=splits, leaves=leaves.tolist(), masses=masses.tolist()))
        return leaves

    def forest(self, start: float, shift: float, scale: float) -> Forest:
        gains = defaultdict[str, float](float)
        for tree in self.trees:
            for level, split in enumerate(tree.splits):
                gaps = np.diff(_pairs(tree.leaves, level), axis=1)[:, 0]
                gains[self._columns[split.column].name] += float(
                    (_spreads(tree.masses, level) * gaps**2).sum()
                )
        total, names = sum(gains.values()) or 1, [column.name for column in self._columns]
        importances = {name: gains[name] / total for name in sorted(names, key=lambda name: -gains[name])}
        return Forest(
            logistic=self._plan.logistic,
            trees=self.trees,
            start=shift + scale * start,
            scale=scale,
            importances=importances,
        )


def _on_grid(plan: Plan, values: Floats) -> Floats:
    """So that the stored leaves are just those that were added in shares. None grows."""
    return np.ldexp(np.trunc(np.ldexp(values, plan.score_bits)), -plan.score_bits)


def _pairs(leaves: Sequence[float] | Floats, level: int) -> Floats:
    """The leaves, with the sides of one level's split along axis 1."""
    return np.reshape(leaves, (-1, 2, 1 << level))


def _spreads(masses: Sequence[float] | Floats, level: int) -> Floats:
    """For each pair of leaves, the sum of squares that a gap of 1 between them makes."""
    pairs = _pairs(masses, level)
    return np.asarray(pairs.prod(axis=1) / np.maximum(pairs.sum(axis=1), 1))


def _monotone(steps: Floats, weights: Floats, directions: list[int]) -> Floats:
    """Pool each pair of leaves that is in the wrong order. A running maximum removes what is left of it."""
    steps, levels = steps.copy(), [(level, sign) for level, sign in enumerate(directions) if sign]
    for level, sign in levels * _POOLING_PASSES:
        pairs, own = _pairs(steps, level), _pairs(weights, level)
        means = (pairs * own).sum(axis=1, keepdims=True) / own.sum(axis=1, keepdims=True)
        pairs[:] = np.where(sign * np.diff(pairs, axis=1) < 0, means, pairs)
    for level, sign in levels:
        pairs = _pairs(steps, level)
        pairs[:] = sign * np.maximum.accumulate(sign * pairs, axis=1)
    return steps


def _start(plan: Plan, gradient: float, mass: float) -> Floats:
    """The log-odds, or the mean. With all scores at zero, mass and gradient add up to a class's weight."""
    if plan.logistic:
        least = max(plan.leaf_noise(start=True), 1)
        start = np.log(max(mass + gradient, least) / max(mass - gradient, least))
    else:
        start = plan.clip * gradient / max(mass, abs(gradient), 1)
    return _on_grid(plan, np.clip([start], -LARGEST_START, LARGEST_START))


def boost(
    plan: Plan, rows: Rows, owners: Mapping[str, Owner], seat: str, shift: float = 0, scale: float = 1
) -> Forest:
    """Owners take turns. The last of them has the label, and the starting score.

    The result holds `seat`'s trees. A label of x stands for `shift + scale * x`.
    """
    growers = {name: _Grower(plan, owner) for name, owner in owners.items()}
    rows.begin([*owners][-1])
    start = _start(plan, *rows.sums()[:, 0])
    rows.add(start, LARGEST_START)
    for name in islice(cycle(name for name in owners if owners[name].widths), plan.trees):
        candidates, splits = growers[name].candidates(), []
        rows.begin(name)
        for _ in range(plan.depth):
            splits.append(candidates[rows.best(candidates)])
            rows.divide(splits[-1])
        rows.add(growers[name].finish(splits, rows.sums()), plan.rate * plan.largest_step)
    return growers.get(seat, _Grower(plan, Owner([]))).forest(float(start[0]), shift, scale)
