"""The life of one session's links: reading, watching, finishing and aborting them."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from types import TracebackType
from typing import Any

from runtime import messages
from runtime.config import Limits
from runtime.errors import AbortedError, BlindjoinError, LinkError, ProtocolError, explain
from runtime.link import Abort, Frame, Link
from runtime.machine import Event, Machine
from runtime.messages import Envelope
from runtime.steps import Protocol
from runtime.tasks import cancel
from runtime.workers import Activity

TICK_S = 0.5


class Exchange:
    """While entered, a fault on any link interrupts the entering task, wherever it waits."""

    def __init__(self, protocol: Protocol, role: str, limits: Limits, activity: Activity) -> None:
        self.protocol = protocol
        self.role = role
        self.links: dict[str, Link] = {}
        self.rounds = 0
        self.on_stale: Callable[[], None] = lambda: None
        """Called as soon as another service is said to lack its side of a prepared version."""
        self.aborted_by: str | None = None
        """The role on whose link the first abort came. The origin that it names is only that peer's word."""
        self.all_linked = asyncio.Event()
        self.closed = asyncio.Event()
        self._limits = limits
        self._activity = activity
        self._machine = Machine(protocol, role)
        partners = protocol.partners(role)
        self._link_machines = {other: Machine(protocol, role, other) for other in partners}
        self._inboxes = {other: asyncio.Queue[bytes | None]() for other in partners}
        self._done = {other: asyncio.Event() for other in partners}
        self._received_round = 0
        self._waiting_on = Counter[str]()
        self._idle_ticks = 0
        self._finished = False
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

    def attach(self, role: str, link: Link) -> None:
        self.links[role] = link
        self._spawn(self._listen(role, link))
        self._spawn(self._beat(link))
        if len(self.links) == len(self._inboxes):
            self.all_linked.set()

    def awaits(self, role: str) -> bool:
        return role not in self.links and not self._finished

    def fail(self, error: BlindjoinError) -> None:
        if self.error is None and not self._finished:
            self.error = error
            if self._owner:
                self._owner.cancel()

    @property
    def next_round(self) -> int:
        return self._received_round + 1

    async def put(self, role: str, name: str, round_number: int, fields: dict[str, Any]) -> None:
        event = Event(self.role, role, name)
        self._machine.advance(event)
        self._link_machines[role].advance(event)
        self.rounds = max(self.rounds, round_number)
        with self._waiting(role):
            await self.links[role].send(messages.pack([name, round_number, fields]))

    async def take(self, role: str, accepts: Callable[[str], bool]) -> Envelope:
        with self._waiting(role):
            arrival = await self._inboxes[role].get()
        if arrival is None:
            raise ProtocolError(f"{role} finished early, in {self._machine.state}")
        envelope = messages.open_envelope(arrival)
        if not accepts(envelope.name):
            raise ProtocolError(f"{envelope.name} from {role} is not due in {self._machine.state}")
        self._machine.advance(Event(role, self.role, envelope.name))
        self._received_round = max(self._received_round, envelope.round)
        self.rounds = max(self.rounds, envelope.round)
        await self.links[role].consumed(len(arrival))
        return envelope

    async def finish(self) -> None:
        """Say that this role has done its part, and wait until every peer has said the same."""
        if self._finished:
            return
        self._machine.finish(self.role)
        for link in self.links.values():
            await link.write(Frame.DONE)
        for role, done in self._done.items():
            with self._waiting(role):
                await done.wait()
            if self._inboxes[role].get_nowait() is not None:
                raise ProtocolError(f"{role} sent a message that is not due in {self._machine.state}")
        self._finished = True

    @contextlib.contextmanager
    def _waiting(self, role: str) -> Iterator[None]:
        self._waiting_on[role] += 1
        try:
            yield
        finally:
            self._waiting_on[role] -= 1
            self._idle_ticks = 0
            self._activity.touch()

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        def check(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self.fail(explain(error))

        self._background.append(asyncio.create_task(coroutine))
        self._background[-1].add_done_callback(check)

    async def _listen(self, role: str, link: Link) -> None:
        try:
            await self._read(role, link)
        except AbortedError as error:
            self.aborted_by = self.aborted_by or role
            # The opener's own store is no reason to prepare again. What it relays may come first.
            if error.stale and error.origin != self.protocol.roles[0]:
                self.on_stale()
            raise

    async def _read(self, role: str, link: Link) -> None:
        machine = self._link_machines[role]
        while (data := await link.next_message()) is not None:
            # It waits as bytes, which the window bounds. Decoded, it could be seventy times as large.
            machine.advance(Event(role, self.role, messages.name_in(data)))
            self._inboxes[role].put_nowait(data)
        machine.finish(role)
        self._inboxes[role].put_nowait(None)
        self._done[role].set()
        # A peer that is done may leave, but may still pass on another's abort.
        with contextlib.suppress(LinkError):
            await link.next_message()
            raise ProtocolError(f"{role} sent a message in {machine.state}, after it said it was done")

    async def _beat(self, link: Link) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            await link.write(Frame.HEARTBEAT, bytes([self._activity.within(2 * TICK_S)]))

    async def _watch(self) -> None:
        """Time is counted in ticks, so a pause of this process is not blamed on a peer."""
        limits = self._limits
        for _ in range(round(limits.session_s / TICK_S)):
            await asyncio.sleep(TICK_S)
            awaited = [self.links[role] for role in +self._waiting_on]
            stalled = awaited and not any(link.peer_is_busy for link in awaited)
            self._idle_ticks = self._idle_ticks + 1 if stalled else 0
            if self._idle_ticks * TICK_S > limits.idle_s:
                raise LinkError(f"{awaited[0].peer} was idle for {limits.idle_s:g} s (limits.idle_s)")
            for role, link in self.links.items():
                link.peer_is_busy = False
                link.silent_ticks += 1
                if link.silent_ticks * TICK_S > limits.silence_s and not self._done[role].is_set():
                    raise LinkError(
                        f"{link.peer} was silent for {limits.silence_s:g} s: it died, or the network is cut"
                    )
        raise LinkError(f"the session passed its deadline of {limits.session_s:g} s (limits.session_s)")

    async def _close(self, error: BlindjoinError | None) -> None:
        self._finished = True
        abort = Abort.of(error, self.role) if error else None
        try:
            await cancel(*self._background)
            await asyncio.gather(*(link.close(abort) for link in self.links.values()))
        finally:
            self._background.clear()
            self._inboxes.clear()
            self.closed.set()
