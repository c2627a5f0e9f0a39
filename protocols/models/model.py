"""One side's half of a model, as it is stored: `train` writes it, and `predict` reads it."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Literal, Self

import numpy as np

from protocols.arrays import Floats
from protocols.blocks.shares import Keep
from protocols.models.record import Record
from protocols.models.reference import Reference
from protocols.models.scorecard.card import Card
from protocols.models.trees.forest import Forest
from protocols.tables.encode.encoding import NO_RECORD, Encoding
from protocols.tables.encode.expanding import Binning, bin_bytes, raw_features
from protocols.tables.encode.novelty import Novelty
from runtime.store.migrations import Facts, Stored
from runtime.store.store import Item, Shelf, Store

ModelKind = Literal["logistic", "linear", "trees", "scorecard"]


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


class Part(Facts):
    """A function of one owner's columns. Its kind says which of the other fields it has."""

    kind: ModelKind
    intercept: float | None = None
    coefficients: dict[str, float] | None = None
    """For each feature word of the encoding, in its order and in the column's own units."""
    absence: float = 0
    """What a provider's regression adds for a person it has no record of. Only `keep: all` teaches that."""
    forest: Forest | None = None
    card: Card | None = None

    @property
    def logistic(self) -> bool:
        """Whether scores are logits."""
        return self.forest.logistic if self.forest else self.kind != "linear"

    def linear(self, encoding: Encoding) -> LinearScore:
        """Of a regression."""
        return LinearScore(encoding, self.coefficients or {}, self.intercept or 0)

    def scorer(self, encoding: Encoding, binning: Binning | None = None) -> Callable[[Floats], Floats]:
        """From parsed values of shape (columns, rows). A row's score never depends on the rows beside it."""
        bins = binning or partial(bin_bytes, encoding=encoding)
        if forest := self.forest:
            return lambda values: forest.score(bins(values))
        if card := self.card:
            return lambda values: card.logits(bins(values), encoding)
        linear = self.linear(encoding)
        return lambda values: linear(raw_features(values, encoding))

    def no_record(self, encoding: Encoding) -> float:
        """The score of a person whom the owner lacks. A join has zeros there: the first bin, and the mean."""
        bins = np.full((1, len(encoding.feature_columns)), NO_RECORD, np.uint8)
        if self.forest:
            return float(self.forest.score(bins)[0])
        if self.card:
            return float(self.card.logits(bins, encoding)[0])
        means = np.array([word.shift for word in encoding.words[: encoding.features]])
        return self.absence + float(self.linear(encoding)(means))


class ModelHalf(Stored, Part):
    """The halves' scores add up to the logit or, for a number, to the prediction in the label's units."""

    id: str
    """The same in both halves, and in no other model."""
    side: Literal["provider", "client"]
    join: str
    version: str
    """The join that it was trained on, and the provider's data version in that join."""
    providers: list[str] = []
    """At the client: the peers that hold the other parts. A model of release 0.1.0 does not name its one."""
    keep: Keep = "matched"
    """With `all`, it was also trained on people whom a provider lacks, and so can score them."""
    encoding: Encoding
    """Of the columns that it was trained on."""
    baseline: Part | None = None
    """At the client of a sealed join: a whole model of the same kind, on its own columns alone."""
    reference: Reference | None = None
    """At the client of a sealed join."""
    record: Record | None = None
    """A model of release 0.1.0 has none."""

    @cached_property
    def novelty(self) -> Novelty:
        return Novelty(self.encoding)

    def averaging(self, score: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
        return score if self.card else self.novelty.averaging(score)  # A card has points for `other`.

    @cached_property
    def score(self) -> Callable[[Floats], Floats]:
        return self.averaging(self.scorer(self.encoding))

    def prediction(self, total: Floats) -> Floats:
        """From the sum of all owners' scores."""
        return prediction("logistic" if self.logistic else "linear", total)

    def save(self, store: Store, partner: str) -> Item:
        return shelf(store, partner).add(self.id, self)

    @classmethod
    def load(cls, store: Store, partner: str, model: str) -> Self | None:
        item = shelf(store, partner).get(model)
        return item.facts(cls) if item else None
