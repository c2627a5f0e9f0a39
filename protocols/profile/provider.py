"""A provider's side of a profile. It learns only the shape."""

from protocols.blocks import shares
from protocols.blocks.shares import StoredJoin
from protocols.models.outline import MAX_COLUMNS, Outline
from protocols.mpc import wire
from protocols.privacy import budget, paying
from protocols.privacy.level import accepted, own_level, strictest
from protocols.profile import counting
from protocols.profile.steps import SESSION, Offer, Request, Shape
from protocols.roles import CLIENT, CLOUD
from runtime import policy
from runtime.errors import ProtocolError, RefusedError
from runtime.part import Answer, Part
from runtime.session import Session


async def answer(session: Session) -> None:
    party, client = session.party, session.peers[CLIENT]
    request = await session.receive(CLIENT, Request)
    item = await party.workers.run(shares.shelf(party.store, client).get, request.join)
    if item is None or not (join := StoredJoin(item)).sealed:
        raise RefusedError("it does not hold its half of this client's sealed join; run the job join again")
    if (columns := len(join.encoding.feature_columns)) > MAX_COLUMNS:
        raise RefusedError(f"a profile takes {MAX_COLUMNS:,} columns of each side, and it has {columns:,}")
    join.require_same_sides(session)
    level = strictest(request.level, own_level(party.config))
    await budget.require_left_with_quota(session, "profile", 0, level.cost)
    await session.send(CLIENT, Offer(columns=columns, level=level))

    shape = await session.receive(CLIENT, Shape)
    due = counting.shape_of(join, request, shape.provider_columns, accepted(party.config, shape.level))
    if shape != due or [*shape.sides] != join.sides or shape.sides[session.seat] != columns:
        raise ProtocolError("the shape does not fit the request")
    counting.require_rows(shape, join.matches)
    await session.reserve(counting.memory(shape))
    await session.send(CLOUD, shape)
    await paying.at_provider(session, counting.cost(shape))
    grant = policy.grant_for(party.config, client, "profile")
    await session.send(CLIENT, Outline.of(join.encoding, grant.names, grant.edges))
    await wire.compute(session, lambda engine: counting.count(engine, shape, join))
    session.record.note(join=join.id, columns=shape.columns)


PART = Part(answers=[Answer(SESSION, answer, needs_grant=True)], status=budget.status)
