"""Running several coroutines as one."""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterable, AsyncIterator, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, overload

from runtime.errors import BlindjoinError

A = TypeVar("A")
B = TypeVar("B")


@overload
async def together(first: Coroutine[Any, Any, A], second: Coroutine[Any, Any, B], /) -> tuple[A, B]: ...
@overload
async def together(*coroutines: Coroutine[Any, Any, Any]) -> tuple[Any, ...]: ...
async def together(*coroutines: Coroutine[Any, Any, Any]) -> tuple[Any, ...]:
    """All their results. The first to fail cancels the others, and its error is raised as it is."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        return tuple(await asyncio.gather(*tasks))
    except BaseException:
        await cancel(*tasks)
        raise


async def cancel(*tasks: asyncio.Future[Any]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def drain(queue: asyncio.Queue[A | None]) -> AsyncIterator[A]:
    """The items of a queue, up to its first None."""
    while (item := await queue.get()) is not None:
        yield item


@contextlib.asynccontextmanager
async def ahead_for(readers: int, items: AsyncIterable[A]) -> AsyncIterator[list[AsyncIterator[A]]]:
    """Start on `items` now, and keep each in memory until every reader has had it."""
    queues = [asyncio.Queue[A | None]() for _ in range(readers)]

    def put(item: A | None) -> None:
        for queue in queues:
            queue.put_nowait(item)

    async def fill() -> None:
        try:
            async for item in items:
                put(item)
        finally:
            put(None)

    async def kept(queue: asyncio.Queue[A | None]) -> AsyncIterator[A]:
        async for item in drain(queue):
            yield item
        await filling

    filling = asyncio.create_task(fill())
    try:
        yield [kept(queue) for queue in queues]
    finally:
        await cancel(filling)


@contextlib.asynccontextmanager
async def ahead(items: AsyncIterable[A]) -> AsyncIterator[AsyncIterator[A]]:
    async with ahead_for(1, items) as [kept]:
        yield kept


async def as_async(items: Iterable[A] | AsyncIterable[A]) -> AsyncIterator[A]:
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item


def run_blocking(main: Coroutine[Any, Any, A]) -> A:
    """`asyncio.run` on a thread of its own, since the caller's may have a loop already, as in a notebook."""
    with ThreadPoolExecutor(1) as thread:
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        task = runner.get_loop().create_task(main)
        try:
            return thread.submit(task.get_loop().run_until_complete, task).result()
        finally:
            task.get_loop().call_soon_threadsafe(task.cancel)  # After Ctrl-C, so that peers are told.
            thread.submit(runner.close)


async def interruptibly(main: Coroutine[Any, Any, A]) -> A:
    """Ctrl-C and SIGTERM cancel `main`, so that peers are told and drafts are removed."""
    task = asyncio.ensure_future(main)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    try:
        return await task
    except asyncio.CancelledError:
        raise BlindjoinError("stopped before the job finished") from None
