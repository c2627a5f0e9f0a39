"""A client's session that stays open between queries, and is opened again when it has ended."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from protocols.blocks.sealed import queries
from protocols.blocks.sealed.queries import Question
from runtime.errors import AbortedError, BlindjoinError, DamagedError, InputError, LinkError, explain
from runtime.party import Party
from runtime.tasks import cancel, drain

if TYPE_CHECKING:
    from polars import Series

A = TypeVar("A")
Ask = Callable[[Question], Awaitable[A | None]]
"""One query. None if the session's version is outdated."""

_ATTEMPTS = 3


class _Session(Generic[A]):
    """It has a task of its own, since a fault on a link interrupts the task that opened the session."""

    def __init__(self, party: Party, opening: contextlib.AbstractAsyncContextManager[Ask[A]]) -> None:
        self.opened = asyncio.Future[A | None]()
        self.questions = asyncio.Queue[tuple[Question, asyncio.Future[A | None]] | None]()
        self.task = asyncio.create_task(self._run(party, opening))

    async def _run(
        self, party: Party, opening: contextlib.AbstractAsyncContextManager[Ask[A]]
    ) -> BlindjoinError | None:
        try:
            async with opening as ask:
                self.opened.set_result(None)
                async for question, reply in drain(self.questions):
                    if (answer := await ask(question)) is None:
                        break
                    reply.set_result(answer)
        except Exception as raised:
            if isinstance(error := explain(raised), DamagedError):
                party.store.set_aside(error)
            return error
        return None


class OpenLink(Generic[A]):
    """Callers take turns."""

    def __init__(
        self, party: Party, connect: Callable[[], contextlib.AbstractAsyncContextManager[Ask[A]]]
    ) -> None:
        self.party = party
        self._connect = connect
        self._session: _Session[A] | None = None
        self._turn = asyncio.Lock()
        self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_details: object) -> None:
        self._closed = True
        if session := self._session:
            try:
                if kind is None:
                    session.questions.put_nowait(None)
                    await asyncio.wait([session.task])
            finally:
                await cancel(session.task)

    async def ask(self, ids: "Series") -> A | None:
        """The answer for distinct ids, blinded afresh at each attempt. With no ids, it only connects."""
        async with self._turn:
            for attempts_left in reversed(range(_ATTEMPTS)):
                if self._closed:
                    raise InputError("the link is closed")
                old = self._session is not None and not self._session.task.done()
                if self._session is None or not old:
                    self._session = _Session(self.party, self._connect())
                reply = await self._attempt(self._session, ids)
                if reply.done():
                    return reply.result()
                error = None if self._session.task.cancelled() else self._session.task.result()
                # An old session may have ended unnoticed, and a damaged table is made again.
                lost = old and isinstance(error, LinkError | AbortedError) and not error.refused
                if error and not (attempts_left and (lost or error.stale)):
                    raise error
        raise BlindjoinError("the provider keeps publishing new versions", "try again.")

    async def _attempt(self, session: _Session[A], ids: "Series") -> asyncio.Future[A | None]:
        """Waits for the reply or for the end of the session."""
        reply = session.opened
        async with contextlib.AsyncExitStack() as exits:
            if len(ids):
                reply = asyncio.Future[A | None]()
                question = await exits.enter_async_context(queries.question(self.party, ids))
                session.questions.put_nowait((question, reply))
            either: list[asyncio.Future[Any]] = [reply, session.task]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        return reply
