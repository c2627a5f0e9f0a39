"""Each side's settings for `train`."""

from datetime import date
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from protocols.models.regression import Strength
from protocols.models.scorecard import BASE_ODDS, BASE_SCORE, PDO, BaseOdds, BaseScore, Pdo
from protocols.models.trees import MOST_DEPTH, MOST_TREES
from runtime.settings import Section


class OwnerTrainSettings(Section):
    key: ClassVar[str] = "train"

    monotone: dict[str, Literal["increasing", "decreasing"]] = Field(default_factory=dict)
    """For trees: one of this side's columns -> the only way in which the score may move as it rises."""


class TrainSettings(OwnerTrainSettings):
    name: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_.-]{0,23}$")] | None = None
    """The model's name, numbered if it is taken. By default its kind and a number, such as `trees-1`."""
    kind: Literal["trees", "scorecard", "regression", "logistic", "ridge", "linear"] | None = None
    """The kind of model. By default `regression`: `logistic` for two classes, and `ridge` for a number.
    `linear` is an older name of `ridge`."""
    columns: (
        Annotated[list[Annotated[str, Field(max_length=200)]], Field(min_length=1, max_length=1000)] | None
    ) = None
    """The only columns to train on: the client's by name, and a provider's as `PEER:NAME`."""
    trees: Annotated[int, Field(ge=1, le=MOST_TREES, strict=True)] | None = None
    """How many trees all owners grow together. By default it follows from the rows and the noise."""
    depth: Annotated[int, Field(ge=1, le=MOST_DEPTH, strict=True)] | None = None
    """The number of splits in each tree. By default 2 to 4, by the rows and the noise."""
    base_score: BaseScore = BASE_SCORE
    """For a scorecard: the points of an applicant with `base_odds`."""
    base_odds: BaseOdds = BASE_ODDS
    """For a scorecard: good to bad."""
    pdo: Pdo = PDO
    """For a scorecard: the points that double the odds, from 1 to 200."""
    holdout: float = Field(default=0.2, ge=0, le=0.5)
    """The part of the matches that is kept out of training, to measure the model on. With 0, no metrics."""
    holdout_by: Literal["lot", "date"] | None = None
    """`lot`, a keyed hash of the id, which is the default; or `date`, for the latest part by `data.date`."""
    holdout_from: Annotated[date, Field(strict=False)] | None = None
    """Hold out the rows whose `data.date` is this day, such as `2024-07-01`, or later, instead of a part."""
    C: Strength = 1.0
    """The inverse strength of the L2 penalty on the standardised columns, as in scikit-learn."""
    join: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")] | None = None
    """The id of a stored join, as `status` shows it. By default, the last one."""

    @model_validator(mode="after")
    def _monotone_trees(self) -> Self:
        if self.monotone and self.kind != "trees":
            raise ValueError("monotone needs kind: trees")
        return self
