"""The messages of `train`, and their order."""

from typing import Annotated

from pydantic import Field

from protocols.models.disclosure import Cause
from protocols.mpc import wire
from protocols.privacy.level import Level
from protocols.roles import CLIENT, CLOUD, PROVIDER
from protocols.train.sample import Choice
from protocols.train.shape import MAX_COLUMNS, Shape, Task
from runtime.protocol.messages import Message, Token
from runtime.protocol.steps import Protocol, Step


class Request(Message):
    join: Token
    task: Task
    level: Level
    choice: Choice
    names: Annotated[list[Annotated[str, Field(max_length=200)]], Field(max_length=MAX_COLUMNS)] | None
    """Of the provider's columns. None means all."""
    label_scale: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    """For trees on a number, whose leaves are in the label's units. Otherwise 1."""


class Verdict(Message):
    waits: Cause | None
    """Why the model waits for the provider's `approve`, if it does."""


SESSION = Protocol(
    name="train.session",
    roles=(CLIENT, PROVIDER, CLOUD),
    step="train",
    table=(
        Step(CLIENT, PROVIDER, Request),
        Step(PROVIDER, CLIENT, Shape),
        Step(PROVIDER, CLIENT, Choice),
        Step(CLIENT, CLOUD, Shape),
        Step(PROVIDER, CLOUD, Shape),
        wire.steps(announces=True),
        Step(PROVIDER, CLIENT, Verdict),
    ),
)

PROTOCOLS = (SESSION,)
