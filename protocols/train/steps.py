"""The messages of `train`, and their order."""

from protocols.models.model import ModelKind
from protocols.models.regression import Strength
from protocols.models.regression.shape import Shape
from protocols.mpc import wire
from protocols.roles import CLIENT, CLOUD, PROVIDER
from runtime.protocol.messages import Count, Message, Token
from runtime.protocol.steps import Protocol, Step


class Request(Message):
    join: Token
    kind: ModelKind
    features: Count
    held_out: Count
    strength: Strength

    def shape(self, rows: int, provider_features: int) -> Shape:
        return Shape(
            kind=self.kind,
            rows=rows,
            held_out=self.held_out,
            provider_features=provider_features,
            client_features=self.features,
            strength=self.strength,
        )


SESSION = Protocol(
    name="train.session",
    roles=(CLIENT, PROVIDER, CLOUD),
    step="train",
    table=(
        Step(CLIENT, PROVIDER, Request),
        Step(PROVIDER, CLIENT, Shape),
        Step(PROVIDER, CLOUD, Shape),
        wire.STEPS,
    ),
)

PROTOCOLS = (SESSION,)
