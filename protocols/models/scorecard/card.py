"""One owner's part of a scorecard: whole points for the bins of its own columns."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.models.outline import kinds_of
from protocols.models.scorecard import BASE_ODDS, BASE_SCORE, PDO, BaseOdds, BaseScore, Pdo
from protocols.models.scorecard.binning import Binning
from protocols.tables.encode.encoding import Column, Encoding
from runtime.protocol.messages import Message
from runtime.store.migrations import Facts

MOST_TOTALS = 256


class Scale(Message):
    """points = base_score + pdo * log2(odds / base_odds), where odds are good to bad."""

    base_score: BaseScore = BASE_SCORE
    base_odds: BaseOdds = BASE_ODDS
    pdo: Pdo = PDO

    @property
    def factor(self) -> float:
        """Points lost for each unit of the bad class's logit."""
        return self.pdo / math.log(2)

    @property
    def offset(self) -> float:
        """The points at even odds."""
        return self.base_score - self.factor * math.log(self.base_odds)

    def points(self, logits: Floats) -> Floats:
        return np.rint(self.offset - self.factor * logits)


class Evidence(Facts):
    """For each bin, on the training rows. Only the client has it. A run's counts are in its first bin."""

    iv: float
    woe: list[float]
    good: list[float]
    bad: list[float]

    @classmethod
    def of(cls, binning: Binning, counts: Floats, bins: int) -> Self:
        good, bad = np.maximum(counts[:, :bins], 0).tolist()
        return cls(iv=binning.iv, woe=binning.woe[:bins].tolist(), good=good, bad=bad)


class CardColumn(Facts):
    name: str
    points: list[int]
    """For each of `Column.bins`."""
    evidence: Evidence | None = None


class Card(Facts):
    """An applicant's score is the sum of all owners' totals. A higher one is safer."""

    scale: Scale
    base_points: int | None
    """What each applicant starts with. Only the client has them."""
    columns: list[CardColumn]
    left_out: dict[str, str] = {}
    """At the client: each of its other columns -> why it has no points."""

    def sources(self, encoding: Encoding) -> list[tuple[int, Column, CardColumn]]:
        """Each column of the card, after its position and description in the encoding."""
        places = {column.name: (place, column) for place, column in enumerate(encoding.feature_columns)}
        return [(*places[own.name], own) for own in self.columns]

    def total(self, bins: NDArray[np.uint8], encoding: Encoding) -> NDArray[np.int64]:
        total = np.full(len(bins), self.base_points or 0)
        for place, _, own in self.sources(encoding):
            total += np.array(own.points)[bins[:, place]]
        return total

    def logits(self, bins: NDArray[np.uint8], encoding: Encoding) -> Floats:
        """This owner's part of the bad class's logit."""
        offset = 0 if self.base_points is None else self.scale.offset
        return (offset - self.total(bins, encoding)) / self.scale.factor

    def table(self, encoding: Encoding) -> dict[str, list[Any]]:
        """A row for the base, and one for each bin."""
        rows: list[tuple[object, ...]] = [(None, "base", None, self.base_points or 0)]
        for _, column, own in self.sources(encoding):
            described = zip(kinds_of(column), column.bins, own.points, strict=True)
            rows += [(own.name, kind, each.label, points) for kind, each, points in described]
        return dict(zip(("column", "kind", "bin", "points"), map(list, zip(*rows, strict=True)), strict=True))


def coarsened(points: Sequence[NDArray[np.int64]]) -> list[NDArray[np.int64]]:
    """In the least whole step at which the sum over the columns takes at most `MOST_TOTALS` values."""
    step = 1
    while sum(np.ptp(np.rint(own / step)) for own in points) >= MOST_TOTALS:
        step += 1 + step // 16
    return [np.rint(own / step).astype(np.int64) * step for own in points]
