"""Where a party's CPU work runs, so that its event loop only moves messages."""

import asyncio
import itertools
import os
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ParamSpec, TypeVar

from runtime.compute import usage
from runtime.compute.cluster import Cluster
from runtime.compute.processes import Call, ProcessPool, load
from runtime.config.schema import WorkerSettings
from runtime.tasks import as_async

P = ParamSpec("P")
T = TypeVar("T")

_WORTH_STARTING_S = 0.5
_WORTH_SENDING_S = 0.01
_WORTH_THREADS_S = 0.1
_HEAD_START_PROCESSES = 4  # Enough for work that is not worth starting any; larger work starts the rest.
_THREADS = 64  # Far more than cores: a long task of one session must not queue the short ones of others.


class Activity:
    """Whether this party is working, which its heartbeats tell its peers."""

    def __init__(self) -> None:
        self.running = 0
        self.stands_by = False
        """Its open links wait for requests of its own callers, however long none comes."""
        self._last = 0.0

    def touch(self) -> None:
        self._last = time.monotonic()

    def within(self, seconds: float) -> bool:
        return self.running > 0 or time.monotonic() - self._last < seconds


@dataclass
class Caller:
    """On whose behalf work runs: a session of a service."""

    urgent: bool
    unfinished: set[Future[Any]] = field(default_factory=set)

    async def finished(self) -> None:
        """A thread cannot be stopped, so it holds its memory even after its session has ended."""
        await asyncio.gather(*map(asyncio.wrap_future, self.unfinished.copy()), return_exceptions=True)


caller = ContextVar[Caller | None]("caller", default=None)


def _is_urgent() -> bool:
    return bool((own := caller.get()) and own.urgent)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    def __init__(self, settings: WorkerSettings) -> None:
        self.count = settings.count or _cores()
        self.activity = Activity()
        # Urgent work has threads of its own. A pool starts none before it is used.
        self._threads = {
            urgent: ThreadPoolExecutor(_THREADS + self.count, "work") for urgent in (False, True)
        }
        # Threads that only wait for a process are kept apart, so that they never crowd out the others.
        self._dispatchers = {urgent: ThreadPoolExecutor(self.count, "dispatch") for urgent in (False, True)}
        self._helpers = ThreadPoolExecutor(self.count, "help")  # Other threads wait for these.
        self._processes = ProcessPool(self.count)
        self._loaded: set[str] = set()
        self._unsent_s = defaultdict[str, float](float)  # By module: small work that found no process ready.
        self._cluster = Cluster(settings.ray) if settings.ray else None

    @property
    def cpu_s(self) -> float:
        return time.process_time() + self._processes.cpu_s + (self._cluster.cpu_s if self._cluster else 0)

    @property
    def peak_rss_mb(self) -> float:
        """An upper bound: the peaks of this process and its workers need not coincide."""
        return usage.peak_rss_mb() + self._processes.peak_rss_mb

    def _track(self, future: asyncio.Future[T]) -> asyncio.Future[T]:
        def finished(_future: asyncio.Future[T]) -> None:
            self.activity.running -= 1
            self.activity.touch()
            if not future.cancelled():
                future.exception()  # Marks it as seen: after a first failure nobody awaits the rest.

        self.activity.running += 1
        future.add_done_callback(finished)
        return future

    def start(self, function: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> asyncio.Future[T]:
        """Start a call on a thread. For I/O, and for array work that releases the interpreter's lock."""
        submitted = self._threads[_is_urgent()].submit(function, *arguments, **keywords)
        if own := caller.get():
            own.unfinished.add(submitted)
            submitted.add_done_callback(own.unfinished.discard)
        return self._track(asyncio.wrap_future(submitted))

    def _dispatch(self, call: Call, may_start: bool = True) -> Future[Any]:
        urgent = _is_urgent()
        return self._dispatchers[urgent].submit(self._processes.call, call, urgent, may_start)

    async def run(self, function: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
        return await self.start(function, *arguments, **keywords)

    async def run_unless(
        self, brief: bool, function: Callable[P, T], *arguments: P.args, **keywords: P.kwargs
    ) -> T:
        """A `brief` call runs on the event loop, since handing it to a thread would take longer."""
        return function(*arguments, **keywords) if brief else await self.run(function, *arguments, **keywords)

    async def iterate(self, items: Iterable[T]) -> AsyncIterator[T]:
        """Draw from a blocking iterator on a thread, one item ahead of the consumer."""
        boxed: Iterator[tuple[T]] = ((item,) for item in items)
        ahead = self.start(lambda: next(boxed, None))
        while box := await ahead:
            ahead = self.start(lambda: next(boxed, None))
            yield box[0]

    async def map(
        self,
        function: Callable[..., T],
        calls: Iterable[tuple[Any, ...]] | AsyncIterable[tuple[Any, ...]],
        cost_s: float,
        frees_lock: bool = False,
    ) -> AsyncIterator[T]:
        """Row-parallel work: `function(*call)` for each call, in order, on all cores.

        `cost_s` estimates the CPU time of all calls together. Small work stays on threads; the rest goes to
        processes or to the Ray cluster, so `function` must be a pure, importable function. One that
        `frees_lock` runs as well on threads, so it leaves this process only for a cluster.
        """
        begin, width = await self._placed(function, cost_s, frees_lock)
        running: deque[asyncio.Future[T]] = deque()
        try:
            async for call in as_async(calls):
                running.append(begin(*call))
                while running and (running[0].done() or len(running) > width):
                    yield await running.popleft()
            while running:
                yield await running.popleft()
        finally:
            for future in running:
                future.cancel()

    async def _placed(
        self, function: Callable[..., T], cost_s: float, frees_lock: bool
    ) -> tuple[Callable[..., asyncio.Future[T]], int]:
        """What starts a call of `function`, and how many others may run beside it."""
        on_thread, module = partial(self.start, function), function.__module__
        if cluster := self._cluster_for(cost_s):
            width = await self.run(cluster.connect)
            return lambda *call: self._track(asyncio.wrap_future(cluster.submit((function, call)))), width
        if frees_lock:
            return on_thread, self.count
        if cost_s < _WORTH_SENDING_S:
            return on_thread, 0

        def on_process_once_ready(*call: Any) -> asyncio.Future[T]:
            if module not in self._loaded:
                return on_thread(*call)
            return self._track(
                asyncio.wrap_future(self._dispatch((function, call), may_start=cost_s >= _WORTH_STARTING_S))
            )

        self._expect(module, cost_s)
        # Brief work goes one call at a time: threads that take turns at the lock would all finish late.
        return (
            on_process_once_ready,
            self.count if module in self._loaded or cost_s >= _WORTH_THREADS_S else 0,
        )

    def _expect(self, module: str, cost_s: float) -> None:
        """Processes start for large work, and for small work that keeps coming, as on an open link."""
        if cost_s >= _WORTH_STARTING_S:
            self._loaded.add(module)  # From now on, so that smaller work that overlaps this follows it.
        elif module not in self._loaded:
            self._unsent_s[module] += cost_s
            if self._unsent_s[module] >= _WORTH_STARTING_S:
                del self._unsent_s[module]
                self.head_start([module])

    def _cluster_for(self, cost_s: float) -> Cluster | None:
        return self._cluster if cost_s >= _WORTH_STARTING_S else None

    def starmap(
        self, function: Callable[..., T], calls: Iterable[tuple[Any, ...]], cost_s: float
    ) -> Iterator[T]:
        """`map` of a function that frees the lock, for code that itself runs on a thread. It blocks."""
        cluster = self._cluster_for(cost_s)
        width = cluster.connect() if cluster else self.count
        running: deque[Future[T]] = deque()
        try:
            for call in calls:
                running.append(
                    cluster.submit((function, call)) if cluster else self._helpers.submit(function, *call)
                )
                while running and (running[0].done() or len(running) > width):
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            for future in running:
                future.cancel()

    def on_cluster(self, cost_s: float) -> Callable[..., Iterator[Any]]:
        """A `starmap` for work that threads would not speed up: without a cluster, its caller does it."""
        return partial(self.starmap, cost_s=cost_s) if self._cluster_for(cost_s) else itertools.starmap

    def _load(self, modules: Sequence[str], processes: int) -> list[Future[None]]:
        def loaded(future: Future[None]) -> None:
            if not future.cancelled() and not future.exception():
                self._loaded.update(modules)

        futures = [self._dispatch((load, (modules,))) for _ in range(processes)]
        for future in futures:
            future.add_done_callback(loaded)
        return futures

    def head_start(self, modules: Sequence[str]) -> None:
        """Start a few processes on the other cores. Work stays on threads until one has these modules."""
        if modules and self.count > 1:
            self._load(modules, min(self.count, _HEAD_START_PROCESSES))

    async def warm(self, function: Callable[..., Any]) -> None:
        """Have processes ready for `function`, so that work too short to wait for them can use them too."""
        if function.__module__ not in self._loaded:
            await asyncio.gather(*map(asyncio.wrap_future, self._load([function.__module__], self.count)))

    def close(self) -> None:
        for pool in (*self._threads.values(), *self._dispatchers.values()):
            pool.shutdown(wait=False, cancel_futures=True)
        self._helpers.shutdown(wait=False, cancel_futures=True)
        self._processes.close()
        if self._cluster:
            self._cluster.close()
