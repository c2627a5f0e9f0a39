"""The messages of `train`, and their order."""

from typing import Annotated

from pydantic import Field

from protocols.models.disclosure import Cause
from protocols.mpc import wire
from protocols.privacy import paying
from protocols.privacy.level import Level
from protocols.roles import CLIENT, CLOUD, PROVIDER
from protocols.train.sample import Choice
from protocols.train.shape import MAX_COLUMNS, Columns, Shape, Task
from runtime.protocol.messages import Message, Token
from runtime.protocol.steps import MAX_SEATS, ForEach, Protocol, Step


class Request(Message):
    join: Token
    task: Task
    level: Level
    choice: Choice
    names: Annotated[list[Annotated[str, Field(max_length=200)]], Field(max_length=MAX_COLUMNS)] | None
    """Of this provider's columns. None means all."""
    label_scale: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    """For trees on a number, whose leaves are in the label's units. Otherwise 1."""


class Offer(Message):
    """What one provider brings."""

    columns: Columns
    choice: Choice
    level: Level


class Choices(Message):
    providers: Annotated[list[Choice], Field(max_length=MAX_SEATS)]


class Verdict(Message):
    waits: Cause | None
    """Why the model waits for the provider's `approve`, if it does."""


SESSION = Protocol(
    name="train.session",
    roles=(CLIENT, PROVIDER, CLOUD),
    several=(PROVIDER,),
    step="train",
    table=(
        ForEach(
            PROVIDER,
            Step(CLIENT, PROVIDER, Request),
            Step(PROVIDER, CLIENT, Offer),
            Step(CLIENT, PROVIDER, Shape),
            Step(CLIENT, PROVIDER, Choices),
        ),
        Step(CLIENT, CLOUD, Shape),
        Step(PROVIDER, CLOUD, Shape),
        paying.STEPS,
        wire.steps(announces=True),
        Step(PROVIDER, CLIENT, Verdict),
    ),
)

PROTOCOLS = (SESSION,)
