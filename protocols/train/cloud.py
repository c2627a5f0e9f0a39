"""The cloud's side of training: it deals randomness and noise, and receives a shape and flags."""

from protocols.privacy import paying
from protocols.roles import CLIENT, PROVIDER
from protocols.train import needs, training
from protocols.train.kinds import KINDS
from protocols.train.shape import Shape
from protocols.train.steps import SESSION
from runtime.errors import ProtocolError, RefusedError
from runtime.part import Answer, Part
from runtime.session import Session


async def deal(session: Session) -> None:
    shape = await session.receive(CLIENT, Shape)
    theirs = [await session.receive(seat, Shape) for seat in session.seats(PROVIDER)]
    if theirs != [shape] * len(shape.providers):
        raise ProtocolError("the sides' shapes differ")
    KINDS[shape.task.kind].require_allowed(shape)
    columns = sum(side.features + len(side.widths) for side in shape.sides.values())
    if max(shape.rows * (columns + 1), shape.task.slots) > (limit := session.party.config.limits.batch_cells):
        raise RefusedError(f"a join to train on may hold {limit} cells (limits.batch_cells)")
    await session.reserve(needs.memory(shape))
    await paying.at_cloud(session)
    await training.compute(session, shape)


PART = Part(answers=[Answer(SESSION, deal)])
