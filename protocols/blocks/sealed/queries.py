"""Any number of double-blinded queries in one session, without a permutation, each charged to the quota."""

import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from protocols.blocks import oprf
from protocols.blocks.oprf import FEW_IDS, BlindedIds, TwiceBlindedIds
from protocols.blocks.sealed.copies import Rows
from protocols.blocks.sealed.layers import Table
from protocols.crypto import curve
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

OLD_VERSION_S = 600
"""How long a session may go on with a replaced version, while its client fetches the new one."""
GATHERED_IDS = 256
"""The most ids in a query that several calls share."""


class Query(Message):
    ids: Rows
    old_will_do: bool
    """The client knows of a newer version, and is fetching it."""


class Accepted(Message):
    pass


class Outdated(Message):
    """The session's version is no longer the published one. The query is neither answered nor charged."""

    usable: bool
    """Whether a query that says `old_will_do` would still be answered."""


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
                Group("still served", Together("double blinding", blinded, answer), *after_each_answer),
                Group("replaced", blinded, Step(PROVIDER, CLIENT, Outdated)),
            ),
        ),
        Step(CLIENT, PROVIDER, Done),
    )


@dataclass(frozen=True)
class Keyed:
    """Ids, with their H(id)^k and their tags, in the shape (ids, layers, ...)."""

    ids: "Series"
    points: Points
    tags: Tags


@dataclass(frozen=True)
class Question:
    """Ids that are being blinded, to be sent once."""

    ids: "Series"
    points: AsyncIterator[Points]
    unblinder: bytes
    old_will_do: bool


@contextlib.asynccontextmanager
async def question(party: Party, ids: "Series", old_will_do: bool) -> AsyncIterator[Question]:
    """The ids must be distinct: equal ids would blind to equal points."""
    blinder, unblinder = curve.fresh_blinding()
    if len(ids) <= FEW_IDS:
        yield Question(ids, as_async([curve.blind(ids.to_list(), blinder)]), unblinder, old_will_do)
    elif len(ids) <= GATHERED_IDS:  # Whole, so that a session can finish a query whose callers have left.
        whole = await party.workers.run(curve.blind, ids.to_list(), blinder)
        yield Question(ids, as_async([whole]), unblinder, old_will_do)
    else:
        async with ahead(oprf.map_ids(party, curve.blind, ids, blinder)) as points:
            yield Question(ids, points, unblinder, old_will_do)


async def ask(provider: Channel, asked: Question, layers: int) -> Keyed | Outdated:
    ids = asked.ids

    async def unblind() -> Keyed | Outdated:
        if isinstance(reply := await provider.session.receive(provider.peer, Accepted, Outdated), Outdated):
            return reply
        return Keyed(ids, *await oprf.receive_answer(provider, len(ids), layers, asked.unblinder))

    await provider.send(Query(ids=len(ids), old_will_do=asked.old_will_do))
    _, keyed = await together(provider.send_blocks(BlindedIds, asked.points), unblind())
    return keyed


async def answer(
    client: Channel, job: str, table: Table, allowed: Callable[[], bool] = lambda: True
) -> AsyncIterator[int]:
    """Answer until the client is done, and yield each query's number of ids once it is answered.

    A table that is no longer `allowed` for this client ends at once, where a replaced one lingers.
    """
    session, total, ends = client.session, 0, math.inf
    session.record.note(ids=total)
    session.settle()  # The client has its table.
    while query := await session.next_request(CLIENT, Query, Done):
        if replaced := not table.is_current(session.party, job):
            ends = min(ends, time.monotonic() + OLD_VERSION_S)
        usable = allowed() and not (replaced and time.monotonic() > ends)
        if not usable or (replaced and not query.old_will_do):
            async for _ in client.receive_blocks(BlindedIds, (query.ids, POINT_BYTES)):
                pass
            await client.send(Outdated(usable=usable))
            continue
        await session.charge(query.ids)
        total += query.ids
        session.record.note(ids=total)
        await client.send(Accepted())
        await oprf.answer(client, query.ids, table.keys)
        yield query.ids
        session.settle()
