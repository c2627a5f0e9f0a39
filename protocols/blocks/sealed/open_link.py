"""A client's session that stays open between queries, and is opened again when it ends or is outdated."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from protocols.blocks.sealed import queries
from protocols.blocks.sealed.queries import Outdated, Question
from runtime.errors import AbortedError, BlindjoinError, DamagedError, InputError, LinkError, explain
from runtime.party import Party
from runtime.tasks import cancel, drain

if TYPE_CHECKING:
    from polars import Series

A = TypeVar("A")
Ask = Callable[[Question], Awaitable[A | Outdated]]
_ATTEMPTS = 3
_WAIT_FOR_NEW_S = 0.04  # About what a small delta takes, and little enough not to stall a caller.


class _Session(Generic[A]):
    """It has a task of its own, since a fault on a link interrupts the task that opened the session."""

    def __init__(self, party: Party, opening: contextlib.AbstractAsyncContextManager[Ask[A]]) -> None:
        self.opened = asyncio.Future[A | Outdated | None]()
        self.questions = asyncio.Queue[tuple[Question, asyncio.Future[A | Outdated | None]] | None]()
        self.task = asyncio.create_task(self._run(party, opening))

    async def _run(
        self, party: Party, opening: contextlib.AbstractAsyncContextManager[Ask[A]]
    ) -> BlindjoinError | None:
        try:
            async with opening as ask:
                self.opened.set_result(None)
                async for question, reply in drain(self.questions):
                    reply.set_result(await ask(question))
        except Exception as raised:
            if isinstance(error := explain(raised), DamagedError):
                party.store.set_aside(error)
            return error
        return None

    async def until(self, reply: asyncio.Future[Any], seconds: float | None = None) -> None:
        """Waits for the reply, or for the end of the session."""
        await asyncio.wait([reply, self.task], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)


class OpenLink(Generic[A]):
    """Callers take turns. After a publication, the old session answers until a new one has its table."""

    def __init__(
        self, party: Party, connect: Callable[[], contextlib.AbstractAsyncContextManager[Ask[A]]]
    ) -> None:
        self.party = party
        self._connect = connect
        self._session: _Session[A] | None = None
        self._successor: _Session[A] | None = None
        self._tasks: set[asyncio.Task[BlindjoinError | None]] = set()
        self._turn = asyncio.Lock()
        self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_details: object) -> None:
        self._closed = True
        try:
            if self._successor and not self._successor.opened.done():
                self._successor.task.cancel()
            for session in filter(None, (self._session, self._successor)):
                session.questions.put_nowait(None)
            if kind is None and self._tasks:
                await asyncio.wait(self._tasks)
        finally:
            await cancel(*self._tasks)

    async def ask(self, ids: "Series") -> A | None:
        """The answer for distinct ids, blinded afresh at each attempt. With no ids, it only connects."""
        async with self._turn:
            for attempts_left in reversed(range(_ATTEMPTS)):
                if self._closed:
                    raise InputError("the link is closed")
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

    def _open(self) -> _Session[A]:
        session = _Session(self.party, self._connect())
        self._tasks.add(session.task)
        session.task.add_done_callback(self._tasks.discard)
        return session

    def _move_on(self) -> _Session[A]:
        if self._session:
            self._session.questions.put_nowait(None)
        self._session, self._successor = self._successor or self._open(), None
        return self._session

    def _ready(self) -> _Session[A]:
        """A successor that failed takes over too, so that its error is raised and no old data lingers."""
        successor = self._successor
        if (
            self._session is None
            or self._session.task.done()
            or (successor and (successor.opened.done() or successor.task.done()))
        ):
            return self._move_on()
        return self._session

    async def _attempt(self, session: _Session[A], ids: "Series") -> asyncio.Future[A | Outdated | None]:
        reply = session.opened
        async with contextlib.AsyncExitStack() as exits:
            if len(ids):
                reply = asyncio.Future[A | Outdated | None]()
                question = queries.question(self.party, ids, old_will_do=self._successor is not None)
                session.questions.put_nowait((await exits.enter_async_context(question), reply))
            await session.until(reply)
        return reply
