"""The commands `promote` and `rollback`."""

import math
from argparse import Namespace

from protocols.blocks.sealed.open_link import Failures
from protocols.models import registry
from protocols.predict.api import AsyncScorer
from protocols.roles import CLIENT
from protocols.serve.connection import IMPATIENT
from runtime.cli.commands import party_of
from runtime.config.schema import Config
from runtime.errors import InputError
from runtime.job import Catalog
from runtime.party import Party
from runtime.service import host


def require_client(config: Config) -> None:
    if config.role != CLIENT:
        raise InputError(f"{config.path} is the config of a {config.role}, not of a client")


def scorer_for(config: Config, catalog: Catalog, model_id: str) -> AsyncScorer:
    return AsyncScorer(config.path, catalog, [IMPATIENT, *config.overrides, f'predict.model="{model_id}"'])


async def _connect(party: Party, catalog: Catalog, model_id: str) -> Failures:
    """It fetches the model's tables, and tells each provider which models are promoted."""
    async with scorer_for(party.config, catalog, model_id).opened() as scorer:
        return await scorer.connect(math.inf)


async def _switch(party: Party, catalog: Catalog, model_id: str, back: bool) -> None:
    """A rollback is urgent, so it goes ahead without a provider that is down."""
    store, before = party.store, registry.production(party.store)
    for error in (await _connect(party, catalog, model_id)).values():
        if error.refused or not back:
            error.hint = " ".join(filter(None, [error.hint, "Production is unchanged."]))
            raise error
    registry.promote(store, model_id, forget=before if back else None)
    replaced = (
        f", in place of {registry.name_of(store, before)}"
        if before not in (None, model_id) and before
        else ""
    )
    print(f"{registry.name_of(store, model_id)} is in production{replaced}", flush=True)
    for provider, error in (await _connect(party, catalog, model_id)).items():
        print(f"{provider} will hear of it with the next score: {error.message}")


def promote(arguments: Namespace, catalog: Catalog) -> None:
    async def main() -> None:
        async with party_of(arguments, catalog) as party:
            require_client(party.config)
            await _switch(party, catalog, registry.find(party.store, arguments.model).name, back=False)

    host.run_interruptibly(main())


def rollback(arguments: Namespace, catalog: Catalog) -> None:
    async def main() -> None:
        async with party_of(arguments, catalog) as party:
            require_client(party.config)
            if len(kept := registry.kept(party.store)) < 2:
                raise InputError("no earlier model was in production", "name one with promote.")
            await _switch(party, catalog, kept[1], back=True)

    host.run_interruptibly(main())
