"""One party as a process: a job that runs to its end, or a service that runs until it is told to stop."""

import asyncio
import contextlib
import signal
import socket
import sys
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar

from runtime import report
from runtime.compute import usage
from runtime.config import loader
from runtime.errors import InputError
from runtime.job import Catalog, Request
from runtime.part import Hook, part_of, parts_of
from runtime.party import Party
from runtime.report import StepRecord
from runtime.service import audit, control
from runtime.service.publisher import Notes
from runtime.service.service import Service
from runtime.store.files import write_json
from runtime.tasks import cancel, interruptibly

T = TypeVar("T")
_RELOAD = "reload"
_SWITCH_S = 0.0005  # How long the event loop may have to wait for a computing thread, at each system call.


def run_interruptibly(main: Coroutine[Any, Any, T]) -> T:
    """Run a party's coroutine in a process that is there for nothing else."""
    usage.keep_freed_memory()
    usage.allow_many_files()
    sys.setswitchinterval(_SWITCH_S)
    return asyncio.run(interruptibly(main))


def jobs_to_run(party: Party, catalog: Catalog) -> list[Hook]:
    """This imports the jobs' code, so that no step's time includes it."""
    config = party.config
    hooks = [hook for name in config.jobs if (hook := part_of(catalog.jobs[name], config.role).run)]
    if len(hooks) < len(config.jobs):
        raise InputError(f'{config.path}: a {config.role} is a service: set "listen", not "jobs"')
    return hooks


async def run_jobs(party: Party, jobs: list[Hook]) -> dict[str, Any]:
    """Run the party's jobs in order. Returns its own report, which is also written to its output folder."""
    config = party.config
    records: list[StepRecord] = []
    party.observers.append(records.append)
    (config.output / "report.json").unlink(missing_ok=True)
    for job in jobs:
        await job(party)
    own = report.combine({config.name: records}, {config.name: party.workers.peak_rss_mb})
    await party.workers.run(write_json, config.output / "report.json", own)
    return own


@contextlib.asynccontextmanager
async def serving(
    party: Party, catalog: Catalog, listener: socket.socket | None = None
) -> AsyncIterator[Service]:
    """A service's life, under `run` and in a simulation alike. Its operator asks by command or by SIGHUP."""
    config, running = party.config, set[asyncio.Task[Notes]]()

    async def take_up(request: Request) -> Notes:
        """The config first: a revocation must not wait for a version that is still being prepared."""
        with party.step(_RELOAD):
            service.reload(loader.load(config.path, catalog, config.overrides))
            return await service.publisher.publish(request)

    def signalled() -> None:
        running.add(task := asyncio.create_task(take_up(Request())))
        task.add_done_callback(running.discard)
        task.add_done_callback(lambda done: done.cancelled() or done.exception())  # The step has logged it.

    with control.sole_service(party.store.root):
        with usage.importing():
            parts = parts_of(catalog, config.role)
        service = Service(party, parts, listener)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, signalled)
        async with service, control.answering(party.store.root, config.overrides, take_up):
            try:
                yield service
            finally:
                await cancel(*running)


async def _serve(party: Party, catalog: Catalog) -> None:
    def log_step(record: StepRecord) -> None:
        (party.log.warning if record.error else party.log.info)("step ended", **audit.entry(record))

    party.observers.append(log_step)
    with contextlib.suppress(asyncio.CancelledError):
        async with serving(party, catalog) as service:
            # Bad input ends a service that has nothing else to serve. Any other fault is tried again.
            error = await service.publisher.start()
            if isinstance(error, InputError) and not party.versions.current.keys() & service.publisher.jobs:
                raise error
            await asyncio.Event().wait()
    party.log.info("stopped")


async def run_party(party: Party, catalog: Catalog) -> dict[str, Any] | None:
    """The report of a job, or None once a service has stopped."""
    async with party:
        if party.config.listen:
            await _serve(party, catalog)
            return None
        with usage.importing():
            jobs = jobs_to_run(party, catalog)
        return await run_jobs(party, jobs)
