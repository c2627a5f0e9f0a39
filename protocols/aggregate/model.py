"""The model file of `aggregate`."""

from collections.abc import Collection
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, model_validator

from protocols.aggregate.settings import ModelKind
from protocols.arrays import Floats
from protocols.models.model import LinearScore, prediction
from protocols.tables.encode.encoding import Encoding
from runtime.protocol.messages import Token
from runtime.store.migrations import Document, Stored

RATIOS = {"logistic": "odds", "poisson": "rate", "cox": "hazard"}
"""What the exponential of a coefficient is the ratio of."""
Interval = tuple[FiniteFloat, FiniteFloat]


class Guarded(BaseModel):
    """What the guards changed, at all owners together."""

    rows_left_out: int
    cells_changed: dict[str, int]


class Test(BaseModel):
    standard_error: FiniteFloat
    interval: Interval
    p_value: FiniteFloat


def _with_caution(document: Document, _path: Path) -> Document:
    caution = (
        "Release 0.1.0 made this model by an approximation that can be far off, most of all with a rare "
        "outcome. Run the owners again."
    )
    return {**document, "cautions": [] if document["converged"] else [caution]}


class Model(Stored):
    migrations = (_with_caution,)

    job: Token
    kind: ModelKind
    owners: int
    rounds: int
    converged: bool
    """It is the exact optimum, and not only near it."""
    why_rounds: str | None = None
    cautions: list[str]
    C: float | None = None
    rows: int | None = None
    """A model of release 0.1.0 has no counts and no tests."""
    events: int | None = None
    guards: Guarded | None = None
    intercept: FiniteFloat
    intercept_test: Test | None = None
    coefficients: dict[str, FiniteFloat]
    """For each feature word of the encoding, in its order and in the column's own units."""
    standard_errors: dict[str, FiniteFloat] = Field(default_factory=dict)
    """Not for a reference, constant or aliased word. Nor while it could be over 1% off."""
    intervals: dict[str, Interval] = Field(default_factory=dict)
    p_values: dict[str, FiniteFloat] = Field(default_factory=dict)
    odds_ratios: dict[str, FiniteFloat] | None = None
    rate_ratios: dict[str, FiniteFloat] | None = None
    hazard_ratios: dict[str, FiniteFloat] | None = None
    ratio_intervals: dict[str, Interval] | None = None
    references: dict[str, str] = Field(default_factory=dict)
    """Category -> the word that its others are compared with."""
    level_rows: dict[str, int] = Field(default_factory=dict)
    units: dict[str, FiniteFloat] = Field(default_factory=dict)
    """For each number, a power of ten near its deviation: a ratio for one cent or one day would read 1.00."""
    aliased: list[str] = Field(default_factory=list)
    """The words whose coefficients the rows do not determine, such as two equal columns."""
    shrunk: list[str] = Field(default_factory=list)
    """The words whose ratios and intervals owe much to the penalty."""
    clip: dict[str, tuple[float, float]]
    """The bounds of a stated schema."""
    encoding: Encoding

    @model_validator(mode="after")
    def _complete(self) -> Self:
        words = self.encoding.words[: self.encoding.features]
        if self.coefficients.keys() != {word.name for word in words} or self.encoding.label is None:
            raise ValueError("the coefficients are not those of the encoding")
        if not {word.source for word in words} <= {column.name for column in self.encoding.feature_columns}:
            raise ValueError("a word has no column")
        return self

    @property
    def estimated(self) -> Collection[str]:
        """The words whose coefficients the rows determine."""
        return self.odds_ratios or self.rate_ratios or self.hazard_ratios or self.standard_errors

    def score(self, features: Floats) -> Floats:
        linear = LinearScore(self.encoding, self.coefficients, self.intercept)
        if self.clip:
            bounds = np.array([self.clip.get(name, (-np.inf, np.inf)) for name in linear.names])
            features = np.clip(features, *bounds.T)
        scores = linear(features)
        return np.exp(scores) if self.kind in ("poisson", "cox") else prediction(self.kind, scores)
