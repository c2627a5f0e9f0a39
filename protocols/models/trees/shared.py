"""Boosting on the rows of a join, in shares mod 2^32. All parties run this."""

from collections.abc import Mapping, Sequence

import numpy as np

from protocols.arrays import Floats
from protocols.crypto.matrices import dots
from protocols.models.trees.boosting import Owner
from protocols.models.trees.forest import Split, members
from protocols.models.trees.plan import GRADIENT_BITS, LEAF_ROWS, MASS_WEIGHT, ROW_BOUND, SEARCH_ROWS, Plan
from protocols.mpc import bins as binning
from protocols.mpc import choosing, curves
from protocols.mpc.comparing import absolute, below, clamp
from protocols.mpc.fixed import UNBOUNDED, Fixed, Masked, concatenate, mask, product, stack
from protocols.mpc.noising import Allowance

_RING = 32
MATRIX_ENTRIES = 1 << 28  # 2 GB at a side.
_SETTLED = 10
"""Beyond this logit, a probability rounds to 0 or 1."""


class _Columns:
    """One owner's bins: as bytes for all rows, and as a 0/1 matrix for those on which splits are searched."""

    def __init__(self, bins: Fixed, widths: list[int], searched: int, owner: str) -> None:
        [self.bytes] = mask(bins.map(np.transpose))
        self.matrix = binning.matrix(bins[:searched], widths, bins.engine.holder_for(owner))
        self.first_width = widths[0]
        starts, own_widths = (
            np.repeat(own, widths)[:, None] for own in (np.cumsum([0, *widths[:-1]]), widths)
        )
        self.places = starts + np.arange(choosing.SET_SIZE) % own_widths
        """For each candidate split, where its column's bins lie in the matrix."""
        self.exists = np.arange(choosing.SET_SIZE) < own_widths


class SharedRows:
    def __init__(
        self,
        plan: Plan,
        owners: Mapping[str, Owner],
        bins: Mapping[str, Fixed],
        labels: Fixed,
        weights: Fixed,
    ) -> None:
        """A label is exactly 0 or 1, or a number. A weight is from 0 to 1."""
        self._plan, self._engine, self._allowance = plan, labels.engine, Allowance(plan.rho)
        entries = sum(sum(owner.widths) for owner in owners.values())
        self._searched = min(len(labels), SEARCH_ROWS, MATRIX_ENTRIES // entries)
        self._columns = {
            name: _Columns(bins[name], owner.widths, self._searched, name)
            for name, owner in owners.items()
            if owner.widths
        }
        self._ones = Masked.public(self._engine, np.ones(len(labels)), 0, _RING)
        [self._labels] = mask(labels.narrowed(0 if plan.logistic else plan.score_bits, _RING))
        [coarse] = mask(weights.narrowed(min(weights.fraction, GRADIENT_BITS), _RING))
        # A product with a fractional weight must be truncated, which takes the larger ring.
        [self._weights] = mask(weights) if weights.fraction else [coarse]
        self._fixed_terms = [] if plan.logistic else [coarse]
        """What is summed for each leaf beside the gradient: a number's mass, and weighted rows' count."""
        self._counted = coarse
        if plan.exact and weights.fraction:
            self._counted = (~below(weights, (2.0**-weights.fraction,))[0]).masked(_RING)
            self._fixed_terms.append(self._counted)
        self.scores = self._logits = Fixed.public(self._engine, np.zeros(len(labels)), plan.score_bits, _RING)
        self.parts = dict.fromkeys(owners, self.scores)
        """What each owner's trees have added."""

    def has_both_classes(self) -> bool:
        """Tells all parties whether each class has enough rows. It serves only `exact`."""
        positives = (self._labels * self._counted).sum(keepdims=True)
        [few] = below(concatenate([positives, self._counted.sum(keepdims=True) - positives]), (LEAF_ROWS,))
        return (~few[:1] & ~few[1:]).announce()

    def _residuals(self) -> Fixed:
        if not self._plan.logistic:
            gaps, clip = self._labels - self.scores, self._plan.clip
            return clamp(gaps, below(gaps, (-clip, clip)), clip) / clip
        # The sigmoid's table ends at 16. A copy of the scores is clamped whenever it might reach that.
        if self._logits.bound > curves.SATURATED:
            under = below(self.scores.narrowed(0, 11), (-_SETTLED, _SETTLED))
            self._logits = clamp(self.scores, under, _SETTLED + self._engine.rounding)
        return (self._labels - curves.coarse_sigmoid(self._logits, GRADIENT_BITS)).within(1)

    def begin(self, owner: str) -> None:
        residuals = self._residuals()
        if self._weights.ring == _RING:
            gradients = residuals * self._weights
        else:
            gradients = (residuals.widened() * self._weights).narrowed(GRADIENT_BITS, _RING)
        self._terms = stack([*mask(gradients.within(ROW_BOUND)), *self._fixed_terms])[:, None]
        """(terms, leaves, rows): each row's terms, in the leaf that it had before the last split."""
        self._owner, self._sides = owner, list[Masked]()

    def _update_histograms(self) -> None:
        """Only the right leaves take a product with the matrix. The left ones are what remains."""
        if self._sides:
            [new] = mask(self._terms * self._sides[-1])
            self._terms = concatenate([self._terms - new, new], axis=1).within(ROW_BOUND)
        else:
            new = self._terms
        found = binning.histograms(self._columns[self._owner].matrix, new[0, :, : self._searched], UNBOUNDED)
        self._histograms: Fixed = concatenate([self._histograms - found, found]) if self._sides else found

    def best(self, candidates: Sequence[Split]) -> int:
        columns, bound = self._columns[self._owner], self._searched * ROW_BOUND
        self._update_histograms()
        if self._sides:
            [histograms] = mask(self._histograms)
        else:
            table = Fixed.private(
                self._engine, self._owner, members(candidates) * columns.exists, 0, 1, _RING
            )
            histograms, self._candidates = mask(self._histograms, table)
        rights = product(
            lambda sums, table: np.einsum("lcb,cb->lc", sums, table),
            histograms[:, columns.places],
            self._candidates,
            UNBOUNDED,
        )
        lefts = histograms[:, : columns.first_width].sum(keepdims=True) - rights
        sizes = absolute(concatenate([lefts, rights]).within(bound))
        scores = sizes.within(UNBOUNDED).sum(axis=0).within(bound)
        if not self._plan.exact:
            scores = self._allowance.contenders(scores, self._plan.reach, self._plan.split_part)
        [place] = choosing.argmax(scores).open(self._owner)
        return int(place)

    def divide(self, split: Split) -> None:
        right = choosing.is_among(self._columns[self._owner].bytes, self._owner, split.column, split.right)
        self._sides.append(right.masked(_RING))

    def _leaf_sums(self) -> Fixed:
        """Gradients, masses and any counts. The last split is the other factor of a dot product."""
        factors, last = self._ones[None], self._sides[-1:]
        if last:
            factors = stack([self._ones - last[0], last[0]])
        if self._plan.logistic:  # A gradient's sign is its label's, which makes the mass a dot product too.
            positive = self._labels[None]
            if last:
                [both] = mask(self._labels * last[0])
                positive = stack([self._labels - both, both])
            factors = concatenate([factors, positive * 2 - factors])
        terms = self._terms.map(lambda part: part.reshape(-1, part.shape[-1]))
        blocks = [slice(start, start + SEARCH_ROWS) for start in range(0, len(self._ones), SEARCH_ROWS)]
        bound = min(len(self._ones), SEARCH_ROWS) * ROW_BOUND
        sums = (
            stack([product(dots, factors[:, own], terms[:, own], bound) for own in blocks]).widened().sum(0)
        )
        shape = -1, 1 + len(last), *self._terms.shape[:2]  # Plain or signed; last side; term; earlier leaf.
        sums = sums.map(
            lambda part: part.reshape(shape).swapaxes(1, 2).reshape(-1, shape[2], 1 << len(self._sides))
        )
        return concatenate([sums[:, 0], sums[0, 1:]])

    def sums(self) -> Floats:
        plan, sums = self._plan, self._leaf_sums()
        if plan.exact:
            return _without_small_leaves(sums).open(self._owner)
        weighted, part = stack([sums[0], sums[1] / (1 / MASS_WEIGHT)]), plan.leaves_part(not self._sides)
        opened = self._allowance.noised(weighted, plan.leaves_reach, part).open(self._owner)
        return np.array([opened[0], opened[1] / MASS_WEIGHT])

    def add(self, leaves: Floats, bound: float) -> None:
        steps = Fixed.private(self._engine, self._owner, leaves, self._plan.score_bits, bound, _RING)
        if self._sides:
            steps = choosing.entry_at(steps, self._sides)
            self.parts[self._owner] += steps
        self.scores, self._logits = self.scores + steps, self._logits + steps


def _without_small_leaves(sums: Fixed) -> Fixed:
    """Small leaves are poured into the first large one. Zeroed, they would be the total less the rest."""
    [small] = below(sums[-1].narrowed(1, 26), (LEAF_ROWS,))
    ones = Fixed.public(sums.engine, np.ones(sums.shape[1]))
    poured = small * stack([*sums[:2], ones.ldexp(-sums.fraction)])
    large_so_far = (ones - poured[2].ldexp(sums.fraction)).within(1).map(np.cumsum, len(ones))
    [none_yet] = below(large_so_far.narrowed(0, 8), (1,))
    total = poured[:2].sum(keepdims=True).map(lambda part: np.repeat(part, sums.shape[1], axis=1))
    given = (~none_yet * total).map(lambda part: np.diff(part, prepend=np.uint64(0)))
    return sums[:2] - poured[:2] + given
