"""Counts of the rows that were scored, and how far they lie from those of training."""

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.models.evaluation.estimates import Histogram, mid_ranks
from protocols.models.model import ModelHalf
from protocols.roles import CLIENT
from protocols.tables import stability
from protocols.tables.encode.encoding import MAX_BINS
from protocols.tables.encode.expanding import Binning

LEAST_ROWS = 100
SHIFTED = 0.1
"""The PSI from which a shift is commonly looked into."""
_GROUPS = 10
_READABLE = 4  # A group weighs so many deviations of its noise, on average.
Counts = dict[str, NDArray[np.int64]]
Marks = NDArray[np.bool_]


class _Trained(NamedTuple):
    """A distribution at training."""

    weights: Floats
    edges: Floats = np.empty(0)
    deviation: float = 0
    """Of the noise on each weight."""
    unordered: int = 0
    """So many bins, at the start, are no intervals."""

    @classmethod
    def of(cls, histogram: Histogram) -> "_Trained":
        return cls(np.array(histogram.weights), np.array(histogram.edges), histogram.deviation)

    def counts(self, scores: Floats) -> NDArray[np.int64]:
        return np.bincount(self.edges.searchsorted(scores, "right"), minlength=len(self.weights))

    def shift(self, counts: NDArray[np.int64]) -> stability.Shift | None:
        """Intervals are merged into ten groups of about equal weight, or as many as stand out from the noise.

        What the noise adds to the PSI on average is taken off.
        """
        total, intervals = self.weights.sum(), np.maximum(self.weights[self.unordered :], 0)
        # A group has total / size of the weight, and the noise of bins / size bins.
        readable = (total / _READABLE / self.deviation) ** 2 / len(counts) if self.deviation else _GROUPS
        if counts.sum() < LEAST_ROWS or total < 1 or (size := int(min(readable, _GROUPS))) < 2:
            return None
        ranks = mid_ranks(intervals) if intervals.any() else intervals
        groups = np.r_[: self.unordered, self.unordered + (size * ranks).astype(int).clip(0, size - 1)]
        groups = np.unique(groups, return_inverse=True)[1]
        variances = np.bincount(groups) * self.deviation**2
        trained, scored = (np.bincount(groups, own) for own in (self.weights, counts))
        trained = np.maximum(trained, variances**0.5)
        relative = variances / np.maximum(trained, 1)  # To a count's own variance from sampling.
        psi = stability.between_samples(np.array([trained, scored])).psi
        bias = (relative * (1 - trained / trained.sum())).sum() / trained.sum()
        # Noised counts tell as much as exact ones of a smaller sample.
        noise = stability.between_samples(np.array([trained / (1 + relative.mean()), scored])).noise
        return stability.Shift(max(psi - float(bias), 0.0), noise)


class Drift:
    """Only counts are kept, so its size does not grow."""

    def __init__(self, half: ModelHalf, providers: Sequence[str], binning: Binning) -> None:
        self._binning = binning
        self._half, self._providers, self._names = half, providers, half.novelty.names
        self._counts: Counts = {}
        self._scores: dict[str, _Trained] = {}
        """The whole score's, under the empty name, and each owner's part's."""
        self._columns: list[_Trained] = []
        if reference := half.reference:
            self._scores[CLIENT] = _Trained(np.array(reference.part), np.array(reference.edges))
            self._columns = [
                _Trained(np.array(weights), unordered=sum(not own.ordered for own in column.bins))
                for weights, column in zip(reference.columns, half.encoding.feature_columns, strict=True)
            ]
        if evaluation := half.record and half.record.evaluation:
            for name, histogram in {"": evaluation.joint.histogram, **evaluation.parts}.items():
                if histogram.edges:
                    self._scores[name] = _Trained.of(histogram)

    def _histogram(self, owner: str, scores: Floats) -> Counts:
        return {f"part {owner}": self._scores[owner].counts(scores)} if owner in self._scores else {}

    def count_own(self, values: Floats, scores: Floats, unseen: Marks, out_of_range: Marks) -> Counts:
        """The client's columns, in the shape (columns, rows), and its part."""
        counts = {"unseen": unseen.sum(axis=1), "out of range": out_of_range.sum(axis=1)}
        if self._columns:
            cells = self._binning(values) + MAX_BINS * np.arange(len(values))
            counts["columns"] = np.bincount(cells.ravel(), minlength=MAX_BINS * len(values))
        return {"rows": np.array(len(scores)), **counts, **self._histogram(CLIENT, scores)}

    def count_provider(self, name: str, scores: Floats, held: Marks, unusual: Marks) -> Counts:
        answers = np.array([len(held), np.count_nonzero(held), np.count_nonzero(unusual)])
        return {f"answers {name}": answers, **self._histogram(name, scores[held])}

    def count_unavailable(self, names: Collection[str], rows: int) -> Counts:
        return {f"unavailable {name}": np.array(rows) for name in names}

    def count_totals(self, totals: Floats, found: Marks) -> Counts:
        """Of the same kind of rows as the model was measured on."""
        return self._histogram("", totals if self._half.keep == "all" else totals[found])

    def add(self, counts: Counts) -> None:
        """The counts are replaced whole, so that another thread may read or copy them at any time."""
        self._counts = summed([self._counts, counts])

    def copy(self) -> Self:
        return copy.copy(self)

    def since(self, earlier: Self) -> Self:
        """Of the rows that were scored after `earlier` was copied."""
        later = self.copy()
        later.add({key: -own for key, own in earlier._counts.items()})
        return later

    def report(self) -> dict[str, Any]:
        counts, names = self._counts, self._names
        rows, none = int(counts.get("rows", 0)), np.zeros(MAX_BINS * len(names), np.int64)
        answers = {name: counts.get(f"answers {name}", np.zeros(3, int)).tolist() for name in self._providers}
        parts = {
            name: self._scores[name].shift(counts[key]) if (key := f"part {name}") in counts else None
            for name in ("", CLIENT, *self._providers)
        }
        score, columns = (
            parts.pop(""),
            dict.fromkeys(names, None)
            | {
                name: trained.shift(own[: len(trained.weights)])
                for name, trained, own in zip(
                    names, self._columns, counts.get("columns", none).reshape(-1, MAX_BINS), strict=False
                )
            },
        )
        every = {"score": score, **parts, **{f"{CLIENT}:{name}": own for name, own in columns.items()}}

        def by_column(key: str) -> dict[str, int]:
            return {name: int(own) for name, own in zip(names, counts.get(key, none), strict=False) if own}

        return {
            "rows": rows,
            "hit_rate": {name: held / asked if asked else None for name, (asked, held, _) in answers.items()},
            "hit_rate_at_training": record.hit_rates if (record := self._half.record) else {},
            "unavailable": {name: int(counts.get(f"unavailable {name}", 0)) for name in self._providers},
            "unseen": by_column("unseen"),
            "out_of_range": by_column("out of range"),
            "unusual_at": {name: marked for name, (_, _, marked) in answers.items() if marked},
            "psi": {"score": score and score.psi, "parts": _psi(parts), "columns": _psi(columns)},
            "shifted": [name for name, own in every.items() if own and own.psi > SHIFTED + own.noise],
        }


def _psi(shifts: Mapping[str, stability.Shift | None]) -> dict[str, float | None]:
    return {name: None if own is None else own.psi for name, own in shifts.items()}


def summed(several: Sequence[Counts]) -> Counts:
    total: Counts = {}
    for counts in several:
        total |= {key: total[key] + own if key in total else own for key, own in counts.items()}
    return total
