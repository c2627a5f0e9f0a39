"""Running a computation on shares in a session of client, provider and cloud."""

import asyncio
import queue
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import numpy as np

from protocols.crypto.randomness import fresh_seed
from protocols.mpc.engine import DEALER, Engine
from protocols.roles import CLIENT, PROVIDER
from runtime.errors import LinkError
from runtime.protocol.messages import Message, Octets, Seed
from runtime.protocol.steps import Group, OneOf, Repeat, Step, Together
from runtime.session import Session
from runtime.tasks import drain, together

T = TypeVar("T")
_ENDED = object()


class Seeds(Message):
    own: Seed
    common: Seed


class Padded(Message):
    octets: Octets


class Dealt(Message):
    octets: Octets


class Flag(Message):
    value: bool


STEPS = Group(
    "arithmetic on shares",
    Step(DEALER, CLIENT, Seeds),
    Step(DEALER, PROVIDER, Seeds),
    Repeat(
        "each operation",
        OneOf(
            "",
            Together(
                "an opening",
                Step(CLIENT, PROVIDER, Padded, streamed=True),
                Step(PROVIDER, CLIENT, Padded, streamed=True),
            ),
            Group("dealt shares", Step(DEALER, PROVIDER, Dealt, streamed=True)),
            Group("a stop flag", Step(CLIENT, DEALER, Flag)),
        ),
    ),
)


class _SessionWire:
    """Lets a computation on a worker thread have the session's task send and receive for it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._other = session.with_(PROVIDER if session.seat == CLIENT else CLIENT)
        self._loop = asyncio.get_running_loop()
        self._requests = asyncio.Queue[Callable[[], Awaitable[Any]] | None]()
        self._replies = queue.SimpleQueue[Any]()

    async def serve(self, work: asyncio.Future[T]) -> T:
        work.add_done_callback(lambda _work: self._requests.put_nowait(None))
        try:
            async for request in drain(self._requests):
                self._replies.put(await request())
        finally:
            self._replies.put(_ENDED)
        return await work

    def _call(self, request: Callable[[], Awaitable[T]]) -> T:
        self._loop.call_soon_threadsafe(self._requests.put_nowait, request)
        reply: T = self._replies.get()
        if reply is _ENDED:
            raise LinkError("the session has ended")
        return reply

    def swap(self, octets: Octets) -> Octets:
        other = self._other
        return self._call(
            lambda: together(
                other.send_array(Padded, octets), other.receive_array(Padded, octets.shape, np.uint8)
            )
        )[1]

    def send_dealt(self, octets: Octets) -> None:
        self._call(lambda: self._session.with_(PROVIDER).send_array(Dealt, octets))

    def receive_dealt(self, size: int) -> Octets:
        return self._call(lambda: self._session.with_(DEALER).receive_array(Dealt, (size,), np.uint8))

    def send_flag(self, flag: bool) -> None:
        self._call(lambda: self._session.send(DEALER, Flag(value=flag)))

    def receive_flag(self) -> bool:
        return self._call(lambda: self._session.receive(CLIENT, Flag)).value


async def compute(session: Session, computation: Callable[[Engine], T]) -> T:
    """Play this party's part of `STEPS`, with randomness that serves this call alone."""
    if session.seat == DEALER:
        seeds, common = [fresh_seed(), fresh_seed()], fresh_seed()
        for side, seed in zip((CLIENT, PROVIDER), seeds, strict=True):
            await session.send(side, Seeds(own=seed, common=common))
    else:
        received = await session.receive(DEALER, Seeds)
        seeds, common = [received.own], received.common
    wire = _SessionWire(session)
    engine = Engine(session.seat, seeds, common, wire)
    return await wire.serve(session.party.workers.start(computation, engine))
