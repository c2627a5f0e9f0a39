"""Running a computation on shares in a session of the client, its providers and the cloud."""

import asyncio
import queue
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from protocols.crypto.randomness import fresh_seed
from protocols.mpc.engine import DEALER, Engine
from protocols.roles import CLIENT, PROVIDER
from runtime.errors import LinkError
from runtime.protocol.messages import Message, Octets, Seed, expect_shape
from runtime.protocol.steps import ForEach, Group, OneOf, Repeat, Step, Together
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

    def openings(sender: str, receiver: str) -> Repeat:
        short, long = Step(sender, receiver, Padded), Step(sender, receiver, PaddedRun, streamed=True)
        return Repeat("each opening", OneOf("", short, long))

    flows = [
        openings(CLIENT, PROVIDER),
        openings(PROVIDER, CLIENT),
        Repeat("dealt shares", Step(DEALER, PROVIDER, Dealt)),
    ]
    flags = [Repeat("each flag", Step(CLIENT, DEALER, Flag))] if announces else []
    return Group(
        "arithmetic on shares",
        Step(DEALER, CLIENT, Seeds),
        Together("", ForEach(PROVIDER, Step(DEALER, PROVIDER, Seeds), Together("", *flows)), *flags),
    )


class _SessionWire:
    """Lets a computation on a worker thread have the session's task send and receive for it."""

    def __init__(self, session: Session) -> None:
        self._session, self._receiver = session, PROVIDER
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

    async def _exchange(self, sent: Mapping[str, Octets], senders: Sequence[str], size: int) -> list[Octets]:
        session, runs, received = self._session, [], {}

        async def receive_run(seat: str) -> None:
            received[seat] = await session.with_(seat).receive_array(PaddedRun, (size,), np.uint8)

        for seat, octets in sent.items():
            if len(octets) <= CHUNK_BYTES:  # It fits the window, so both ends can send first.
                await session.send(seat, Padded(octets=octets))
        runs += [
            session.with_(seat).send_array(PaddedRun, own)
            for seat, own in sent.items()
            if len(own) > CHUNK_BYTES
        ]
        runs += [receive_run(seat) for seat in senders if size > CHUNK_BYTES]
        if runs:
            await together(*runs)
        for seat in senders if size <= CHUNK_BYTES else ():
            received[seat] = (await session.receive(seat, Padded)).octets
            expect_shape(received[seat], (size,), "an opening")
        return [received[seat] for seat in senders]

    def exchange(self, sent: Mapping[str, Octets], senders: Sequence[str], size: int) -> list[Octets]:
        return self._call(lambda: self._exchange(sent, senders, size)) if sent or senders else []

    def send_dealt(self, seat: str, octets: Octets) -> None:
        # What one provider waits for must never be held back while another's window is full.
        if len(octets) >= _BATCH_BYTES or seat != self._receiver:
            self.flush()
        self._receiver = seat
        self._unsent.append(octets)
        self._unsent_bytes += len(octets)
        if self._unsent_bytes >= _BATCH_BYTES:
            self.flush()

    def flush(self) -> None:
        async def send(octets: Octets) -> None:
            for start in range(0, len(octets), CHUNK_BYTES):
                await self._session.send(self._receiver, Dealt(octets=octets[start : start + CHUNK_BYTES]))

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
    providers = session.seats(PROVIDER)
    if session.seat == DEALER:
        seeds, common = {side: fresh_seed() for side in (CLIENT, *providers)}, fresh_seed()
        for side, seed in seeds.items():
            await session.send(side, Seeds(own=seed, common=common))
    else:
        received = await session.receive(DEALER, Seeds)
        seeds, common = {session.seat: received.own}, received.common
    wire = _SessionWire(session)
    engine = Engine(session.seat, providers, seeds, common, wire)

    def play() -> T:
        result = computation(engine)
        wire.flush()
        return result

    return await wire.serve(session.party.workers.start(play))
