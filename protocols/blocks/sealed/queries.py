"""Any number of double-blinded queries in one session, without a permutation, each charged to the quota."""

import contextlib
from collections.abc import AsyncIterator, Callable, Sized
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import polars as pl

from protocols.blocks import oprf
from protocols.blocks.oprf import FEW_IDS, BlindedIds, TwiceBlindedIds
from protocols.blocks.sealed.copies import Rows
from protocols.blocks.sealed.grace import Grace
from protocols.blocks.sealed.layers import Table
from protocols.crypto import curve
from protocols.crypto.curve import Tags
from protocols.crypto.x25519 import POINT_BYTES, Points
from protocols.roles import CLIENT, PROVIDER
from runtime.errors import ProtocolError
from runtime.party import Party
from runtime.protocol.messages import Message, Octets, expect_shape
from runtime.protocol.steps import Entry, Group, OneOf, Repeat, Step, Together
from runtime.session import Channel
from runtime.tasks import ahead, together

Distinct = pl.Series | list[bytes]
"""Ids, no two of them equal. Those of a short query are a list, which is quicker to make and to read."""
S = TypeVar("S", bound=Sized)
T = TypeVar("T")
GATHERED_IDS = 256
"""The most ids in a query that several calls share. Such a short one takes one message each way."""


class Query(Message):
    ids: Rows
    old_will_do: bool
    """The client knows of a newer version, and is fetching it."""
    points: Octets | None = None
    """The blinded ids of a short query. Those of a long one follow as a stream."""


class Accepted(Message):
    points: Octets | None = None
    """Likewise."""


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
    long = Together("double blinding", blinded, answer)
    served = OneOf("its length", Group("short", Step(PROVIDER, CLIENT, Accepted)), Group("long", long))
    unused = OneOf("its length", Group("short"), Group("long", blinded))
    return Group(
        "",
        Repeat(
            "each query",
            Step(CLIENT, PROVIDER, Query),
            OneOf(
                "the version",
                Group("still served", served, *after_each_answer),
                Group("replaced", unused, Step(PROVIDER, CLIENT, Outdated)),
            ),
        ),
        Step(CLIENT, PROVIDER, Done),
    )


@dataclass(frozen=True)
class Keyed:
    """Ids, with their H(id)^k and their tags, in the shape (ids, layers, ...)."""

    ids: Distinct
    points: Points
    tags: Tags


@dataclass(frozen=True)
class Question:
    """Ids that are being blinded, to be sent once."""

    ids: Distinct
    points: Points | AsyncIterator[Points]
    unblinder: bytes
    old_will_do: bool


@contextlib.asynccontextmanager
async def question(party: Party, ids: Distinct, old_will_do: bool) -> AsyncIterator[Question]:
    """The ids must be distinct: equal ids would blind to equal points."""
    blinder, unblinder = curve.fresh_blinding()
    if isinstance(ids, list) or len(ids) <= GATHERED_IDS:
        ids = list(ids)
        yield Question(ids, await _whole(party, curve.blind, ids, blinder), unblinder, old_will_do)
        return
    async with ahead(oprf.map_ids(party, curve.blind, ids, blinder, answers=1)) as points:
        yield Question(ids, points, unblinder, old_will_do)


async def _whole(party: Party, function: Callable[[S, bytes], T], items: S, scalar: bytes) -> T:
    return await party.workers.run_unless(len(items) <= FEW_IDS, function, items, scalar)


async def ask(provider: Channel, asked: Question, layers: int) -> Keyed | Outdated:
    ids, session = asked.ids, provider.session

    async def unblind() -> Keyed | Outdated:
        if isinstance(reply := await session.receive(provider.peer, Accepted, Outdated), Outdated):
            return reply
        if (reply.points is None) == isinstance(asked.points, np.ndarray):
            raise ProtocolError("provider does not answer a query in the form that it was asked")
        if reply.points is None:
            return Keyed(ids, *await oprf.receive_answer(provider, len(ids), layers, asked.unblinder))
        expect_shape(reply.points, (len(ids), layers * POINT_BYTES), "Accepted")
        with oprf.rejecting_bad_points(provider.peer):
            return Keyed(ids, *await _whole(session.party, curve.unblind, reply.points, asked.unblinder))

    if isinstance(asked.points, np.ndarray):
        await provider.send(Query(ids=len(ids), old_will_do=asked.old_will_do, points=asked.points))
        return await unblind()
    await provider.send(Query(ids=len(ids), old_will_do=asked.old_will_do))
    _, keyed = await together(provider.send_blocks(BlindedIds, asked.points), unblind())
    return keyed


async def answer(
    client: Channel, job: str, table: Table, allowed: Callable[[], bool] = lambda: True
) -> AsyncIterator[int]:
    """Answer until the client is done, and yield each query's number of ids once it is answered.

    A table that is no longer `allowed` for this client ends at once, where a replaced one lingers.
    """
    session, total, grace = client.session, 0, Grace(client.session, job, table)
    session.record.note(ids=total)
    session.settle()  # The client has its table.
    while query := await session.next_request(CLIENT, Query, Done):
        if query.points is not None:
            expect_shape(query.points, (query.ids, POINT_BYTES), "Query")
            if query.ids > GATHERED_IDS:
                raise ProtocolError(f"client sent more than {GATHERED_IDS} ids in a short query")
        replaced, usable = grace.has_begun(), allowed() and not grace.is_over()
        if not usable or (replaced and not query.old_will_do):
            if query.points is None:
                async for _ in client.receive_blocks(BlindedIds, (query.ids, POINT_BYTES)):
                    pass
            await client.send(Outdated(usable=usable))
            continue
        await session.charge(query.ids)
        total += query.ids
        session.record.note(ids=total)
        if query.points is None:
            await client.send(Accepted())
            await oprf.answer(client, query.ids, table.keys)
        else:
            with oprf.rejecting_bad_points(CLIENT):
                points = await _whole(session.party, curve.blind_under, query.points, b"".join(table.keys))
            await client.send(Accepted(points=points))
        yield query.ids
        session.settle()
