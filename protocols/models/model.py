"""One side's half of a model, as it is stored: `train` writes it, and `predict` reads it."""

from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from protocols.tables.encode.encoding import Encoding
from runtime.errors import InputError
from runtime.store.migrations import Stored
from runtime.store.store import Item, Shelf, Store

Floats = NDArray[np.float64]
ModelKind = Literal["logistic", "linear"]


def shelf(store: Store, partner: str) -> Shelf:
    """The models trained with one partner. A client's last one is the shelf's current item."""
    return store.shelf("models", partner)


class LinearScore:
    """The intercept plus each feature times its coefficient."""

    def __init__(self, encoding: Encoding, coefficients: dict[str, float], intercept: float) -> None:
        self.names = [word.name for word in encoding.words[: encoding.features]]
        self._weights: Floats = np.array([coefficients[name] for name in self.names])
        self._intercept = intercept

    def __call__(self, features: Floats) -> Floats:
        return features @ self._weights + self._intercept


def prediction(kind: str, score: Floats) -> Floats:
    """The probability of the positive class or, if not logistic, the predicted label."""
    return np.exp(-np.logaddexp(0, -score)) if kind == "logistic" else score


class ModelHalf(Stored):
    """The two halves' scores add up to the logit or, if linear, to the prediction in the label's units."""

    id: str
    """The same in both halves, and in no other model."""
    side: Literal["provider", "client"]
    kind: ModelKind
    join: str
    version: str
    """The join that it was trained on, and the provider's data version in that join."""
    intercept: float
    coefficients: dict[str, float]
    """For each feature word of the encoding, in its order and in the column's own units."""
    encoding: Encoding

    @cached_property
    def _linear(self) -> LinearScore:
        return LinearScore(self.encoding, self.coefficients, self.intercept)

    def score(self, features: Floats) -> Floats:
        """This half's partial scores, from raw features of shape (rows, features) or (features,)."""
        return self._linear(features)

    def combine(self, own_score: Floats, provider_score: Floats) -> Floats:
        return prediction(self.kind, own_score + provider_score)

    def save(self, store: Store, partner: str) -> Item:
        with shelf(store, partner).draft() as draft:
            return draft.commit(self.id, self)

    @classmethod
    def load(cls, store: Store, partner: str, model: str) -> Self | None:
        item = shelf(store, partner).get(model)
        return item.facts(cls) if item else None

    @classmethod
    def last(cls, store: Store, provider: str) -> Self:
        item = shelf(store, provider).current()
        if item is None:
            raise InputError(f"{store.root} holds no model with {provider}", "run the job train first.")
        return item.facts(cls)
