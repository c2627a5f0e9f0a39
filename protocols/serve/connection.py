"""A scorer or a lookup that stays connected, and knows which of its providers do not answer."""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from protocols.blocks.sealed.clients import AsyncClient
from protocols.blocks.sealed.open_link import Failures
from runtime import logs
from runtime.errors import BlindjoinError, DeadlineError, LinkError
from runtime.tasks import cancel

C = TypeVar("C", bound=AsyncClient[Any])
IMPATIENT = "limits.connect_s=0.5"
"""An override: a request must learn soon that a provider is down."""
_LOOK_S = 0.5
_REST_S = 30.0


def state_of(error: BlindjoinError | None) -> str:
    return "up" if error is None else "refusing" if error.refused else "down"


class Connection(Generic[C]):
    def __init__(self, client: C, job: str, log: logs.Log) -> None:
        self.client = client
        self.failures: Failures = {}
        self._log = log.bind(job=job)
        self._calls = 0
        self._resting_until = 0.0
        self._exits = contextlib.AsyncExitStack()

    async def open(self, watched: bool = True) -> None:
        """A provider that fails shows in `failures`. Unless `watched`, only a call connects."""
        await self._exits.enter_async_context(self.client.opened())
        try:
            self.client.party.workers.activity.stands_by = True
            if watched:
                self.note(await self.client.connect(math.inf))
                self._exits.push_async_callback(cancel, asyncio.create_task(self._watch()))
        except BaseException:
            await self._exits.aclose()
            raise

    async def close(self) -> None:
        """Once the calls that run on it have ended."""
        try:
            while self._calls:
                await asyncio.sleep(0.02)
        finally:
            await self._exits.aclose()

    @contextlib.contextmanager
    def call(self) -> Iterator[C]:
        self._calls += 1
        try:
            yield self.client
        finally:
            self._calls -= 1

    def note(self, failures: Failures) -> None:
        """The outcome of a call. Only a change is logged."""
        if not (failures or self.failures):
            return
        for name in {*failures, *self.failures}:
            if (state := state_of(error := failures.get(name))) != state_of(self.failures.get(name)):
                write = self._log.warning if error else self._log.info
                write(f"a provider is {state}", provider=name, **(logs.describe(error) if error else {}))
        self.failures = failures
        # Connecting would succeed with the quota spent, and so hide the refusal.
        refused = any(error.refused for error in failures.values())
        self._resting_until = time.monotonic() + _REST_S if refused else 0

    @property
    def states(self) -> dict[str, str]:
        return {link.provider: state_of(self.failures.get(link.provider)) for link in self.client.links}

    async def _watch(self) -> None:
        """So that health is true, and the link is back, even if no request comes."""
        pause = _LOOK_S
        while True:
            # Each try costs a session out of the quota, unless the provider cannot be reached.
            free = all(isinstance(error, LinkError | DeadlineError) for error in self.failures.values())
            await asyncio.sleep(pause := _LOOK_S if free else min(2 * pause, _REST_S))
            if time.monotonic() >= self._resting_until:
                failures = await self.client.connect(self.client.party.config.limits.silence_s)
                # An open link passes for connected, whatever has become of its other end.
                hung = (link.provider for link in self.client.links if link.hangs)
                failures = {name: DeadlineError(f"{name} does not answer") for name in hung} | failures
                if time.monotonic() >= self._resting_until:  # A request may have been refused meanwhile.
                    self.note(failures)
