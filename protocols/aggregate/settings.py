"""Each role's settings for `aggregate`."""

from datetime import date
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, FiniteFloat, model_validator

from protocols.tables.settings import DataSettings, Names, Text
from runtime.settings import Section, Settings

OWNER, AUTHORITY, CLOUD = "owner", "authority", "cloud"
MIN_OWNERS = 3
MAX_OWNERS = 1000
MAX_ROUNDS = 50
Family = Literal["logistic", "poisson", "cox"]
"""The models that are fitted by maximum likelihood. The others follow from the moments alone."""
ModelKind = Literal["logistic", "linear", "ridge", "poisson", "cox"]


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
    forget: Names = Field(default_factory=list)
    """Earlier jobs whose sums and models have all been destroyed, so that any set of owners may follow."""

    @model_validator(mode="after")
    def _whole_schema(self) -> Self:
        if bool(self.columns) != bool(self.label):
            raise ValueError("a stated schema needs both columns and label")
        if self.label and self.label.levels is not None and len(self.label.levels) != 2:
            raise ValueError("the label's levels are two: the negative class, then the positive")
        return self


class CloudSettings(Section):
    key: ClassVar[str] = "aggregate"

    model: Literal["logistic", "least_squares", "ridge", "poisson", "cox", "linear"] | None = None
    """By default, `logistic` for two classes and `least_squares` for a number. `linear` is its older name."""
    C: Annotated[FiniteFloat, Field(gt=0)] | Literal["none"] | None = None
    """The inverse of the L2 penalty on standardised columns, or `none` for an unpenalised fit.
    By default 1 for `logistic` and `ridge`, and `none` for `poisson` and `cox`."""
    reference: dict[Text, Text] = Field(default_factory=dict)
    """Column -> the level that its other levels are compared with. By default, the first."""
    rounds: int = Field(default=1, ge=1, le=MAX_ROUNDS)
    """Above 1, the owners stay online for Newton steps towards the exact optimum. 8 usually reach it.
    The job takes more rounds than this where the model would otherwise be off."""
    deadline_s: float = Field(default=86_400, ge=0)
    """This long after the first upload, the job goes on without the missing owners, if it has three."""
    test: DataSettings | None = None
    """A table to test the model on, with the keys of an owner's `data`."""

    def inverse_penalty(self, kind: ModelKind) -> float | None:
        if kind == "linear" or self.C == "none":
            return None
        return self.C or (1.0 if kind in ("logistic", "ridge") else None)


class OwnerSettings(Section):
    key: ClassVar[str] = "aggregate"

    max_rounds: int = Field(default=12, ge=1, le=MAX_ROUNDS)
    """The most sums that this owner adds to in one job. With 1, it never weights its rows for the cloud."""
    exposure: Text | None = None
    """For `poisson`: the column of each row's time at risk, or other size. Its logarithm is the offset."""
    offset: Text | None = None
    """For `poisson`, in place of `exposure`: a column that holds that logarithm."""
    time: Text | None = None
    """For `cox`: the column of the time to the event or to censoring. The label says which it was."""
    hold_back: bool = False
    """Leave out new rows that the difference from an earlier job would show, instead of refusing the job."""
    forget: Names = Field(default_factory=list)
    """Earlier jobs whose sums and models have all been destroyed, so that any change may follow."""

    @model_validator(mode="after")
    def _one_outcome(self) -> Self:
        if sum(name is not None for name in (self.exposure, self.offset, self.time)) > 1:
            raise ValueError("give one of exposure, offset and time")
        return self
