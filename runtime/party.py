"""The actor: one party's config, identity, store and workers."""

import contextlib
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Self, TypeVar

from runtime import logs
from runtime.capacity import Capacity
from runtime.compute.workers import Workers
from runtime.config.schema import Config
from runtime.errors import DamagedError, explain
from runtime.net.dialer import Dialer
from runtime.net.identity import Trust
from runtime.report import StepRecord
from runtime.store.store import Store
from runtime.store.versions import Versions

T = TypeVar("T")
running_step = ContextVar[StepRecord | None]("running step", default=None)


class Party:
    def __init__(self, config: Config, log: logs.Log, workers: Workers | None = None) -> None:
        self.config = config
        self.log = log.bind(party=config.name)
        self.trust = Trust(config)
        self.workers = workers or Workers(config.workers)
        self.store = Store(config.store, self.log)
        self.versions = Versions(self.store)
        self.capacity = Capacity(lambda: self.config.limits, self.store, self.workers)
        self.dialer = Dialer(self.log)
        self.observers: list[Callable[[StepRecord], None]] = []
        self.given_table: Any = None
        """What a Python caller passed in place of the config's table."""
        self._memory: dict[type[Any], Any] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_details: object) -> None:
        await self.dialer.close()
        self.workers.close()
        self.store.close()

    def memory(self, kind: type[T]) -> T:
        """This party's one instance of `kind`: the place for a job's caches and locks."""
        if kind not in self._memory:
            self._memory[kind] = kind()
        instance: T = self._memory[kind]
        return instance

    def progress(self, task: str, total: int) -> contextlib.AbstractContextManager[Callable[[int], None]]:
        return logs.progress(self.log, task, total)

    @contextlib.contextmanager
    def step(self, name: str, leads: bool = True) -> Iterator[StepRecord]:
        """Measure a step, from reading its input to storing its result. Sessions inside count towards it."""
        record = StepRecord(name, leads, time.time(), self.workers.cpu_s)
        token = running_step.set(record)
        try:
            yield record
        except BaseException as raised:
            error = explain(raised)
            record.error = error.message
            if isinstance(error, DamagedError):
                self.store.set_aside(error)
            raise
        finally:
            running_step.reset(token)
            record.ended, record.cpu_ended = time.time(), self.workers.cpu_s
            for observer in self.observers:
                observer(record)
