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
from runtime.protocol.messages import Message, Octets, Seed, expect_shape
from runtime.protocol.steps import Group, OneOf, Repeat, Step, Together
from runtime.session import CHUNK_BYTES, Session
from runtime.tasks import drain, together

T = TypeVar("T")
_ENDED = object()
_BATCH_BYTES = 1 << 18  # The dealer never waits for the sides, so it can save small messages up.


class Seeds(Message):
    own: Seed
    common: Seed


class Padded(Message):
    octets: Octets


class PaddedRun(Message):
    """The same, of an opening that is too long for one message."""

    octets: Octets


class Dealt(Message):
    """The next bytes of all that is dealt. A message need not end where an operation's bytes do."""

    octets: Octets


class Flag(Message):
    value: bool


def steps(announces: bool) -> Group:
    """`announces`: whether the computation ever tells all parties a bit, such as that it can stop."""
    operations = [
        Together("an opening", Step(CLIENT, PROVIDER, Padded), Step(PROVIDER, CLIENT, Padded)),
        Together(
            "a long opening",
            Step(CLIENT, PROVIDER, PaddedRun, streamed=True),
            Step(PROVIDER, CLIENT, PaddedRun, streamed=True),
        ),
        Group("dealt shares", Step(DEALER, PROVIDER, Dealt)),
    ]
    if announces:
        operations.append(Group("a stop flag", Step(CLIENT, DEALER, Flag)))
    return Group(
        "arithmetic on shares",
        Step(DEALER, CLIENT, Seeds),
        Step(DEALER, PROVIDER, Seeds),
        Repeat("each operation", OneOf("", *operations)),
    )


class _SessionWire:
    """Lets a computation on a worker thread have the session's task send and receive for it."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._other = session.with_(PROVIDER if session.seat == CLIENT else CLIENT)
        self._loop = asyncio.get_running_loop()
        self._requests = asyncio.Queue[Callable[[], Awaitable[Any]] | None]()
        self._replies = queue.SimpleQueue[Any]()
        self._unsent, self._unsent_bytes, self._unused = list[Octets](), 0, np.empty(0, np.uint8)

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

    async def _swap(self, octets: Octets) -> Octets:
        other = self._other
        if len(octets) > CHUNK_BYTES:
            receiving = other.receive_array(PaddedRun, octets.shape, np.uint8)
            return (await together(other.send_array(PaddedRun, octets), receiving))[1]
        await other.send(Padded(octets=octets))  # It fits the window, so both sides can send first.
        received = (await other.receive(Padded)).octets
        expect_shape(received, octets.shape, "an opening")
        return received

    def swap(self, octets: Octets) -> Octets:
        return self._call(lambda: self._swap(octets))

    def send_dealt(self, octets: Octets) -> None:
        if len(octets) >= _BATCH_BYTES:
            self.flush()
        self._unsent.append(octets)
        self._unsent_bytes += len(octets)
        if self._unsent_bytes >= _BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        async def send(octets: Octets) -> None:
            for start in range(0, len(octets), CHUNK_BYTES):
                await self._session.send(PROVIDER, Dealt(octets=octets[start : start + CHUNK_BYTES]))

        if unsent := self._unsent:
            self._unsent, self._unsent_bytes = [], 0
            self._call(lambda: send(np.concatenate(unsent) if len(unsent) > 1 else unsent[0]))

    async def _receive_dealt(self, size: int) -> list[Octets]:
        runs = []
        while size > 0:
            runs.append((await self._session.receive(DEALER, Dealt)).octets.reshape(-1))
            size -= len(runs[-1])
        return runs

    def receive_dealt(self, size: int) -> Octets:
        if (lacking := size - len(self._unused)) > 0:
            self._unused = np.concatenate([self._unused, *self._call(lambda: self._receive_dealt(lacking))])
        taken, self._unused = self._unused[:size], self._unused[size:]
        return taken.copy() if taken.ctypes.data % 8 else taken  # Words must be aligned.

    def send_flag(self, flag: bool) -> None:
        self._call(lambda: self._session.send(DEALER, Flag(value=flag)))

    def receive_flag(self) -> bool:
        self.flush()
        return self._call(lambda: self._session.receive(CLIENT, Flag)).value


async def compute(session: Session, computation: Callable[[Engine], T]) -> T:
    """Play this party's part of `steps`, with randomness that serves this call alone."""
    if session.seat == DEALER:
        seeds, common = [fresh_seed(), fresh_seed()], fresh_seed()
        for side, seed in zip((CLIENT, PROVIDER), seeds, strict=True):
            await session.send(side, Seeds(own=seed, common=common))
    else:
        received = await session.receive(DEALER, Seeds)
        seeds, common = [received.own], received.common
    wire = _SessionWire(session)
    engine = Engine(session.seat, seeds, common, wire)

    def play() -> T:
        result = computation(engine)
        wire.flush()
        return result

    return await wire.serve(session.party.workers.start(play))
