"""The command `approve`: a provider lets a client score with a model that `disclosure` holds back."""

import asyncio
from argparse import Namespace

from protocols.models import disclosure
from protocols.roles import PROVIDER
from runtime import logs
from runtime.config import loader
from runtime.errors import InputError
from runtime.job import Catalog
from runtime.party import Party


def approve(party: Party, model: str | None) -> str:
    """Without `model`, the one that waits."""
    if party.config.role != PROVIDER:
        raise InputError(
            f"{party.config.path} is not the config of a provider", "only the provider approves."
        )
    found = [
        (client, name, own)
        for client, name, own in disclosure.every(party)
        if (name == model if model else own.applies(party) and own.waits)
    ]
    if len(found) != 1:
        cause = f"there is no model {model}" if model else f"{len(found)} models wait for approval"
        raise InputError(cause, "name one as status shows it.")
    [(client, name, own)] = found
    disclosure.keep(party, client, name, own.model_copy(update={"approved": True}))
    column, part = max(own.explained.items(), key=lambda pair: pair[1], default=("no column", 0))
    return f"approved {name} for {client}: {column} explains {part:.0%} of its scores"


def command(arguments: Namespace, catalog: Catalog) -> None:
    async def main() -> None:
        async with Party(loader.load(arguments.config, catalog, arguments.set), logs.make_log()) as party:
            print(approve(party, arguments.model))

    asyncio.run(main())
