"""Concurrent calls that share one run, since a run's fixed cost is most of a small call's."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Sequence, Sized
from typing import Any, Generic, TypeVar

Q = TypeVar("Q", bound=Sized)
R = TypeVar("R")
_SMALL_CROWD = 8


class Gathering(Generic[Q, R]):
    """One run at a time, for all who came during the one before. A lone call never waits for company.

    `run` gives a result for each request. The lengths of a run's requests add up to at most `most`.
    """

    def __init__(self, run: Callable[[list[Q]], Coroutine[Any, Any, Sequence[R]]], most: int) -> None:
        self._run, self._most = run, most
        self._seats = most
        self._waiting: deque[tuple[Q, asyncio.Future[R]]] = deque()
        self._replies: list[asyncio.Future[R]] = []
        self._task: asyncio.Task[None] | None = None

    async def call(self, request: Q) -> R:
        """A caller that is cancelled is left out of its run, and a run that nobody waits for is cancelled."""
        reply = asyncio.Future[R]()
        self._waiting.append((request, reply))
        self._start()
        try:
            return await reply
        except asyncio.CancelledError:
            if self._task and self._replies and all(own.cancelled() for own in self._replies):
                self._replies = []
                self._task.cancel()
            raise

    def _start(self) -> None:
        if self._waiting and self._task is None:
            self._task = asyncio.create_task(self._run_once())
            self._task.add_done_callback(self._ended)

    def _ended(self, _task: asyncio.Task[None]) -> None:
        for reply in self._replies:
            reply.cancel()  # Those of a run that was itself cancelled.
        # Callers who ask again at once fall into two groups, and the loop serves one while the other's run
        # waits for a peer. That keeps it busy only if the groups are of one size.
        crowd = len(self._waiting) + len(self._replies)
        self._seats = max(_SMALL_CROWD, -(-crowd // 2)) if self._waiting else self._most
        self._task, self._replies = None, []
        self._start()

    async def _run_once(self) -> None:
        requests, replies, room = list[Q](), self._replies, self._most
        while self._waiting and (
            not requests or (len(self._waiting[0][0]) <= room and len(requests) < self._seats)
        ):
            request, reply = self._waiting.popleft()
            if not reply.cancelled():
                requests.append(request)
                replies.append(reply)
                room -= len(request)
        try:
            for reply, result in zip(replies, await self._run(requests) if requests else (), strict=True):
                if not reply.done():
                    reply.set_result(result)
        except Exception as error:
            for reply in replies:
                if not reply.done():
                    reply.set_exception(error)
