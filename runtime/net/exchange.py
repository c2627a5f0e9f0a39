"""The life of one session's links: reading, watching, finishing and aborting them."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from types import TracebackType
from typing import Any

from runtime.compute.workers import Activity
from runtime.config.schema import Limits
from runtime.errors import AbortedError, BlindjoinError, LinkError, ProtocolError, explain
from runtime.net.link import CLOSE_S, QUEUED, STANDING_BY, Abort, Frame, Link
from runtime.protocol import messages
from runtime.protocol.machine import Event, Machine
from runtime.protocol.messages import Envelope
from runtime.protocol.steps import Protocol, role_of
from runtime.tasks import cancel

TICK_S = 0.5
_QUIET_TICKS = 3  # A single heartbeat may come late.


class Exchange:
    """While entered, a fault on any link interrupts the entering task, wherever it waits."""

    def __init__(
        self, protocol: Protocol, seat: str, limits: Limits, activity: Activity, services: Sequence[str]
    ) -> None:
        """`services` are the seats but the opener's, in the order in which they admit the session."""
        self.protocol = protocol
        self.seat = seat
        self.links: dict[str, Link] = {}
        self.rounds = 0
        self.on_stale: Callable[[], None] = lambda: None
        """Called as soon as another service is said to lack its side of a prepared version."""
        self.on_queued: Callable[[str], object] = lambda _seat: None
        """Called with a seat at which the session has begun to wait for room."""
        self.aborted_by: str | None = None
        """The seat on whose link the first abort came. The origin that it names is only that peer's word."""
        self.queued = False
        """The session waits for room at this service."""
        self.draining = False
        """This service has been told to stop."""
        self.all_linked = asyncio.Event()
        self.closed = asyncio.Event()
        self._limits = limits
        self._activity = activity
        self._machine = Machine(protocol, seat)
        partners = protocol.partners(seat)
        self._link_machines = {other: Machine(protocol, seat, other) for other in partners}
        self._inboxes = {other: asyncio.Queue[bytes | None]() for other in partners}
        self._done = {other: asyncio.Event() for other in partners}
        self._received_round = 0
        self._waiting_on = Counter[str]()
        self._idle_ticks = 0
        self._opener, self._services = protocol.roles[0], services
        self._requests = 0
        self._quiet_ticks: int | None = None
        self.finished = False
        self.error: BlindjoinError | None = None
        self._owner: asyncio.Task[Any] | None = None
        self._background: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> None:
        if self.error:
            await self._close(self.error)
            raise self.error
        self._owner = asyncio.current_task()
        self._spawn(self._watch())

    async def __aexit__(
        self, _kind: type[BaseException] | None, raised: BaseException | None, _trace: TracebackType | None
    ) -> None:
        owner, self._owner = self._owner, None
        if self.error and owner:
            if not isinstance(raised, asyncio.CancelledError):
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.sleep(0)  # The interruption is still on its way.
            if owner.uncancel() == 0:
                await self._close(self.error)
                raise self.error from None
        await self._close(explain(raised) if raised else None)

    def attach(self, seat: str, link: Link) -> None:
        self.links[seat] = link
        self._spawn(self._listen(seat, link))
        self._spawn(self._beat(link))
        if self.seat == self._opener and seat in self._services[:-1]:
            self._spawn(self._relay_turn(link, self._services[self._services.index(seat) + 1]))
        if len(self.links) == len(self._inboxes):
            self.all_linked.set()

    def awaits(self, seat: str) -> bool:
        return seat not in self.links and not self.finished

    def fail(self, error: BlindjoinError) -> None:
        if self.error is None and not self.finished:
            self.error = error
            if self._owner:
                self._owner.cancel()

    @property
    def unread(self) -> int:
        return sum(link.unread for link in self.links.values())

    @contextlib.asynccontextmanager
    async def in_turn(self) -> AsyncIterator[None]:
        """After the service before this one, and before the next. With no link, the opener relays."""
        place = self._services.index(self.seat)
        if place:
            before = self._way_to(self._services[place - 1])
            with self._waiting(before):
                await self.links[before].passed_turn.wait()
        yield
        for after in self._services[place + 1 : place + 2]:
            await self.links[self._way_to(after)].write(Frame.TURN)

    def _way_to(self, seat: str) -> str:
        return seat if seat in self.links else self._opener

    async def _relay_turn(self, link: Link, after: str) -> None:
        await link.passed_turn.wait()
        await self.all_linked.wait()
        await self.links[after].write(Frame.TURN)

    @contextlib.contextmanager
    def resting(self) -> Iterator[None]:
        """Between two requests, where nothing is lost if the session ends."""
        self._quiet_ticks = 0
        try:
            yield
        finally:
            self._quiet_ticks = None

    @property
    def is_quiet(self) -> bool:
        """It rests, and the opener has done nothing for a while."""
        return (self._quiet_ticks or 0) >= _QUIET_TICKS

    @property
    def is_unheard(self) -> bool:
        """A peer has missed several heartbeats, though not yet for `limits.silence_s`."""
        return any(link.silent_ticks > _QUIET_TICKS for link in self.links.values())

    def count_request(self) -> None:
        """A first request is served all the same, since a batch job makes just one."""
        if self.draining and self._requests:
            raise LinkError("it is shutting down")
        self._requests += 1

    @property
    def next_round(self) -> int:
        return self._received_round + 1

    async def put(self, seat: str, name: str, round_number: int, fields: dict[str, Any]) -> None:
        event = Event(self.seat, seat, name)
        self._machine.advance(event)
        self._link_machines[seat].advance(event)
        self.rounds = max(self.rounds, round_number)
        with self._waiting(seat):
            await self.links[seat].send(messages.pack([name, round_number, fields]))

    async def take(self, seat: str, accepts: Callable[[str], bool]) -> Envelope:
        with self._waiting(seat):
            arrival = await self._inboxes[seat].get()
        if arrival is None:
            raise ProtocolError(f"{seat} finished early, in {self._machine.state}")
        envelope = messages.open_envelope(arrival)
        if not accepts(envelope.name):
            raise ProtocolError(f"{envelope.name} from {seat} is not due in {self._machine.state}")
        self._machine.advance(Event(seat, self.seat, envelope.name))
        self._received_round = max(self._received_round, envelope.round)
        self.rounds = max(self.rounds, envelope.round)
        await self.links[seat].consumed(len(arrival))
        return envelope

    async def finish(self) -> None:
        """Say that this seat has done its part, and wait until every peer has said the same."""
        if self.finished:
            return
        self._machine.finish(self.seat)
        for link in self.links.values():
            await link.write(Frame.DONE)
        for seat, done in self._done.items():
            with self._waiting(seat):
                await done.wait()
            if self._inboxes[seat].get_nowait() is not None:
                raise ProtocolError(f"{seat} sent a message that is not due in {self._machine.state}")
        self.finished = True

    @contextlib.contextmanager
    def _waiting(self, seat: str) -> Iterator[None]:
        self._waiting_on[seat] += 1
        try:
            yield
        finally:
            self._waiting_on[seat] -= 1
            self._idle_ticks = 0
            self._activity.touch()

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        def check(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self.fail(explain(error))

        self._background.append(asyncio.create_task(coroutine))
        self._background[-1].add_done_callback(check)

    async def _listen(self, seat: str, link: Link) -> None:
        try:
            await self._read(seat, link)
        except AbortedError as error:
            if error.origin != seat and role_of(error.origin) == role_of(seat):
                await asyncio.sleep(CLOSE_S)  # This copy lacks the reason. The origin's own is on its way.
            self.aborted_by = self.aborted_by or seat
            # The opener's own store is no reason to prepare again. What it relays may come first.
            if error.stale and error.origin != self.protocol.roles[0]:
                self.on_stale()
            raise

    async def _read(self, seat: str, link: Link) -> None:
        machine = self._link_machines[seat]
        while (data := await link.next_message()) is not None:
            # It waits as bytes, which the window bounds. Decoded, it could be seventy times as large.
            machine.advance(Event(seat, self.seat, messages.name_in(data)))
            self._inboxes[seat].put_nowait(data)
        machine.finish(seat)
        self._inboxes[seat].put_nowait(None)
        self._done[seat].set()
        # A peer that is done may leave, but may still pass on another's abort.
        with contextlib.suppress(LinkError):
            await link.next_message()
            raise ProtocolError(f"{seat} sent a message in {machine.state}, after it said it was done")

    async def _beat(self, link: Link) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            # Whoever waits for the opener must not take it for idle while it waits in another's queue.
            held_up = self.seat == self._opener and any(own.peer_is_queued for own in self.links.values())
            busy = held_up or self._activity.within(2 * TICK_S)
            beat = STANDING_BY if self._activity.stands_by and not busy else bytes([busy])
            await link.write(Frame.HEARTBEAT, QUEUED if self.queued else beat)

    async def _watch(self) -> None:
        """Time is counted in ticks, so a pause of this process is not blamed on a peer."""
        limits, queues = self._limits, set[str]()
        for _ in range(round(limits.session_s / TICK_S)):
            await asyncio.sleep(TICK_S)
            awaited = [self.links[seat] for seat in +self._waiting_on]
            stalled = awaited and not any(link.peer_is_busy for link in awaited)
            wanted = self._quiet_ticks is not None and self.links[self._opener].peer_stands_by
            self._idle_ticks = self._idle_ticks + 1 if stalled and not wanted else 0
            if self._idle_ticks * TICK_S > limits.idle_s:
                raise LinkError(f"{awaited[0].peer} was idle for {limits.idle_s:g} s (limits.idle_s)")
            if self._quiet_ticks is not None:
                self._quiet_ticks = 0 if self.links[self._opener].peer_is_busy else self._quiet_ticks + 1
                if self.draining and self.is_quiet:
                    raise LinkError("it is shutting down")
            for seat, link in self.links.items():
                if link.peer_is_queued and seat not in queues:
                    queues.add(seat)
                    self.on_queued(seat)
                link.peer_is_busy = False
                link.silent_ticks += 1
                if link.silent_ticks * TICK_S > limits.silence_s and not self._done[seat].is_set():
                    raise LinkError(
                        f"{link.peer} was silent for {limits.silence_s:g} s: it died, or the network is cut"
                    )
        raise LinkError(f"the session passed its deadline of {limits.session_s:g} s (limits.session_s)")

    async def _close(self, error: BlindjoinError | None) -> None:
        # What goes wrong once every party has done its part is this party's own affair.
        abort = Abort.of(error, self.seat) if error and not self.finished else None
        self.finished = True
        try:
            await cancel(*self._background)
            await asyncio.gather(
                *(link.close(abort and abort.for_seat(seat)) for seat, link in self.links.items())
            )
        finally:
            self._background.clear()
            self._inboxes.clear()
            self.closed.set()
