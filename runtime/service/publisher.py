"""Preparing new versions in the background while the last good ones serve, and switching all jobs at once."""

import asyncio
from collections.abc import Collection, Mapping
from contextvars import Context
from typing import Any

from runtime import logs
from runtime.errors import BlindjoinError, InputError, StaleError, explain
from runtime.job import Request
from runtime.part import Hook, Part
from runtime.party import Party
from runtime.publication import Publication
from runtime.tasks import cancel

STEP = "prepare"
_RETRY_S = (2.0, 300.0)
_PATIENCE_S = 1.0

Notes = dict[str, Any]
_Attempt = asyncio.Task[Notes | BlindjoinError]


class Publisher:
    def __init__(self, party: Party, parts: Mapping[str, Part]) -> None:
        self._party = party
        self._hooks = {job: part.publish for job, part in parts.items() if part.publish}
        self._tidiers = {job: part.tidy for job, part in parts.items() if part.tidy}
        self._tidying: list[asyncio.Task[None]] = []
        self._turn = asyncio.Lock()
        self._tasks: dict[_Attempt, Publication] = {}
        self._awaited: dict[str, _Attempt] = {}
        self._repairs: dict[str, _Attempt] = {}
        self._retries: dict[Publication, tuple[asyncio.TimerHandle, list[str]]] = {}

    @property
    def jobs(self) -> list[str]:
        return [job for job in self._hooks if self._party.config.grants(job)]

    @property
    def ready(self) -> bool:
        """No session would have to wait for a version."""
        return all(task.done() for task in self._awaited.values())

    def start(self) -> _Attempt:
        """New sessions wait for this attempt, and it is tried again unless the input is at fault."""
        return self._begin(Publication(self._party, "start", Request()), self.jobs, hold=True)

    async def publish(self, request: Request, only: Collection[str] | None = None) -> Notes:
        """At the operator's request, who hears the outcome. A failure is not tried again."""
        jobs = [job for job in self.jobs if only is None or job in only]
        if not jobs and self._hooks and request != Request():
            raise InputError(
                "its policy grants no job, so it publishes no data.", "grant one, and run this again."
            )
        if not self._hooks and (request.changes or request.deletions) and only is None:
            raise InputError(
                f"a {self._party.config.role} has no data to change.",
                "name the config of the party that has.",
            )
        outcome = await asyncio.shield(
            self._begin(Publication(self._party, "request", request), jobs, hold=False)
        )
        if isinstance(outcome, BlindjoinError):
            raise outcome
        return outcome

    def repair(self, job: str) -> None:
        """A session found a version unusable. One attempt serves all that found the same.

        New sessions wait for it, unless it must itself wait for a start or a request, which may be long.
        """
        due = [attempts[job] for attempts in (self._awaited, self._repairs) if job in attempts]
        if job in self.jobs and all(attempt.done() for attempt in due) and not self._hurry(job):
            hold = all(own.cause == "repair" or task.done() for task, own in self._tasks.items())
            self._repairs[job] = self._begin(Publication(self._party, "repair", Request()), [job], hold)

    async def ready_for(self, job: str, alone: bool) -> None:
        """Return once a new session of `job` has a version to run on.

        One that is served `alone` does not wait for a start that has no new data, or that another service
        holds up by being out of reach.
        """
        if job not in self._hooks:
            return
        attempt = self._awaited.get(job)
        while attempt and not attempt.done():
            publication = self._tasks[attempt]
            await asyncio.wait([attempt], timeout=_PATIENCE_S)
            is_stuck = self._party.dialer.unanswered_s > _PATIENCE_S
            if alone and publication.cause == "start" and (publication.has_same_data or is_stuck):
                break
        if job not in self._party.versions.current:
            self._hurry(job)  # With nothing to serve, a client need not sit out the pause.
            await asyncio.gather(*map(asyncio.shield, self._tasks))
        if job not in self._party.versions.current:
            raise StaleError(f"it has no prepared version for {job}; its log says why")

    async def close(self) -> None:
        await cancel(*self._tasks, *self._tidying)
        self._drop_retries(self._hooks)

    def _hurry(self, job: str) -> bool:
        due = [(publication, jobs) for publication, (_, jobs) in self._retries.items() if job in jobs]
        for publication, jobs in due:
            self._begin(publication, jobs, hold=True)
        return bool(due)

    def _drop_retries(self, done: Collection[str]) -> None:
        for publication, (timer, jobs) in list(self._retries.items()):
            if set(jobs) <= set(done):
                timer.cancel()
                publication.close()
                del self._retries[publication]

    def _begin(
        self, publication: Publication, jobs: list[str], hold: bool, pause: float = _RETRY_S[0]
    ) -> _Attempt:
        if retry := self._retries.pop(publication, None):
            retry[0].cancel()
        attempt = self._attempt(publication, jobs, pause, self._party.versions.switches if retry else None)
        task = asyncio.create_task(attempt, context=Context())
        self._tasks[task] = publication
        task.add_done_callback(self._tasks.pop)
        self._awaited |= dict.fromkeys(jobs if hold else (), task)
        return task

    async def _attempt(
        self, publication: Publication, jobs: list[str], pause: float, retry_at: int | None
    ) -> Notes | BlindjoinError:
        party, log = self._party, self._party.log
        async with self._turn:
            try:
                if not self._hooks or retry_at not in (None, party.versions.switches):
                    return {}  # Nothing to publish; or newer data was, while a retry waited for its turn.
                await cancel(*self._tidying)
                with party.step(STEP) as record:
                    await self._prepare_and_switch(publication, jobs)
                log.info("published", jobs=jobs)
                self._tidying = [
                    asyncio.create_task(self._tidy(job, hook)) for job, hook in self._tidiers.items()
                ]
                return record.notes
            except Exception as raised:
                error = explain(raised)
                log.error("publishing failed", **logs.describe(error))
                if publication.cause == "request":  # So that failures in a row do not fill the disk.
                    await asyncio.wait([party.workers.start(party.versions.sweep)])
                elif not isinstance(error, InputError):
                    later = min(2 * pause, _RETRY_S[1])
                    timer = asyncio.get_running_loop().call_later(
                        pause, self._begin, publication, jobs, False, later
                    )
                    self._retries[publication] = timer, jobs
                return error
            finally:
                if publication not in self._retries:
                    publication.close()

    async def _tidy(self, job: str, hook: Hook) -> None:
        """In the background, since nothing that is served depends on it. The next switch tries again."""
        party = self._party
        if not party.config.grants(job) and party.store.versions(job).path.exists():
            try:
                await hook(party)
            except BlindjoinError as error:
                party.log.warning("a peer may still hold old versions", job=job, **logs.describe(error))

    async def _prepare_and_switch(self, publication: Publication, jobs: list[str]) -> None:
        party = self._party
        for job in jobs:
            publication.release[job] = {}
            await self._hooks[job](publication)
        self._drop_retries(self._hooks if publication.cause == "request" else jobs)
        # What this attempt did not touch stays, but for jobs that are no longer granted.
        gone = {"", *self._hooks} - set(self.jobs)
        untouched = {job: own for job, own in party.versions.current.items() if job not in gone}
        await party.workers.run(
            party.versions.switch, untouched | publication.release, party.config.retention.versions
        )
