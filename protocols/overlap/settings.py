"""The provider's settings for `overlap`."""

from typing import Annotated, ClassVar

from pydantic import Field

from runtime.settings import Section


class OverlapSettings(Section):
    key: ClassVar[str] = "overlap"

    minimum: Annotated[int, Field(ge=0, lt=1 << 31)] | None = None
    """With a count below this, the client is told only that. By default, 25 at the default epsilon, and 10
    under `exact`."""
