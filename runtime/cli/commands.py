"""The commands that act on one party's config."""

import asyncio
from argparse import Namespace

from runtime import logs, report
from runtime.cli import checks, status
from runtime.config import loader
from runtime.errors import BlindjoinError, InputError
from runtime.job import Catalog
from runtime.net import identity
from runtime.party import Party
from runtime.publication import Request
from runtime.service import control, host


def party_of(arguments: Namespace, catalog: Catalog) -> Party:
    """For a command with the arguments of `runtime.job.config_arguments`."""
    return Party(loader.load(arguments.config, catalog, arguments.set), logs.make_log())


def run(arguments: Namespace, catalog: Catalog) -> None:
    if own := host.run_interruptibly(host.run_party(party_of(arguments, catalog), catalog)):
        print(report.as_text(own))


def keygen(arguments: Namespace, _catalog: Catalog) -> None:
    certificate, key = (arguments.folder / f"{arguments.name}.{suffix}" for suffix in ("crt", "key"))
    fingerprint = identity.generate(arguments.name, certificate, key, arguments.days)
    print(f"{key}: keep it on this host\n{certificate}: send it to your peers\nfingerprint {fingerprint}")


def check(arguments: Namespace, catalog: Catalog) -> None:
    async def main() -> list[BlindjoinError]:
        async with party_of(arguments, catalog) as party:
            return await checks.check(party, catalog, print)

    if errors := host.run_interruptibly(main()):
        kind = InputError if any(isinstance(error, InputError) for error in errors) else BlindjoinError
        raise kind(f"{len(errors)} of the checks failed")


def show_status(arguments: Namespace, catalog: Catalog) -> None:
    async def main() -> None:
        async with party_of(arguments, catalog) as party:
            print("\n".join(status.status(party, catalog, arguments.all)))

    asyncio.run(main())


def remove(arguments: Namespace, catalog: Catalog) -> None:
    async def main() -> None:
        async with party_of(arguments, catalog) as party:
            status.remove(party, catalog, arguments.id)

    asyncio.run(main())
    print(f"removed {arguments.id}")


def publish(arguments: Namespace, catalog: Catalog) -> None:
    config = loader.load(arguments.config, catalog, arguments.set)
    notes = asyncio.run(control.ask(config.store, Request.of(arguments), config.overrides))
    if "result" in notes:
        print(f"version {notes['version']}: {notes['result']}")
    if "notice" in notes:
        print(notes["notice"])
    print(f"{config.name} has taken up its config and data")
