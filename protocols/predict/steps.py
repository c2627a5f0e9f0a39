"""The messages of `predict`, and their order."""

from typing import Annotated

import numpy as np
from pydantic import Field

from protocols.blocks.sealed import downloads, queries
from protocols.blocks.sources import id_terms
from protocols.models.model import ModelHalf, ModelKind
from protocols.models.registry import KEPT
from protocols.predict.reasons import MOST_COLUMNS
from protocols.roles import CLIENT, PROVIDER
from runtime.protocol.messages import Message, Token, Words
from runtime.protocol.steps import Protocol, Step

_Finite = Annotated[float, Field(allow_inf_nan=False)]


def absent(with_reasons: bool) -> Words:
    """A payload is a partial score, as a float64, and any word of reasons. This one marks a deletion."""
    return np.array([np.nan, 0][: 1 + with_reasons]).view(np.uint64)


class Model(Message):
    """What two halves have in common if they belong together."""

    id: Token
    kind: ModelKind
    join: Token
    promoted: Annotated[list[Token], Field(max_length=KEPT)]
    """Apart from that: the models whose tables the provider must keep, whatever else the client tries."""

    @classmethod
    def of(cls, half: ModelHalf, promoted: list[str]) -> "Model":
        return cls(id=half.id, kind=half.kind, join=half.join, promoted=promoted)


class Legend(Message):
    """How to read the provider's records. It follows from the model, and from no one person."""

    no_record: _Finite
    """The partial score of a person whom the provider lacks."""
    neutral: _Finite
    """That of an average person."""
    columns: Annotated[list[Annotated[str, Field(max_length=100)]], Field(max_length=MOST_COLUMNS)]
    """What each reason's code stands for. Empty if it seals no reasons."""
    step: Annotated[_Finite, Field(gt=0)]
    """The unit of their sizes."""


SESSION = Protocol(
    name="predict.session",
    roles=(CLIENT, PROVIDER),
    step="predict",
    terms=id_terms,
    table=(Step(CLIENT, PROVIDER, Model), Step(PROVIDER, CLIENT, Legend), downloads.STEPS, queries.steps()),
)

PROTOCOLS = (SESSION,)
