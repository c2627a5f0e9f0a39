"""One party as a process: a job that runs to its end, or a service that runs until it is told to stop."""

import asyncio
import contextlib
import fcntl
import gc
import os
import signal
import sys
from collections.abc import Coroutine, Iterator
from pathlib import Path
from typing import Any, TypeVar

from runtime import audit, report, usage
from runtime.errors import BlindjoinError, InputError
from runtime.files import open_private, write_json
from runtime.party import Party
from runtime.report import StepRecord
from runtime.service import Service
from runtime.tasks import cancel, interruptibly, together

T = TypeVar("T")
RELOAD = "reload"
_PID_FILE = "service.pid"
_SWITCH_S = 0.0005  # How long the event loop may have to wait for a computing thread, at each system call.


def run_interruptibly(main: Coroutine[Any, Any, T]) -> T:
    """Run a party's coroutine in a process that is there for nothing else."""
    usage.keep_freed_memory()
    usage.allow_many_files()
    sys.setswitchinterval(_SWITCH_S)
    return asyncio.run(interruptibly(main))


def load_jobs(party: Party) -> None:
    """Import the jobs' code now, so that no step's time includes it."""
    for name in party.config.jobs:
        if party.catalog.jobs[name].part(party.config.role).run is None:
            raise InputError(
                f'{party.config.path}: a {party.config.role} is a service: set "listen", not "jobs"'
            )


async def run_jobs(party: Party) -> dict[str, Any]:
    """Run the party's jobs in order. Returns its own report, which is also written to its output folder."""
    config = party.config
    records: list[StepRecord] = []
    party.observers.append(records.append)
    (config.output / "report.json").unlink(missing_ok=True)
    load_jobs(party)
    for name in config.jobs:
        if run := party.catalog.jobs[name].part(config.role).run:
            await run(party)
    own = report.combine({config.name: records}, {config.name: party.workers.peak_rss_mb})
    await party.workers.run(write_json, config.output / "report.json", own)
    return own


@contextlib.contextmanager
def sole_service(store: Path) -> Iterator[None]:
    with open(store / _PID_FILE, "a", opener=open_private) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another service is running on the store {store}") from None
        file.truncate(0)
        print(os.getpid(), file=file, flush=True)
        yield


def service_pid(store: Path) -> int | None:
    """The lock, not the file, says whether the service lives."""
    with contextlib.suppress(FileNotFoundError), (store / _PID_FILE).open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(file.read() or 0) or None
    return None


async def _reload_when_asked(service: Service, asked: asyncio.Event) -> None:
    party = service.party
    running: set[asyncio.Task[None]] = set()

    async def reload() -> None:
        with contextlib.suppress(BlindjoinError), party.step(RELOAD):
            service.reload()
            attempts = [party.publisher.publish(job, hold=False) for job in party.publisher.jobs]
            for error in await asyncio.gather(*attempts):
                if error:
                    raise error

    try:
        while await asked.wait():
            asked.clear()
            # A revocation must not wait for a version that is still being prepared.
            running.add(task := asyncio.create_task(reload()))
            task.add_done_callback(running.discard)
    finally:
        await cancel(*running)


async def _publish_at_start(party: Party) -> None:
    """Bad input ends the service, since its operator is watching. Anything else is tried again."""
    attempts = [party.publisher.publish(job, hold=True) for job in party.publisher.jobs]
    for attempt in asyncio.as_completed(attempts):
        if isinstance(error := await attempt, InputError):
            raise error


async def _serve(party: Party) -> None:
    def log_step(record: StepRecord) -> None:
        (party.log.warning if record.error else party.log.info)("step ended", **audit.entry(record))

    party.observers.append(log_step)
    asked = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, asked.set)
    with sole_service(party.store.root), contextlib.suppress(asyncio.CancelledError):
        async with Service(party) as service:
            gc.freeze()
            await together(_publish_at_start(party), _reload_when_asked(service, asked))
    party.log.info("stopped")


async def run_party(party: Party) -> dict[str, Any] | None:
    """The report of a job, or None once a service has stopped."""
    async with party:
        if party.config.listen:
            await _serve(party)
            return None
        load_jobs(party)
        gc.freeze()  # A full collection over all that imported code would stall a session.
        return await run_jobs(party)
