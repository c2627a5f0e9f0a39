"""What stands behind the HTTP service: a scorer that follows `promote`, and a lookup."""

import asyncio
import contextlib
from typing import Self

from protocols.lookup.api import AsyncLookup
from protocols.models import registry
from protocols.predict.api import AsyncScorer
from protocols.predict.settings import PredictSettings
from protocols.roles import CLOUD, PROVIDER
from protocols.serve.connection import IMPATIENT, Connection
from protocols.serve.promoting import scorer_for
from runtime import logs
from runtime.errors import explain
from runtime.job import Catalog
from runtime.party import Party
from runtime.tasks import cancel

_FOLLOW_S = 0.25
_RETRY_S = 30.0


class Backend:
    def __init__(self, party: Party, catalog: Catalog) -> None:
        self.party, self._catalog = party, catalog
        self.scoring: Connection[AsyncScorer] | None = None
        """None for a client that only looks up."""
        self.model_name = ""
        self.lookup: Connection[AsyncLookup] | None = None
        """None for a config that could not run a lookup."""
        self._exits = contextlib.AsyncExitStack()

    async def __aenter__(self) -> Self:
        config, run = self.party.config, self.party.workers.run
        named = config.section(PredictSettings).model
        async with contextlib.AsyncExitStack() as exits:
            exits.push_async_callback(self._close)
            if named or "predict" in config.jobs or "lookup" not in config.jobs or self._has_models():
                await self._score_with(await run(self._first_model, named))
            if self.scoring and not named:
                exits.push_async_callback(cancel, asyncio.create_task(self._follow()))
            if "lookup" in config.jobs or (config.peers_in(CLOUD) and len(config.peers_in(PROVIDER)) == 1):
                client = AsyncLookup(config.path, self._catalog, [IMPATIENT, *config.overrides])
                self.lookup = Connection(client, "lookup", self.party.log)
                await self.lookup.open(watched="lookup" in config.jobs)
            self._exits = exits.pop_all()
        return self

    async def __aexit__(self, *_details: object) -> None:
        await self._exits.aclose()

    @property
    def states(self) -> dict[str, dict[str, str]]:
        """Each provider's, for `score` and, if `jobs` lists it, for `lookup`."""
        states = {"score": self.scoring.states} if self.scoring else {}
        return states | (
            {"lookup": self.lookup.states} if self.lookup and "lookup" in self.party.config.jobs else {}
        )

    async def _close(self) -> None:
        await asyncio.gather(*(own.close() for own in (self.scoring, self.lookup) if own))

    def _has_models(self) -> bool:
        return bool(self.party.store.shelf("models").names())

    def _first_model(self, named: str | None) -> str:
        """Serving puts a model in production. If not, a restart would pick up the latest experiment."""
        store = self.party.store
        with store.ledger.transaction():
            model_id = registry.chosen(store, named).id
            if not named and registry.production(store) is None:
                registry.promote(store, model_id)
                self.party.log.info("promoted the last model trained", name=registry.name_of(store, model_id))
        return model_id

    async def _score_with(self, model_id: str) -> None:
        """The model before it answers until this one has its tables."""
        party = self.party
        name = await party.workers.run(registry.name_of, party.store, model_id)
        new = Connection(scorer_for(party.config, self._catalog, model_id), "predict", party.log)
        await new.open()
        old, self.scoring, self.model_name = self.scoring, new, name
        party.log.info("scoring", model=model_id, name=name)
        if old:
            await old.close()

    async def _follow(self) -> None:
        while self.scoring:
            await asyncio.sleep(_FOLLOW_S)
            try:
                promoted = await self.party.workers.run(registry.production, self.party.store)
                if promoted and promoted != self.scoring.client.scoring.half.id:
                    await self._score_with(promoted)
            except Exception as error:
                self.party.log.error("the promoted model is not served", **logs.describe(explain(error)))
                await asyncio.sleep(_RETRY_S)
