"""The commands that act on one party's config."""

import asyncio
import json
import os
import signal
import time
from argparse import Namespace

from runtime import audit, checks, config_file, host, identity, logs, report, status
from runtime.errors import BlindjoinError, InputError
from runtime.job import Catalog
from runtime.party import Party


def party_of(arguments: Namespace, catalog: Catalog) -> Party:
    """For a command with the arguments of `runtime.job.config_arguments`."""
    return Party(config_file.load(arguments.config, catalog, arguments.set), catalog, logs.make_log())


def run(arguments: Namespace, catalog: Catalog) -> None:
    if own := host.run_interruptibly(host.run_party(party_of(arguments, catalog))):
        print(report.as_text(own))


def keygen(arguments: Namespace, _catalog: Catalog) -> None:
    certificate, key = (arguments.folder / f"{arguments.name}.{suffix}" for suffix in ("crt", "key"))
    fingerprint = identity.generate(arguments.name, certificate, key, arguments.days)
    print(f"{key}: keep it on this host\n{certificate}: send it to your peers\nfingerprint {fingerprint}")


def check(arguments: Namespace, catalog: Catalog) -> None:
    async def main() -> list[BlindjoinError]:
        async with party_of(arguments, catalog) as party:
            return await checks.check(party, print)

    if errors := host.run_interruptibly(main()):
        kind = InputError if any(isinstance(error, InputError) for error in errors) else BlindjoinError
        raise kind(f"{len(errors)} of the checks failed")


def show_status(arguments: Namespace, catalog: Catalog) -> None:
    async def main() -> None:
        async with party_of(arguments, catalog) as party:
            print("\n".join(status.status(party, arguments.all)))

    asyncio.run(main())


def remove(arguments: Namespace, catalog: Catalog) -> None:
    async def main() -> None:
        async with party_of(arguments, catalog) as party:
            status.remove(party.store, arguments.id)

    asyncio.run(main())
    print(f"removed {arguments.id}")


def publish(arguments: Namespace, catalog: Catalog) -> None:
    """Signal the service, and follow its audit log to the outcome."""
    config = config_file.load(arguments.config, catalog, arguments.set)
    pid = host.service_pid(config.store)
    if pid is None:
        raise InputError(f"no service is running on {config.store}", "a service publishes when it starts.")
    (config.store / audit.FILE).touch(0o600)
    with (config.store / audit.FILE).open("rb") as log:
        log.seek(0, os.SEEK_END)
        os.kill(pid, signal.SIGHUP)
        line = b""
        while host.service_pid(config.store):
            line += log.readline()
            if not line.endswith(b"\n"):
                time.sleep(0.05)
                continue
            entry, line = json.loads(line), b""
            if entry["step"] == "prepare" and "result" in entry:
                print(f"version {entry.get('version')}: {entry['result']}")
            elif entry["step"] == host.RELOAD:
                if entry["error"]:
                    raise BlindjoinError(entry["error"], "the service goes on with what it had.")
                print(f"{config.name} has taken up its config and data")
                return
    raise BlindjoinError("the service stopped")
