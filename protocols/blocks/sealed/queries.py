"""Any number of double-blinded queries in one session, without a permutation, each charged to the quota."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from protocols.blocks import oprf
from protocols.blocks.oprf import FEW_IDS, BlindedIds, TwiceBlindedIds
from protocols.crypto import curve, sealing
from protocols.crypto.curve import Tags
from protocols.crypto.x25519 import POINT_BYTES, Points
from protocols.roles import CLIENT, PROVIDER
from runtime.party import Party
from runtime.protocol.messages import Message
from runtime.protocol.steps import Entry, Group, OneOf, Repeat, Step, Together
from runtime.session import Channel
from runtime.tasks import ahead, as_async, together

if TYPE_CHECKING:
    from polars import Series

Rows = Annotated[int, Field(ge=1, le=1 << 30)]


class Query(Message):
    ids: Rows


class Accepted(Message):
    pass


class Outdated(Message):
    """The session's version is no longer the published one. The query is neither answered nor charged."""


class Done(Message):
    pass


def steps(*after_each_answer: Entry) -> Group:
    blinded = Step(CLIENT, PROVIDER, BlindedIds, streamed=True)
    answer = Group(
        "", Step(PROVIDER, CLIENT, Accepted), Step(PROVIDER, CLIENT, TwiceBlindedIds, streamed=True)
    )
    return Group(
        "",
        Repeat(
            "each query",
            Step(CLIENT, PROVIDER, Query),
            OneOf(
                "the version",
                Group("still published", Together("double blinding", blinded, answer), *after_each_answer),
                Group("replaced", blinded, Step(PROVIDER, CLIENT, Outdated)),
            ),
        ),
        Step(CLIENT, PROVIDER, Done),
    )


@dataclass(frozen=True)
class Keyed:
    """Ids, each with its H(id)^k and its tag."""

    ids: "Series"
    points: Points
    tags: Tags

    def take(self, which: NDArray[np.int64]) -> "Keyed":
        # A gather costs polars half a millisecond however small, and a lone id needs none.
        ids = self.ids[: len(which)] if len(self.ids) == 1 >= len(which) else self.ids.gather(which)
        return Keyed(ids, self.points[which], self.tags[which])


@dataclass(frozen=True)
class Question:
    """Ids that are being blinded, to be sent once."""

    ids: "Series"
    points: AsyncIterator[Points]
    unblinder: bytes


@contextlib.asynccontextmanager
async def question(party: Party, ids: "Series") -> AsyncIterator[Question]:
    """The ids must be distinct: equal ids would blind to equal points."""
    blinder, unblinder = curve.fresh_blinding()
    if len(ids) <= FEW_IDS:
        yield Question(ids, as_async([curve.blind(ids.to_list(), blinder)]), unblinder)
        return
    async with ahead(oprf.map_ids(party, curve.blind, ids, blinder)) as points:
        yield Question(ids, points, unblinder)


async def ask(provider: Channel, asked: Question) -> Keyed | None:
    """None if the session is outdated."""
    ids = asked.ids

    async def unblind() -> Keyed | None:
        if isinstance(await provider.session.receive(PROVIDER, Accepted, Outdated), Outdated):
            return None
        chunks = oprf.map_points(provider, TwiceBlindedIds, len(ids), sealing.unblind, asked.unblinder)
        points, tags = zip(*[chunk async for chunk in chunks], strict=True)
        return Keyed(ids, np.concatenate(points), np.concatenate(tags))

    await provider.send(Query(ids=len(ids)))
    _, keyed = await together(provider.send_blocks(BlindedIds, asked.points), unblind())
    return keyed


async def answer(
    client: Channel, key: bytes, is_published: Callable[[], Awaitable[bool]]
) -> AsyncIterator[int]:
    """Answer until the client is done, and yield each query's number of ids once it is answered."""
    session, total = client.session, 0
    session.record.note(ids=total)
    await session.charge()
    while isinstance(query := await session.receive(CLIENT, Query, Done), Query):
        if not await is_published():
            async for _ in client.receive_blocks(BlindedIds, (query.ids, POINT_BYTES)):
                pass
            await client.send(Outdated())
            await client.receive(Done)
            return
        await session.charge(query.ids)
        total += query.ids
        session.record.note(ids=total)
        await client.send(Accepted())
        blinded = oprf.map_points(client, BlindedIds, query.ids, curve.blind_again, key)
        await client.send_blocks(TwiceBlindedIds, blinded)
        yield query.ids
        session.settle()
