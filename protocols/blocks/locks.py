"""Locks by name, so that sessions which need the same work do it once."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")


class Locks:
    """For `party.memory`. A lock lasts while someone holds or awaits it."""

    def __init__(self) -> None:
        self._locks = WeakValueDictionary[tuple[str, ...], asyncio.Lock]()

    def named(self, *name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())

    async def run_to_end(self, work: Callable[[], Coroutine[Any, Any, T]], *name: str) -> T:
        """Once begun, `work` outlasts its caller. Threads cannot be stopped, so aborts would pile them up."""
        lock = self.named(*name)
        await lock.acquire()
        task = asyncio.create_task(work(), context=Context())  # As batch work, however urgent its caller.
        task.add_done_callback(lambda _task: lock.release())
        return await asyncio.shield(task)
