"""The model file of `aggregate`."""

from pathlib import Path
from typing import Self

import numpy as np
from pydantic import FiniteFloat, model_validator

from protocols.aggregate.design import Floats
from protocols.aggregate.settings import ModelKind
from protocols.models.model import LinearScore, prediction
from protocols.tables.encode.encoding import Encoding
from runtime.protocol.messages import Token
from runtime.store.files import write_json
from runtime.store.migrations import Stored


class Model(Stored):
    job: Token
    kind: ModelKind
    owners: int
    rounds: int
    converged: bool
    """It is the exact optimum, and not the one-shot logistic model or a Newton step on the way."""
    intercept: FiniteFloat
    coefficients: dict[str, FiniteFloat]
    """For each feature word of the encoding, in its order and in the column's own units."""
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

    def score(self, features: Floats) -> Floats:
        linear = LinearScore(self.encoding, self.coefficients, self.intercept)
        if self.clip:
            bounds = np.array([self.clip.get(name, (-np.inf, np.inf)) for name in linear.names])
            features = np.clip(features, *bounds.T)
        return prediction(self.kind, linear(features))

    def write(self, folder: Path) -> Path:
        write_json(folder / "model.json", self.document("json"))
        return folder / "model.json"
