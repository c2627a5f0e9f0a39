"""The cloud's side of training: it deals randomness, and receives a shape and stop flags."""

from protocols.models.regression import fitting
from protocols.models.regression.inputs import Inputs
from protocols.models.regression.shape import Shape
from protocols.mpc import wire
from protocols.roles import PROVIDER
from protocols.train.steps import SESSION
from runtime.errors import RefusedError
from runtime.part import Answer, Part
from runtime.session import Session


async def deal(session: Session) -> None:
    shape = await session.receive(PROVIDER, Shape)
    shape.require_allowed()
    if shape.rows * (shape.features + 1) > (limit := session.party.config.limits.batch_cells):
        raise RefusedError(f"a join to train on may hold {limit} cells (limits.batch_cells)")
    outcome = await wire.compute(session, lambda engine: fitting.train(engine, Inputs.of_dealer(shape)))
    session.record.note(iterations=outcome.iterations)


PART = Part(answers=[Answer(SESSION, deal)])
