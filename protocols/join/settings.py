"""Each side's settings for `join`."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from runtime.config.schema import Config
from runtime.settings import Section

ShuffleName = Literal["switching", "paillier"]
MaskName = Literal["aes", "lwr"]
FilterPlace = Literal["cloud", "client"]
Flow = Literal["sealed", "shuffled"]
_OF_SHUFFLED = {"shuffle", "mask", "candidate_filter"}


class JoinSettings(Section):
    key: ClassVar[str] = "join"

    flow: Flow | None = None
    """`sealed` stores ciphertext at the cloud, and takes updates. `shuffled` stores only tags there, prepares
    afresh at each change, and shows the exact count. By default `sealed`, unless `shuffle`, `mask` or
    `candidate_filter` is set."""
    shuffle: ShuffleName = "switching"
    """The engine that permutes and masks rows: `switching`, or `paillier`, which sends less on wide tables
    and computes about a thousand times as much."""
    mask: MaskName = "aes"
    """How a row's seed expands to its mask: `aes`, or `lwr`, whose corrections are 36 kB a match whatever the
    number of columns."""
    candidate_filter: FilterPlace = "cloud"
    """Who unblinds and filters the ids. With `client`, the cloud sees no tags of misses, but a client that
    compares its batches can find out whether the provider holds an id."""
    min_matches: Annotated[int, Field(ge=1, lt=1 << 31, strict=True)] | None = None
    """With a count below this, both sides are told only that. By default, 25 at the default epsilon, and
    10 where the count is exact."""

    @model_validator(mode="after")
    def _one_flow(self) -> Self:
        if self.flow == "sealed" and (keys := self.model_fields_set & _OF_SHUFFLED):
            raise ValueError(f"{min(keys)} belongs to flow: shuffled")
        return self


class ClientJoinSettings(Section):
    key: ClassVar[str] = "join"

    flow: Flow = "sealed"
    """It must be the provider's. `shuffled` shows both sides the exact number of matches."""
    keep: Literal["matched", "all"] = "matched"
    """With `all`, each of the client's rows is in the result, with no record where the provider lacks it.
    With several providers it is always `all`."""

    @model_validator(mode="after")
    def _one_flow(self) -> Self:
        if self.flow == "shuffled" and self.keep == "all":
            raise ValueError("keep: all needs flow: sealed")
        return self


def flow_of(config: Config) -> Flow:
    if config.has(ClientJoinSettings):
        return config.section(ClientJoinSettings).flow
    settings = config.section(JoinSettings)
    return settings.flow or ("shuffled" if settings.model_fields_set & _OF_SHUFFLED else "sealed")
