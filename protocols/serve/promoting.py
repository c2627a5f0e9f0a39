"""The commands `promote` and `rollback`."""

import math
from argparse import Namespace

from protocols.blocks.sealed.open_link import error_of
from protocols.models import registry
from protocols.predict.api import AsyncScorer
from protocols.predict.settings import PredictSettings
from protocols.roles import CLIENT
from protocols.serve.connection import IMPATIENT
from runtime.cli.commands import on_party
from runtime.config.schema import Config
from runtime.errors import BlindjoinError, InputError
from runtime.job import Catalog
from runtime.party import Party


def scorer_for(config: Config, catalog: Catalog, model_id: str) -> AsyncScorer:
    return AsyncScorer(config.path, catalog, [IMPATIENT, *config.overrides, f'predict.model="{model_id}"'])


async def _connect(party: Party, catalog: Catalog, model_id: str) -> BlindjoinError | None:
    """It fetches the model's tables, and tells each provider which models are promoted."""
    async with scorer_for(party.config, catalog, model_id).opened() as scorer:
        failures = await scorer.connect(math.inf)
        refusals = {name: error for name, error in failures.items() if error.refused}
        return error_of(refusals or failures, scorer.links) if failures else None


async def _switch(party: Party, catalog: Catalog, model_id: str, back: bool) -> None:
    """A rollback is urgent, so it goes ahead without a provider that is down."""
    store, before = party.store, registry.production(party.store)
    if (error := await _connect(party, catalog, model_id)) and (error.refused or not back):
        error.hint = " ".join(filter(None, [error.hint, "Production is unchanged."]))
        raise error
    registry.promote(store, model_id, forget=before if back else None)
    replaced = f", in place of {registry.name_of(store, before)}" if before and before != model_id else ""
    print(f"{registry.name_of(store, model_id)} is in production{replaced}", flush=True)
    if party.config.section(PredictSettings).model:
        print(f"{party.config.path} sets predict.model, which goes before it: take that key out")
    if error := await _connect(party, catalog, model_id):
        print(f"a provider will hear of it only with the next score: {error.message}")


@on_party(CLIENT)
async def promote(party: Party, arguments: Namespace, catalog: Catalog) -> None:
    await _switch(party, catalog, registry.find(party.store, arguments.model).name, back=False)


@on_party(CLIENT)
async def rollback(party: Party, _arguments: Namespace, catalog: Catalog) -> None:
    if len(kept := registry.kept(party.store)) < 2:
        raise InputError("no earlier model was in production", "name one with promote.")
    await _switch(party, catalog, kept[1], back=True)
