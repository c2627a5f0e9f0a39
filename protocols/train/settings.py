"""The client's settings for `train`."""

from datetime import date
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from protocols.models.regression import Strength
from runtime.settings import Section


class TrainSettings(Section):
    key: ClassVar[str] = "train"

    holdout: float = Field(default=0.2, ge=0, le=0.5)
    """The part of the matches that is kept out of training, to measure the model on. With 0, no metrics."""
    holdout_by: Literal["lot", "date"] | None = None
    """`lot`, a keyed hash of the id, which is the default; or `date`, for the latest part by `data.date`."""
    holdout_from: Annotated[date, Field(strict=False)] | None = None
    """Hold out the rows whose `data.date` is this day, such as `2024-07-01`, or later, instead of a part."""
    C: Strength = 1.0
    """The inverse strength of the L2 penalty on the standardised columns, as in scikit-learn."""
    kind: Literal["logistic", "linear"] | None = None
    """By default, logistic for a label of two classes and linear for a number."""
    join: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")] | None = None
    """The id of a stored join, as `status` shows it. By default, the last one."""
