"""The messages of `profile`, and their order."""

from pydantic import Field

from protocols.blocks.marks import MAX_SEGMENTS
from protocols.blocks.shares import Keep
from protocols.models.outline import MAX_COLUMNS, Outline
from protocols.mpc import wire
from protocols.privacy.level import Level
from protocols.roles import CLIENT, CLOUD, PROVIDER
from runtime.protocol.messages import Count, Message, Token
from runtime.protocol.steps import Protocol, Step


class Request(Message):
    join: Token
    columns: Count = Field(le=MAX_COLUMNS)
    segments: Count = Field(ge=1, le=MAX_SEGMENTS)
    level: Level


class Shape(Message):
    """All that the three parties have in common. The course of the computation depends on nothing else."""

    rows: Count
    provider_columns: Count = Field(le=MAX_COLUMNS)
    client_columns: Count = Field(le=MAX_COLUMNS)
    segments: Count = Field(ge=1, le=MAX_SEGMENTS)
    weighted: bool
    keep: Keep
    level: Level

    @property
    def columns(self) -> int:
        return self.provider_columns + self.client_columns


SESSION = Protocol(
    name="profile.session",
    roles=(CLIENT, PROVIDER, CLOUD),
    step="profile",
    table=(
        Step(CLIENT, PROVIDER, Request),
        Step(PROVIDER, CLIENT, Shape),
        Step(PROVIDER, CLIENT, Outline),
        Step(CLIENT, CLOUD, Shape),
        Step(PROVIDER, CLOUD, Shape),
        wire.steps(announces=False),
    ),
)

PROTOCOLS = (SESSION,)
