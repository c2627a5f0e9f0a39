"""A provider's versions: preparing new ones in the background while the last good one serves."""

import asyncio
from contextvars import Context
from typing import TYPE_CHECKING

from runtime import logs
from runtime.errors import BlindjoinError, InputError, StaleError, explain
from runtime.store import Item
from runtime.tasks import cancel

if TYPE_CHECKING:
    from runtime.party import Party

_RETRY_S = (2.0, 300.0)


class Publisher:
    def __init__(self, party: "Party") -> None:
        self._party = party
        self._attempts: dict[str, asyncio.Task[BlindjoinError | None]] = {}
        self._awaited: dict[str, asyncio.Task[BlindjoinError | None]] = {}
        self._tasks: set[asyncio.Task[BlindjoinError | None]] = set()
        self._retries: dict[str, asyncio.TimerHandle] = {}
        self._known: dict[str, tuple[object, Item]] = {}
        self._on_request: dict[str, bool] = {}
        self._released: dict[str, str] = {}

    @property
    def jobs(self) -> list[str]:
        config = self._party.config
        jobs = self._party.catalog.jobs_of(config.role)
        return [job.name for job in jobs if config.grants(job.name) and job.part(config.role).publish]

    @property
    def ready(self) -> bool:
        """No session would have to wait for a version."""
        return all(task.done() for task in self._awaited.values())

    def publish(self, job: str, hold: bool) -> asyncio.Task[BlindjoinError | None]:
        """At the operator's request. With `hold`, new sessions wait, and do not get the version before."""
        return self._start(job, hold, on_request=True)

    def require_released(self, job: str, fingerprint: str) -> None:
        """Only the operator releases data. To a retry or a repair, any other file may be half-written."""
        if self._on_request[job]:
            self._released[job] = fingerprint
        elif self._released.get(job) != fingerprint:
            raise InputError(
                "the data file has changed since it was published", "run publish when the file is ready."
            )

    def _start(
        self, job: str, hold: bool, on_request: bool = False, pause: float = _RETRY_S[0]
    ) -> asyncio.Task[BlindjoinError | None]:
        if retry := self._retries.pop(job, None):
            retry.cancel()
        attempt = self._attempt(job, self._attempts.get(job), on_request, pause)
        task = asyncio.create_task(attempt, context=Context())
        self._attempts[job] = task
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if hold:
            self._awaited[job] = task
        return task

    def repair(self, job: str) -> None:
        """A session found a version unusable. One attempt serves all that found the same."""
        if job in self.jobs and (job not in self._awaited or self._awaited[job].done()):
            self._start(job, hold=True)

    async def _attempt(
        self, job: str, before: asyncio.Task[BlindjoinError | None] | None, on_request: bool, pause: float
    ) -> BlindjoinError | None:
        party = self._party
        if before:
            await asyncio.wait([before])
        self._on_request[job] = on_request
        hook = party.catalog.jobs[job].part(party.config.role).publish
        try:
            if hook:
                await hook(party)
        except Exception as raised:
            error = explain(raised)
            party.log.error("publishing failed", job=job, **logs.describe(error))
            if not isinstance(error, InputError) and self._attempts[job] is asyncio.current_task():
                later = min(2 * pause, _RETRY_S[1])
                self._retries[job] = asyncio.get_running_loop().call_later(
                    pause, lambda: self._start(job, hold=False, pause=later)
                )
            return error
        party.log.info("published", job=job)
        return None

    async def current(self, job: str) -> Item:
        """The version on which a new session of `job` runs."""
        attempt = self._attempts.get(job)
        if attempt and (known := self._known.get(job)) and known[0] is attempt:
            return known[1]
        settled = attempt if attempt and attempt.done() else None
        shelf = self._party.store.versions(job)
        if job in self._awaited:
            await asyncio.wait([self._awaited[job]])
        item = await self._party.workers.run(shelf.current)
        if item is None and job in self._attempts:
            # With nothing to serve, a client need not sit out the pause before the next try.
            await asyncio.wait([self._start(job, hold=True) if job in self._retries else self._attempts[job]])
            item = await self._party.workers.run(shelf.current)
        if item is None:
            raise StaleError(f"it has no prepared version for {job}; its log says why")
        if settled:
            self._known[job] = settled, item  # Only a further attempt can change it, and every query asks.
        return item

    async def close(self) -> None:
        await cancel(*self._tasks)
        for retry in self._retries.values():
            retry.cancel()
