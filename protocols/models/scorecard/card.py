"""One owner's part of a scorecard: whole points for the bins of its own columns."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from protocols.models.scorecard.binning import Binning, Floats
from protocols.tables.encode.encoding import Column, Encoding

MOST_TOTALS = 256


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Scale(_Stored):
    """points = base_score + pdo * log2(odds / base_odds), where odds are good to bad."""

    base_score: Annotated[float, Field(ge=-1e6, le=1e6)] = 600
    base_odds: Annotated[float, Field(ge=1e-3, le=1e6)] = 50
    pdo: Annotated[float, Field(ge=1, le=1000)] = 20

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


class Evidence(_Stored):
    """For each bin, on the training rows. Only the client has it."""

    iv: float
    woe: list[float]
    good: list[float]
    bad: list[float]

    @classmethod
    def of(cls, binning: Binning, counts: Floats, bins: int) -> Self:
        good, bad = np.maximum(counts[:, :bins], 0).tolist()
        return cls(iv=binning.iv, woe=binning.woe[:bins].tolist(), good=good, bad=bad)


class CardColumn(_Stored):
    name: str
    points: list[int]
    """For each of `Column.bins`."""
    evidence: Evidence | None = None


class Card(_Stored):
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

    def table(self, encoding: Encoding) -> list[dict[str, Any]]:
        base = (
            [] if self.base_points is None else [{"column": None, "bin": "base", "points": self.base_points}]
        )
        return base + [
            {"column": own.name, "bin": described.label, "points": points}
            for _, column, own in self.sources(encoding)
            for described, points in zip(column.bins, own.points, strict=True)
        ]


def coarsened(points: Sequence[NDArray[np.int64]]) -> list[NDArray[np.int64]]:
    """In the least whole step at which the sum over the columns takes at most `MOST_TOTALS` values."""
    step = 1
    while sum(np.ptp(np.rint(own / step)) for own in points) >= MOST_TOTALS:
        step += 1 + step // 16
    return [np.rint(own / step).astype(np.int64) * step for own in points]
