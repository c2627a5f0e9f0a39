"""Each kind of model, as training sees it. A kind is a module with these three functions."""

from typing import Protocol

from protocols.models.model import ModelKind, Part
from protocols.train.kinds import regression, scorecard, trees
from protocols.train.sample import Fitted, OwnTable, Sample
from protocols.train.shape import Shape


class Kind(Protocol):
    def require_allowed(self, shape: Shape) -> None:
        """Every party checks this, and a side does before it is charged."""

    def baseline(self, table: OwnTable) -> Part:
        """The client-only model, fitted in the clear."""

    def fit(self, sample: Sample) -> Fitted:
        """All parties run this. It may spend the whole cost of `shape.level` on the training rows."""


KINDS: dict[ModelKind, Kind] = {
    "logistic": regression,
    "linear": regression,
    "trees": trees,
    "scorecard": scorecard,
}
