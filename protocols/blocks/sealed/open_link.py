"""A client's link to one provider, for any number of concurrent calls, each with a deadline.

Small calls are gathered into one query. A session answers one query at a time, so a call that finds it
taken by a large one gets a session of its own. Sessions stay open, and are opened again when they end.
"""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, Generic, Self, TypeVar

import numpy as np
import polars as pl

from protocols.blocks.sealed import queries
from protocols.blocks.sealed.gathering import Gathering
from protocols.blocks.sealed.queries import GATHERED_IDS, Distinct, Outdated, Question
from protocols.blocks.sealed.unsealing import Numbers
from protocols.tables.ids.distinct import EMPTY, distinct
from runtime.errors import (
    AbortedError,
    BlindjoinError,
    DamagedError,
    DeadlineError,
    InputError,
    LinkError,
    explain,
)
from runtime.net.exchange import Exchange
from runtime.party import Party
from runtime.protocol.steps import Protocol
from runtime.session import Session, open_session
from runtime.tasks import cancel, drain, together

A = TypeVar("A")
R = TypeVar("R")
Ask = Callable[[Question], Awaitable[A | Outdated]]
Ids = pl.Series | list[bytes | None]
"""In their normal form. They may repeat, and None is an empty one."""
Failures = dict[str, BlindjoinError]
"""By provider: why it gave no answer."""
_ATTEMPTS = 3
_WAIT_FOR_NEW_S = 0.04  # About what a small delta takes, and little enough not to stall a caller.
_LARGE_CALLS = 2  # At once. Each takes all cores, and a session out of the quota.
_ID_S = 0.001  # What each id adds to the default deadline: several times what it takes on one core.


class _Session(Generic[A]):
    """It has a task of its own, since a fault on a link interrupts the task that opened the session."""

    def __init__(self, party: Party, opening: contextlib.AbstractAsyncContextManager[Ask[A]]) -> None:
        self.opened = asyncio.Future[A | Outdated | None]()
        self.questions = asyncio.Queue[tuple[Question, asyncio.Future[A | Outdated | None]] | None]()
        self._owed: asyncio.Future[A | Outdated | None] | None = None
        self.task = asyncio.create_task(self._run(party, opening))

    async def _run(
        self, party: Party, opening: contextlib.AbstractAsyncContextManager[Ask[A]]
    ) -> BlindjoinError | None:
        try:
            async with opening as ask:
                self.opened.set_result(None)
                async for question, reply in drain(self.questions):
                    if not reply.cancelled():  # An id is not charged for a caller that has left.
                        self._owed = reply
                        answer = await ask(question)
                        self._owed = None
                        if not reply.cancelled():
                            reply.set_result(answer)
        except Exception as raised:
            if isinstance(error := explain(raised), DamagedError):
                party.store.set_aside(error)
            return error
        return None

    @property
    def is_open(self) -> bool:
        return self.opened.done() and not self.task.done()

    @property
    def is_overdue(self) -> bool:
        """It still waits for an answer that its caller gave up on."""
        return self.is_open and self._owed is not None and self._owed.cancelled()

    def end(self) -> None:
        """Once its questions are answered or, if it is still connecting, at once."""
        self.questions.put_nowait(None)
        if not self.opened.done():
            self.task.cancel()

    async def until(self, reply: asyncio.Future[Any], seconds: float | None = None) -> None:
        """Waits for the reply, or for the end of the session."""
        await asyncio.wait([reply, self.task], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)


class _Line(Generic[A]):
    """One query at a time. After a publication, the old session answers until a new one has its table."""

    def __init__(self, party: Party, open_session: Callable[[], _Session[A]]) -> None:
        self.taken = False
        self.session: _Session[A] | None = None
        self._successor: _Session[A] | None = None
        self._party, self._open = party, open_session

    def end(self) -> None:
        for session in filter(None, (self.session, self._successor)):
            session.end()
        self.session = self._successor = None

    async def ask(self, ids: Distinct) -> A | None:
        """The answer for distinct ids, blinded afresh at each attempt. With no ids, it only connects."""
        for attempts_left in reversed(range(_ATTEMPTS)):
            session = self._ready()
            old = session.opened.done()
            reply = await self._attempt(session, ids)
            if not reply.done():
                error = None if session.task.cancelled() else session.task.result()
                # An old session may have ended unnoticed, and a damaged table is made again.
                lost = old and isinstance(error, LinkError | AbortedError) and not error.refused
                if error and not (attempts_left and (lost or error.stale)):
                    raise error
            elif not isinstance(answer := reply.result(), Outdated):
                return answer
            elif answer.usable:
                self._successor = self._open()
                await self._successor.until(self._successor.opened, _WAIT_FOR_NEW_S)
            else:
                self._move_on()
        raise BlindjoinError("the provider keeps publishing new versions", "try again.")

    def _move_on(self) -> _Session[A]:
        if self.session:
            self.session.end()
        self.session, self._successor = self._successor or self._open(), None
        return self.session

    def _ready(self) -> _Session[A]:
        """A successor that failed takes over too, so that its error is raised and no old data lingers."""
        successor = self._successor
        if (
            self.session is None
            or self.session.task.done()
            or (successor and (successor.opened.done() or successor.task.done()))
        ):
            return self._move_on()
        return self.session

    async def _attempt(self, session: _Session[A], ids: Distinct) -> asyncio.Future[A | Outdated | None]:
        if not len(ids):
            await session.until(session.opened)
            return session.opened
        reply = asyncio.Future[A | Outdated | None]()
        async with queries.question(self._party, ids, old_will_do=self._successor is not None) as question:
            session.questions.put_nowait((question, reply))
            try:
                await session.until(reply)
            except asyncio.CancelledError:
                reply.cancel()
                if len(ids) > GATHERED_IDS and session.opened.done():  # It would keep the line for long.
                    session.task.cancel()
                    self.session = None
                raise
        return reply


class OpenLink(ABC, Generic[A, R]):
    """A query's answer is an `A`, of which each call gets its `R`."""

    def __init__(self, party: Party, provider: str) -> None:
        self.party, self.provider = party, provider
        self._lines: list[_Line[A]] = []
        self._tasks: set[asyncio.Task[BlindjoinError | None]] = set()
        self._exchanges: set[Exchange] = set()
        self._small = Gathering(self._ask_gathered, GATHERED_IDS)
        self._large = asyncio.Semaphore(_LARGE_CALLS)
        self._closed = False

    @abstractmethod
    def _session(self) -> contextlib.AbstractAsyncContextManager[Ask[A]]: ...

    @abstractmethod
    async def _results(self, answer: A | None, calls: list[Numbers]) -> Sequence[R]:
        """A call is given as each of its ids' number in the query, or `EMPTY`. No ids have no answer."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_details: object) -> None:
        self._closed = True
        try:
            for line in self._lines:
                line.end()
            if kind is None and self._tasks:
                await asyncio.wait(self._tasks)
        finally:
            await cancel(*self._tasks)

    @property
    def is_connected(self) -> bool:
        return any(line.session and line.session.is_open for line in self._lines)

    @property
    def hangs(self) -> bool:
        """It is connected, but the provider has fallen silent or is late with an answer."""
        overdue = any(line.session and line.session.is_overdue for line in self._lines)
        return overdue or any(exchange.is_unheard for exchange in self._exchanges)

    @contextlib.asynccontextmanager
    async def _opening(self, protocol: Protocol) -> AsyncIterator[Session]:
        async with open_session(self.party, protocol, peers=[self.provider]) as session:
            self._exchanges.add(session.exchange)
            try:
                yield session
            finally:
                self._exchanges.remove(session.exchange)

    async def ask(self, ids: Ids, timeout_s: float | None = None) -> R:
        """With no ids, it only connects. The default deadline follows from `limits.call_s`."""
        if timeout_s is None:
            timeout_s = self.party.config.limits.call_s + _ID_S * len(ids)
        try:
            async with asyncio.timeout(timeout_s):
                result = await (self._small.call(ids) if len(ids) <= GATHERED_IDS else self._ask_alone(ids))
        except TimeoutError:
            cause = "gave no answer" if self.is_connected else "was not reached, or sent no table,"
            raise DeadlineError(
                f"{self.provider} {cause} within {timeout_s:.3g} s",
                "try again, or allow more time with timeout_s or limits.call_s.",
            ) from None
        if isinstance(result, BlindjoinError):
            raise result
        return result

    async def _ask_gathered(self, calls: list[Ids]) -> Sequence[R | BlindjoinError]:
        """Calls that pass the quota together may fit it alone.

        A refusal costs a session. So the smallest go first, and the first refusal stands for the rest.
        """
        try:
            return await self._ask_together(calls)
        except BlindjoinError as error:
            if not error.refused or len(calls) == 1:
                raise
        results: dict[int, R] = {}
        for place in sorted(range(len(calls)), key=lambda place: len({*calls[place]} - {None})):
            try:
                [results[place]] = await self._ask_together([calls[place]])
            except BlindjoinError as error:
                return [results.get(own, error) for own in range(len(calls))]
        return [results[own] for own in range(len(calls))]

    async def _ask_together(self, calls: list[Ids]) -> Sequence[R]:
        known: dict[bytes, int] = {}
        numbers = [
            np.array([EMPTY if key is None else known.setdefault(key, len(known)) for key in ids], np.int64)
            for ids in calls
        ]
        return await self._results(await self._query([*known]), numbers)

    async def _ask_alone(self, ids: Ids) -> R:
        async with self._large:
            unique, numbers = await self.party.workers.run(lambda: distinct(pl.Series(ids, dtype=pl.Binary)))
            return (await self._results(await self._query(unique), [numbers]))[0]

    async def _query(self, ids: Distinct) -> A | None:
        if (line := next((own for own in self._lines if not own.taken), None)) is None:
            self._lines.append(line := _Line(self.party, self._open))
        line.taken = True
        try:
            return await line.ask(ids)
        finally:
            line.taken = False

    def _open(self) -> _Session[A]:
        if self._closed:
            raise InputError("the link is closed")
        session = _Session(self.party, self._session())
        self._tasks.add(session.task)
        session.task.add_done_callback(self._tasks.discard)
        return session


async def ask_all(
    links: Sequence[OpenLink[Any, R]], ids: Sequence[Ids], timeout_s: float | None
) -> tuple[list[R | None], Failures]:
    """Each provider for its own ids, all at once. One that fails has None, and holds no other up."""
    failures = Failures()

    async def ask(link: OpenLink[Any, R], own: Ids) -> R | None:
        try:
            return await link.ask(own, timeout_s)
        except InputError:
            raise
        except BlindjoinError as error:
            failures[link.provider] = error
            return None

    asks = [*map(ask, links, ids)]
    return [await asks[0]] if len(asks) == 1 else [*await together(*asks)], failures


def error_of(failures: Failures, links: Sequence[OpenLink[Any, Any]]) -> BlindjoinError:
    """Among several providers, it names those that failed."""
    first = next(iter(failures.values()))
    if len(links) == 1:
        return first
    causes = [
        f"{name}: " * (not own.message.startswith(name)) + own.message for name, own in failures.items()
    ]
    error = BlindjoinError("; ".join(causes), first.hint)
    error.refused, error.__cause__ = first.refused, first
    return error
