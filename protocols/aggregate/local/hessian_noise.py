"""Noise for the entries of a Hessian that few people feed.

Whoever is alone in a cell of two categories has an entry to themselves: their weight, which gives their score
to ten digits, and so their record. Such an entry gets Gaussian noise of about one row's size. The noise keeps
each level's total, so it hardly moves a standard error. It is not made by reweighting rows, since the
difference of two such Hessians would be those very rows. To keep the totals, it spills into other cells. An
empty cell would show that spill and nothing else, and so give the noise away, so it gets noise too.
"""

import secrets
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from protocols.aggregate.guards.rows import MIN_ROWS, Rows
from protocols.aggregate.local.likelihoods import Expansion
from protocols.aggregate.settings import MIN_OWNERS
from protocols.arrays import Floats
from protocols.tables.encode.encoding import MIN_LEVEL_ROWS
from protocols.tables.encode.expanding import unscaled

_ROWS_OF_NOISE = 1.0
"""The deviation for one person. For m people it is this over m."""
_ALLOWED_DISTURBANCE, _LEAST_PART = 0.006, 1 / 10
"""To move no standard error by more than that share, a cell may get as little as this part of its noise."""
_OVER_SPILL = 2  # A margin, as the empty cells' own noises partly cancel.
_BALANCING_PASSES = 3
_FIRST_LOOK = 256
_SAME = 1e-12


def _groups(rows: Rows) -> Iterator[tuple[int, NDArray[np.intp], float]]:
    """Each set of rows that has a row of the Hessian to itself: its word, its rows, and their size in it.

    Those are the levels, the rows with and without a flag, and the rows beside a number's usual value.
    """
    design = rows.design
    raws = unscaled(rows.values, design.encoding, len(design.words))
    for place, (word, raw) in enumerate(zip(design.words, raws, strict=True)):
        if word.source in design.groups:
            if raw.any():
                yield place, np.flatnonzero(raw), 1
            continue
        distinct, counts = np.unique(raw[:: len(raw) // _FIRST_LOOK + 1], return_counts=True)
        if 2 * counts.max() < counts.sum() or not (unusual := raw != distinct[counts.argmax()]).any():
            continue
        distances = np.abs(raw[unusual] - float(distinct[counts.argmax()])) / word.scale
        yield place, np.flatnonzero(unusual), distances.mean()
        if not np.ptp(distances):
            yield place, np.flatnonzero(~unusual), distances.mean()


class HessianNoise:
    def __init__(self, rows: Rows, expansion: Expansion) -> None:
        design, lift = rows.design, rows.design.lift()
        totals = (lift @ rows.moments[0, :-1]).round()
        moves = np.eye(len(design.words))  # How a row's words change when it joins a level.
        alias = np.arange(len(moves))  # Of two levels, each is 1 less the other, so they count as one word.
        for group in design.groups.values():
            held = [place for place in group if totals[place]]
            if len(held) == 2:
                alias[held[0]] = held[1]
            for place in held * (len(held) > 1):
                rest = [other for other in held if other != place]
                moves[rest, place] = -totals[rest] / totals[rest].sum()
        self._moves = np.vstack([np.zeros(len(moves)), moves[design.sent]])
        self._moves[expansion.hessian.diagonal() < _SAME * len(rows)] = 0  # Nobody feeds those.
        self._deviations, self._spills = np.zeros_like(moves), moves**2
        empty = np.zeros(moves.shape, bool)

        sources = np.array([word.source for word in design.words])
        for place, members, height in _groups(rows):
            first = lift @ rows.scaled(members[:_FIRST_LOOK])
            usual = np.quantile(first[:, : MIN_ROWS - 1], 0.5, axis=1, keepdims=True, method="lower")
            few = np.count_nonzero(np.abs(first - usual) > _SAME, axis=1) < MIN_LEVEL_ROWS
            if not (others := np.flatnonzero(few & (sources != sources[place]))).size:
                continue
            entries = rows.scaled(members)
            distances, weights = np.abs(lift[others] @ entries - usual[others]), expansion.curvatures[members]
            people = np.count_nonzero(distances > _SAME, axis=1)
            # An ordinary row's size, or these people's own where that is larger.
            size = height * distances @ np.maximum(weights, weights.mean()) / people.clip(1)
            deviations = _ROWS_OF_NOISE * size / people.clip(1) * (people < MIN_LEVEL_ROWS)
            np.maximum.at(self._deviations[alias[place]], alias[others], deviations)
            empty[alias[place], alias[others[people == 0]]] = True
        self._deviations = np.triu(np.maximum(self._deviations, self._deviations.T))
        self._empty = (empty | empty.T) & (self._deviations + self._deviations.T == 0)
        self.disturbance = 0.0
        """The share by which it could move a standard error, as far as this owner's rows tell."""
        if self._deviations.any():
            self._spare_standard_errors(expansion.hessian + rows.ridge[1])

    def _with_empty_cells(self, deviations: Floats) -> Floats:
        """So much that all empty cells together tell less of a cell's noise than its own deviation does."""
        covered = variances = deviations**2 + deviations.T**2
        for _ in range(_BALANCING_PASSES):
            spilt = self._spills @ covered @ self._spills.T * self._empty
            precisions = np.divide(1, spilt, out=np.zeros_like(spilt), where=spilt > 0)
            # For each cell, what the empty ones would show of it under noise of that variance.
            shown = variances * (self._spills.T @ precisions @ self._spills)
            covered = covered * shown  # So the next pass puts the noise where it is needed.
        return np.asarray(deviations + np.triu(_OVER_SPILL * np.sqrt(spilt * shown.max())))

    def _spare_standard_errors(self, hessian: Floats) -> None:
        """Lowers the noise in the cells where it weighs most, until it would hardly move a standard error."""
        covariance, full = np.linalg.inv(hessian), self._deviations
        reach = self._moves.T @ covariance
        shares, own = reach**2 / covariance.diagonal(), np.einsum("aj,ja->a", reach, self._moves)
        weights = full * np.sqrt(np.abs(np.outer(own, own)))
        for limit in weights.max() / 2 ** np.arange(0, 12, 0.5):
            parts = (limit / weights.clip(_SAME)).clip(_LEAST_PART, 1)
            self._deviations = self._with_empty_cells(full * parts)
            # At least three owners' rows stand behind each standard error.
            variances = (self._deviations**2 + self._deviations.T**2) / MIN_OWNERS
            first_order = np.sqrt(2 * np.einsum("aj,aj->j", variances @ shares, shares))
            self.disturbance = (3 * first_order + own @ variances @ shares).max() / 2
            if self.disturbance < _ALLOWED_DISTURBANCE:
                return

    def draw(self) -> Floats:
        """A symmetric matrix, to add to the Hessian."""
        noise, source = np.zeros_like(self._deviations), secrets.SystemRandom()
        cells = self._deviations > 0
        noise[cells] = [source.gauss(0, deviation) for deviation in self._deviations[cells]]
        half: Floats = self._moves @ noise @ self._moves.T
        return half + half.T
