"""The messages of `profile`, and their order."""

from typing import Annotated

from pydantic import Field

from protocols.blocks.marks import MAX_SEGMENTS
from protocols.blocks.shares import Keep
from protocols.models.outline import MAX_COLUMNS, Outline
from protocols.mpc import wire
from protocols.privacy import paying
from protocols.privacy.level import Level
from protocols.roles import CLIENT, CLOUD, PROVIDER
from runtime.protocol.messages import Count, Message, Token
from runtime.protocol.steps import MAX_SEATS, ForEach, Protocol, Step, seats_of


class Request(Message):
    join: Token
    columns: Count = Field(le=MAX_COLUMNS)
    segments: Count = Field(ge=1, le=MAX_SEGMENTS)
    level: Level


class Offer(Message):
    columns: Count = Field(le=MAX_COLUMNS)
    level: Level


class Shape(Message):
    """All that the parties have in common. The course of the computation depends on nothing else."""

    rows: Count
    provider_columns: list[Annotated[Count, Field(le=MAX_COLUMNS)]] = Field(
        min_length=1, max_length=MAX_SEATS
    )
    client_columns: Count = Field(le=MAX_COLUMNS)
    segments: Count = Field(ge=1, le=MAX_SEGMENTS)
    weighted: bool
    keep: Keep
    level: Level

    @property
    def columns(self) -> int:
        return sum(self.provider_columns) + self.client_columns

    @property
    def sides(self) -> dict[str, int]:
        """Each one's number of columns."""
        seats = seats_of(PROVIDER, len(self.provider_columns))
        return {**dict(zip(seats, self.provider_columns, strict=True)), CLIENT: self.client_columns}


SESSION = Protocol(
    name="profile.session",
    roles=(CLIENT, PROVIDER, CLOUD),
    several=(PROVIDER,),
    step="profile",
    table=(
        ForEach(
            PROVIDER,
            Step(CLIENT, PROVIDER, Request),
            Step(PROVIDER, CLIENT, Offer),
            Step(CLIENT, PROVIDER, Shape),
        ),
        Step(CLIENT, CLOUD, Shape),
        Step(PROVIDER, CLOUD, Shape),
        paying.STEPS,
        Step(PROVIDER, CLIENT, Outline),
        wire.steps(announces=False),
    ),
)

PROTOCOLS = (SESSION,)
