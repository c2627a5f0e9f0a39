"""The public facts of a training. The course of the computation depends on nothing else."""

from typing import Annotated, Literal

from pydantic import Field

from protocols.blocks.shares import Keep, StoredJoin
from protocols.models.counts import DELTA_PER_COLUMN
from protocols.models.evaluation import substituting
from protocols.models.holdout import Holdout
from protocols.models.model import ModelKind
from protocols.models.regression import Strength
from protocols.models.scorecard.card import Scale
from protocols.models.trees import MOST_DEPTH, MOST_TREES
from protocols.privacy.accounting import Cost
from protocols.privacy.level import Level
from protocols.roles import CLIENT, PROVIDER
from runtime.protocol.messages import Count, Message
from runtime.protocol.steps import MAX_SEATS, seats_of

MAX_ROWS, MAX_COLUMNS = 1 << 23, 1000


class Columns(Message):
    """Those of one side that are trained on."""

    features: Count
    """Encoded columns, for regression."""
    widths: Annotated[list[Literal[2, 4, 8, 16, 32]], Field(max_length=MAX_COLUMNS)]
    """For the other kinds: each column's number of bins, rounded up."""


class Task(Message):
    """What the client asks for."""

    kind: ModelKind
    logistic: bool
    holdout: Holdout
    strength: Strength
    trees: Annotated[int, Field(ge=1, le=MOST_TREES)] | None
    depth: Annotated[int, Field(ge=1, le=MOST_DEPTH)] | None
    scale: Scale
    client: Columns
    slots: Count
    """The length of the client's list in a sealed join. Zero for any other join."""

    @property
    def is_regression(self) -> bool:
        return self.kind in ("logistic", "linear")


class Shape(Message):
    task: Task
    providers: Annotated[list[Columns], Field(min_length=1, max_length=MAX_SEATS)]
    rows: Count
    matches: Count
    """As `JoinFacts` has it. Rows beyond it are fillers or, with `keep: all`, lack a record."""
    keep: Keep
    level: Level

    @property
    def sides(self) -> dict[str, Columns]:
        seats = seats_of(PROVIDER, len(self.providers))
        return {**dict(zip(seats, self.providers, strict=True)), CLIENT: self.task.client}

    def learns_absence(self, side: str) -> bool:
        """Whether a regression has a further feature for this side, which is 1 where it has no record."""
        return side != CLIENT and self.keep == "all" and self.sides[side].features > 0

    @property
    def substituting_part(self) -> float:
        """Of the cost, for what each of several providers is worth. A scorecard needs none."""
        return substituting.PART * (len(self.providers) > 1 and self.task.holdout.part > 0)

    @property
    def _people(self) -> int:
        return self.rows if self.keep == "all" else self.matches

    @property
    def training_rows(self) -> int:
        """About so many."""
        return round(self._people * (1 - self.task.holdout.part))

    @property
    def held_out_rows(self) -> int:
        return self._people - self.training_rows

    @property
    def cost(self) -> Cost:
        """A scorecard's counts have truncated noise."""
        counted = sum(len(side.widths) for side in self.sides.values()) * (self.task.kind == "scorecard")
        return Cost(self.level.cost.rho, counted * DELTA_PER_COLUMN)

    @classmethod
    def of(cls, task: Task, providers: list[Columns], join: StoredJoin, level: Level) -> "Shape":
        return cls(
            task=task, providers=providers, rows=join.rows, matches=join.matches, keep=join.keep, level=level
        )
