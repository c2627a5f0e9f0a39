"""The messages of `predict`, and their order."""

from typing import Annotated

from pydantic import Field

from protocols.blocks.sealed import downloads, queries
from protocols.blocks.sources import id_terms
from protocols.crypto.sealing import CHECK_WORDS
from protocols.models.model import ModelHalf, ModelKind
from protocols.models.registry import KEPT
from protocols.roles import CLIENT, PROVIDER
from runtime.protocol.messages import Message, Token
from runtime.protocol.steps import Protocol, Step

RECORD_WORDS = 1 + CHECK_WORDS
"""A partial score is one float64. NaN marks a deletion."""


class Model(Message):
    """What two halves have in common if they belong together."""

    id: Token
    kind: ModelKind
    join: Token
    version: Token
    promoted: Annotated[list[Token], Field(max_length=KEPT)]
    """Apart from that: the models whose tables the provider must keep, whatever else the client tries."""

    @classmethod
    def of(cls, half: ModelHalf, promoted: list[str]) -> "Model":
        return cls(id=half.id, kind=half.kind, join=half.join, version=half.version, promoted=promoted)


SESSION = Protocol(
    name="predict.session",
    roles=(CLIENT, PROVIDER),
    step="predict",
    terms=id_terms,
    table=(Step(CLIENT, PROVIDER, Model), downloads.STEPS, queries.steps()),
)

PROTOCOLS = (SESSION,)
