"""The client's settings for `profile`. The join reads them too, since it carries each row's segment."""

from typing import ClassVar

from protocols.tables.settings import Text
from runtime.settings import Section


class ProfileSettings(Section):
    key: ClassVar[str] = "profile"

    by: Text | None = None
    """A column of the client's, feature or not, whose values are the segments. A date gives months.
    Changing it takes a new join."""
