"""The provider's settings for `join`."""

from typing import ClassVar, Literal

from pydantic import Field

from runtime.settings import Section

ShuffleName = Literal["switching", "paillier"]
MaskName = Literal["aes", "lwr"]
FilterPlace = Literal["cloud", "client"]


class JoinSettings(Section):
    key: ClassVar[str] = "join"

    shuffle: ShuffleName = "switching"
    """The engine that permutes and masks rows: `switching`, or `paillier`, which sends less on wide tables
    and computes about a thousand times as much."""
    mask: MaskName = "aes"
    """How a row's seed expands to its mask: `aes`, or `lwr`, whose corrections are 36 kB a match whatever the
    number of columns."""
    candidate_filter: FilterPlace = "cloud"
    """Who unblinds and filters the ids. With `client`, the cloud sees no tags of misses, but a client that
    compares its batches can find out whether the provider holds an id."""
    min_matches: int = Field(default=10, ge=1, lt=1 << 31)
    """With fewer matches than this, both sides are told only that."""
