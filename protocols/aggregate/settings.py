"""Each role's settings for `aggregate`."""

from datetime import date
from typing import ClassVar, Literal, Self

from pydantic import Field, FiniteFloat, model_validator

from protocols.tables.settings import DataSettings, Text
from runtime.settings import Section, Settings

OWNER, AUTHORITY, CLOUD = "owner", "authority", "cloud"
MIN_OWNERS = 3
MAX_OWNERS = 1000
MAX_ROUNDS = 50
ModelKind = Literal["logistic", "linear", "ridge"]


class StatedColumn(Settings):
    low: FiniteFloat | date | None = None
    """For numbers or dates. Lower values are raised to it."""
    high: FiniteFloat | date | None = None
    """Higher values are lowered to it."""
    levels: list[Text] | None = None
    """For categories. All others share one coefficient. For a label: the negative class, the positive."""
    missing: bool = False
    """Whether missing values get a coefficient of their own."""

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.levels is not None and self.low is None and self.high is None:
            if len(set(self.levels)) < len(self.levels):
                raise ValueError("a level is listed twice")
            return self
        match self.low, self.high, self.levels:
            case float(low), float(high), None if low < high:
                return self
            case date() as first, date() as last, None if first < last:
                return self
        raise ValueError("give either levels, or low and a greater high")


class AuthoritySettings(Section):
    key: ClassVar[str] = "aggregate"

    job: Text = "first"
    """Another name starts another job, with fresh keys, even if no owner's data has changed."""
    wait_s: float = Field(default=60, ge=0)
    """How long the owners that are here wait for one more, before the bounds are fixed without the rest."""
    columns: dict[Text, StatedColumn] = Field(default_factory=dict)
    """A stated schema: column -> `{low, high}` or `{levels}`. Owners then send no bounds, and do not wait."""
    label: StatedColumn | None = None
    """The label of a stated schema."""

    @model_validator(mode="after")
    def _whole_schema(self) -> Self:
        if bool(self.columns) != bool(self.label):
            raise ValueError("a stated schema needs both columns and label")
        if self.label and self.label.levels is not None and len(self.label.levels) != 2:
            raise ValueError("the label's levels are two: the negative class, then the positive")
        return self


class CloudSettings(Section):
    key: ClassVar[str] = "aggregate"

    model: ModelKind | None = None
    """`logistic`, `linear` or `ridge`. By default, logistic for two classes and linear for a number.
    All come from the same upload."""
    C: FiniteFloat = Field(default=1, gt=0)
    """The inverse of the L2 penalty of `logistic` and `ridge`, on standardised columns."""
    rounds: int = Field(default=1, ge=1, le=MAX_ROUNDS)
    """Above 1, the owners stay online for Newton steps towards the exact logistic optimum. 8 usually do."""
    deadline_s: float = Field(default=86_400, ge=0)
    """This long after the first upload, the job goes on without the missing owners, if it has three."""
    test: DataSettings | None = None
    """A table to test the model on, with the keys of an owner's `data`."""


class OwnerSettings(Section):
    key: ClassVar[str] = "aggregate"

    max_rounds: int = Field(default=8, ge=1, le=MAX_ROUNDS)
    """The most sums that this owner adds to in one job. With 1, it never weights its rows for the cloud."""
