"""The roles of the jobs between two tables."""

from typing import Final

CLIENT: Final = "client"
PROVIDER: Final = "provider"
CLOUD: Final = "cloud"
