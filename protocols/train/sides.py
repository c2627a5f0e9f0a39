"""What client and provider do alike: compute on their stored shares, and keep their half of the model."""

import math
from typing import Literal

import numpy as np

from protocols.blocks.shares import StoredJoin
from protocols.models.model import ModelHalf
from protocols.models.regression import fitting
from protocols.models.regression.inputs import Inputs
from protocols.models.regression.shape import Shape
from protocols.mpc import wire
from protocols.mpc.engine import Integers
from protocols.roles import CLIENT, PROVIDER
from runtime.errors import ProtocolError
from runtime.session import Session

MODEL_FILE = "model.json"


async def train_half(
    session: Session, side: Literal["provider", "client"], join: StoredJoin, shape: Shape
) -> tuple[ModelHalf, fitting.Outcome]:
    encoding = join.encoding
    first = shape.provider_features if side == CLIENT else 0
    features = dict(enumerate(encoding.words[: encoding.features], first))
    label = {shape.features: encoding.words[-1]} if side == CLIENT else {}
    with join.columns_of(PROVIDER) as providers, join.columns_of(CLIENT) as clients:
        if shape.provider_features > providers.columns or shape.client_features >= clients.columns:
            raise ProtocolError("the number of features does not fit the stored join")

        def read(start: int, stop: int) -> Integers:
            left, right = providers.read(start, stop), clients.read(start, stop)
            parts = [left[:, : shape.provider_features], right[:, : shape.client_features], right[:, -1:]]
            return np.ascontiguousarray(np.hstack(parts).T)

        inputs = Inputs(shape, read, features | label)
        outcome = await wire.compute(session, lambda engine: fitting.train(engine, inputs))

    coefficients = {word.name: outcome.weights[place] / word.scale for place, word in features.items()}
    offsets = [outcome.weights[-1], *(word.shift for word in label.values())]
    offsets += [-coefficients[word.name] * word.shift for word in features.values()]
    half = ModelHalf(
        id=session.id,
        side=side,
        kind=shape.kind,
        join=join.id,
        version=join.version,
        intercept=math.fsum(offsets),
        coefficients=coefficients,
        encoding=encoding,
    )
    session.record.note(model=half.id, join=join.id, iterations=outcome.iterations)
    return half, outcome
