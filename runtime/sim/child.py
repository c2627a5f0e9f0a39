"""The parties of a simulation, each a process that takes orders on one pipe and logs to another.

The code is imported once, and the processes are forked from there. That happens before any config, key
or table is read and before any randomness is drawn, so they share nothing but code.
"""

import asyncio
import contextlib
import dataclasses
import json
import os
import socket
import sys
import threading
import warnings
from pathlib import Path
from typing import NoReturn

from runtime import logs
from runtime.compute import usage
from runtime.config import loader
from runtime.errors import AbortedError, LinkError, explain
from runtime.job import Catalog, Request
from runtime.part import part_of
from runtime.party import Party
from runtime.service import host
from runtime.sim.simulation import FAILED, FINISHED, READY, RECORD, Orders


async def _play(orders: Orders, catalog: Catalog, request: Request, log: logs.Log) -> None:
    loop, released = asyncio.get_running_loop(), asyncio.Semaphore(0)

    def follow() -> None:
        while os.read(orders.control, 1):
            loop.call_soon_threadsafe(released.release)
        os._exit(1)  # The simulation is gone.

    async def report_ready() -> None:
        log.info(READY)
        await released.acquire()

    threading.Thread(target=follow, daemon=True).start()
    async with Party(loader.load(Path(orders.config), catalog, orders.overrides), log) as party:
        party.observers.append(lambda record: party.log.info(RECORD, record=dataclasses.asdict(record)))
        if orders.listener is None:
            jobs = host.jobs_to_run(party, catalog)
            await report_ready()
            await host.run_jobs(party, jobs)
        else:
            async with host.serving(party, catalog, socket.socket(fileno=orders.listener)) as service:
                await report_ready()
                await service.publisher.publish(request, only=orders.jobs)
                await report_ready()
                for job, part in service.parts.items():
                    if job in orders.jobs and part.settle:
                        await part.settle(party)
                await report_ready()
        peak_rss_mb = party.workers.peak_rss_mb
    party.log.info(FINISHED, peak_rss_mb=peak_rss_mb)


def _be_party(orders: Orders, catalog: Catalog, request: Request) -> NoReturn:
    try:
        log = logs.make_log(pipe=os.fdopen(orders.log, "w"))
        try:
            host.run_interruptibly(_play(orders, catalog, request, log))
        except Exception as raised:
            error = explain(raised)
            relayed = isinstance(error, AbortedError | LinkError)
            log.error(FAILED, status=error.exit_status, relayed=relayed, **logs.describe(error))
    finally:
        os._exit(0)  # Without waiting for threads that compute for a session that has ended.


def main() -> None:
    brief = json.load(sys.stdin)
    catalog, everyone = Catalog(brief["packages"]), [Orders(**orders) for orders in brief["orders"]]
    with usage.importing():
        for orders in everyone:
            loader.model_for(catalog, orders.role)
            for job in catalog.jobs_of(orders.role):
                if orders.listener is not None or job.name in orders.jobs:
                    part_of(job, orders.role)
    # The only other threads are the housekeepers that polars starts on import. No query has run.
    warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)
    while everyone:
        orders = everyone.pop()
        if os.fork() == 0:
            for other in everyone:
                other.close()
            _be_party(orders, catalog, Request(**brief["request"]))
        orders.close()
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)


if __name__ == "__main__":
    main()
