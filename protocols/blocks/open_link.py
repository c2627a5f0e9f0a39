"""A client's session that stays open between queries, and is opened again when it has ended."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from runtime.errors import BlindjoinError, DamagedError, InputError, explain
from runtime.party import Party
from runtime.tasks import cancel, drain

if TYPE_CHECKING:
    from polars import Series

A = TypeVar("A")
Ask = Callable[["Series"], Awaitable[A | None]]
"""One query for distinct ids, with fresh randomness. None if the session's version is outdated."""

_ATTEMPTS = 3


class _Session(Generic[A]):
    """It has a task of its own, since a fault on a link interrupts the task that opened the session."""

    def __init__(self, party: Party, opening: contextlib.AbstractAsyncContextManager[Ask[A]]) -> None:
        self.opened = asyncio.get_running_loop().create_future()
        self.queries = asyncio.Queue[tuple["Series", asyncio.Future[A]] | None]()
        self.task = asyncio.create_task(self._run(party, opening))

    async def _run(
        self, party: Party, opening: contextlib.AbstractAsyncContextManager[Ask[A]]
    ) -> BlindjoinError | None:
        try:
            async with opening as ask:
                self.opened.set_result(None)
                async for ids, reply in drain(self.queries):
                    if (answer := await ask(ids)) is None:
                        break
                    reply.set_result(answer)
        except Exception as raised:
            if isinstance(error := explain(raised), DamagedError):
                party.store.set_aside(error)
            return error
        return None


class OpenLink(Generic[A]):
    """Entering it connects. Callers take turns."""

    def __init__(
        self, party: Party, connect: Callable[[], contextlib.AbstractAsyncContextManager[Ask[A]]]
    ) -> None:
        self.party = party
        self._connect = connect
        self._session: _Session[A] | None = None
        self._turn = asyncio.Lock()
        self._closed = False

    async def __aenter__(self) -> Self:
        try:
            await self._await(lambda session: session.opened)
        except BaseException as raised:
            await self.__aexit__(type(raised))
            raise
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_details: object) -> None:
        self._closed = True
        if session := self._session:
            try:
                if kind is None or issubclass(kind, Exception):
                    session.queries.put_nowait(None)
                    await asyncio.wait([session.task])
            finally:
                await cancel(session.task)

    async def ask(self, ids: "Series") -> A:
        def enqueue(session: _Session[A]) -> asyncio.Future[A]:
            reply: asyncio.Future[A] = asyncio.get_running_loop().create_future()
            session.queries.put_nowait((ids, reply))
            return reply

        async with self._turn:
            return (await self._await(enqueue)).result()

    async def _await(self, start: Callable[[_Session[A]], asyncio.Future[A]]) -> asyncio.Future[A]:
        """Try again only where that can help: the session was an old one, or met an unusable version."""
        error = None
        for _ in range(_ATTEMPTS):
            if self._closed:
                raise InputError("the link is closed")
            old = self._session is not None and not self._session.task.done()
            if self._session is None or not old:
                self._session = _Session(self.party, self._connect())
            future, task = start(self._session), self._session.task
            either: list[asyncio.Future[Any]] = [future, task]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if future.done():
                return future
            error = None if task.cancelled() else task.result()
            if error and (error.refused or not (old or error.stale)):
                break
        raise error or BlindjoinError("the provider keeps publishing new versions", "try again.")
