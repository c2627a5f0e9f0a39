"""The cloud's side of a profile: it deals randomness, and adds the noise."""

from protocols.mpc import wire
from protocols.privacy import paying
from protocols.profile import counting
from protocols.profile.steps import SESSION, Shape
from protocols.roles import CLIENT, PROVIDER
from runtime.errors import ProtocolError
from runtime.part import Answer, Part
from runtime.session import Session


async def deal(session: Session) -> None:
    shape = await session.receive(CLIENT, Shape)
    theirs = [await session.receive(seat, Shape) for seat in session.seats(PROVIDER)]
    if theirs != [shape] * len(shape.provider_columns):
        raise ProtocolError("the sides announced different shapes")
    counting.require_rows(shape, shape.rows)
    session.party.config.limits.require_within("batch_cells", shape.rows * shape.columns)
    await session.reserve(counting.memory(shape))
    await paying.at_cloud(session)
    await wire.compute(session, lambda engine: counting.count(engine, shape, None))


PART = Part(answers=[Answer(SESSION, deal)])
