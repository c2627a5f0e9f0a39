"""The client's settings for `predict`."""

from typing import ClassVar, Literal

from runtime.settings import ConfigPath, Section


class PredictSettings(Section):
    key: ClassVar[str] = "predict"

    path: ConfigPath | None = None
    """The table to score: the id and the client's columns of the model. It is read as `data` says."""
    model: str | None = None
    """A model's name or id. By default the one in production, or else the last one trained."""
    format: Literal["csv", "xlsx", "parquet"] = "csv"
    """The format of the result."""
