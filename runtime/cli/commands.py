"""The commands that act on one party's config."""

import asyncio
from argparse import Namespace
from collections.abc import Awaitable, Callable
from functools import partial

from runtime import logs
from runtime.cli import checks, status
from runtime.config import loader
from runtime.errors import BlindjoinError, InputError
from runtime.job import Catalog, Request
from runtime.net import identity
from runtime.party import Party
from runtime.service import control, host

PartyWork = Callable[[Party, Namespace, Catalog], Awaitable[None]]


def on_party(role: str | None = None) -> Callable[[PartyWork], Callable[[Namespace, Catalog], None]]:
    """Makes a command, with `runtime.job.config_arguments`, of work on the party that they name."""

    def command(work: PartyWork, arguments: Namespace, catalog: Catalog) -> None:
        config = loader.load(arguments.config, catalog, arguments.set)
        config.require_role(role or config.role)

        async def main() -> None:
            async with Party(config, logs.make_log()) as party:
                await work(party, arguments, catalog)

        host.run_interruptibly(main())

    return lambda work: partial(command, work)


def keygen(arguments: Namespace, _catalog: Catalog) -> None:
    certificate, key = (arguments.folder / f"{arguments.name}.{suffix}" for suffix in ("crt", "key"))
    fingerprint = identity.generate(arguments.name, certificate, key, arguments.days)
    print(f"{key}: keep it on this host\n{certificate}: send it to your peers\nfingerprint {fingerprint}")


@on_party()
async def check(party: Party, _arguments: Namespace, catalog: Catalog) -> None:
    if errors := await checks.check(party, catalog, print):
        kind = InputError if any(isinstance(error, InputError) for error in errors) else BlindjoinError
        raise kind(f"{len(errors)} of the checks failed")


@on_party()
async def show_status(party: Party, arguments: Namespace, catalog: Catalog) -> None:
    print("\n".join(status.status(party, catalog, arguments.all)))


@on_party()
async def remove(party: Party, arguments: Namespace, catalog: Catalog) -> None:
    status.remove(party, catalog, arguments.id)
    print(f"removed {arguments.id}")


def publish(arguments: Namespace, catalog: Catalog) -> None:
    config = loader.load(arguments.config, catalog, arguments.set)
    notes = asyncio.run(control.ask(config.store, Request.of(arguments), config.overrides))
    if "result" in notes:
        print(f"version {notes['version']}: {notes['result']}")
    if "notice" in notes:
        print(notes["notice"])
    print(f"{config.name} has taken up its config and data")
