"""The client's settings for `predict`."""

from typing import Annotated, ClassVar

from pydantic import Field

from runtime.settings import ConfigPath, Section


class PredictSettings(Section):
    key: ClassVar[str] = "predict"

    path: ConfigPath | None = None
    """The table to score: the id and the client's columns of the model. It is read as `data` says."""
    model: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")] | None = None
    """The id of a stored model, as `status` shows it. By default, the last one trained."""
