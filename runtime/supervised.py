"""One party of a simulation. Its orders come on standard input, and its log goes to standard output.

The first line is its `Orders`. Each further line lets it go on from where it last reported ready.
The end of the input means that the simulation is gone, so the party stops too.
"""

import asyncio
import dataclasses
import json
import os
import socket
import sys
import threading
from pathlib import Path

from runtime import config_file, host, logs
from runtime.errors import AbortedError, LinkError, explain
from runtime.job import Catalog
from runtime.party import Party
from runtime.service import Service
from runtime.simulation import FAILED, FINISHED, READY, RECORD, Orders


async def _main(orders: Orders, log: logs.Log) -> None:
    loop, proceed = asyncio.get_running_loop(), asyncio.Event()

    def follow() -> None:
        for _ in sys.stdin:
            loop.call_soon_threadsafe(proceed.set)
        os._exit(1)

    threading.Thread(target=follow, daemon=True).start()
    catalog = Catalog(orders.packages)
    async with Party(config_file.load(Path(orders.config), catalog, orders.overrides), catalog, log) as party:
        party.observers.append(lambda record: party.log.info(RECORD, record=dataclasses.asdict(record)))
        if orders.listener is None:
            host.load_jobs(party)
            party.log.info(READY)
            await proceed.wait()
            await host.run_jobs(party)
        else:
            with host.sole_service(party.store.root):
                async with Service(party, socket.socket(fileno=orders.listener)) as service:
                    party.log.info(READY)
                    await proceed.wait()
                    proceed.clear()
                    for job in party.publisher.jobs:
                        if job in orders.jobs and (error := await party.publisher.publish(job, hold=True)):
                            raise error
                    party.log.info(READY)
                    await proceed.wait()
                    proceed.clear()
                    for job, part in service.parts.items():
                        if job in orders.jobs and part.settle:
                            await part.settle(party)
                    party.log.info(READY)
                    await proceed.wait()
        party.log.info(FINISHED, peak_rss_mb=party.workers.peak_rss_mb)


def main() -> None:
    log = logs.make_log(pipe=sys.stdout)
    status = 0
    try:
        host.run_interruptibly(_main(Orders(**json.loads(sys.stdin.readline())), log))
    except Exception as raised:
        error = explain(raised)
        status = error.exit_status
        log.error(FAILED, relayed=isinstance(error, AbortedError | LinkError), **logs.describe(error))
    os._exit(status)  # Without waiting for threads that compute for a session that has ended.


if __name__ == "__main__":
    main()
