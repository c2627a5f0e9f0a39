"""The parties of `aggregate` in this process, over real TLS, with services that can restart."""

import asyncio
import contextlib
import logging
from argparse import Namespace

from protocols.aggregate import owner
from protocols.aggregate.keys import roll_call
from protocols.aggregate.pooled.collection import Collection
from protocols.aggregate.pooled.trainer import Trainer
from runtime import logs, scaffold
from runtime.config import loader
from runtime.job import Catalog
from runtime.part import parts_of
from runtime.party import Party
from runtime.service.service import Service
from tests.support.hosts import give_free_addresses

CATALOG = Catalog(["protocols.aggregate"])


class Parties:
    def __init__(self, folder, frames, key, monkeypatch):
        async def same_key(_party, _bits):
            return key

        monkeypatch.setattr(roll_call, "fresh_key", same_key)
        monkeypatch.setenv("no_proxy", "*")
        self.folder, self.frames = folder, frames
        self.services, self._exits = {}, {}
        (folder / "unused.csv").touch()
        files = [folder / "unused.csv"] * len(frames)
        unset = dict.fromkeys(("id", "test", "exposure", "offset", "time", "model"))
        arguments = Namespace(folder=folder, owner=files, label="ill", **unset)
        scaffold.write(folder, CATALOG.jobs["aggregate"].plan(arguments), CATALOG)
        give_free_addresses(folder)

    def party(self, name, *settings):
        config = loader.load(self.folder / f"{name}.yaml", CATALOG, ["limits.drain_s=1", *settings])
        return Party(config, logs.make_log(logging.CRITICAL))

    async def start(self, name, *settings):
        """Start a service, or start it again."""
        await self.stop(name)
        exits = self._exits[name] = contextlib.AsyncExitStack()
        self.services[name] = await exits.enter_async_context(self.party(name, *settings))
        await exits.enter_async_context(
            Service(self.services[name], parts_of(CATALOG, self.services[name].config.role))
        )

    async def stop(self, name):
        if name in self._exits:
            await self._exits.pop(name).aclose()

    async def upload(self, *seats, settings=()):
        """Run owners at once. Returns their job's id, once all have ended."""

        async def one(seat):
            async with self.party(f"owner{seat + 1}", *settings) as party:
                return await owner.aggregate(party, self.frames[seat])

        outcomes = await asyncio.gather(*map(one, seats), return_exceptions=True)
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
        [job] = set(outcomes)
        return job

    async def fetch(self, seat=0):
        async with self.party(f"owner{seat + 1}") as party:
            return await owner.fetch(party)

    async def collection(self):
        await self.services["cloud"].memory(Trainer).catch_up()
        return Collection.load(self.services["cloud"].store)

    def run(self, story, authority=(), cloud=()):
        async def main():
            try:
                await self.start("authority", *authority)
                await self.start("cloud", *cloud)
                await story()
            finally:
                for name in list(self._exits):
                    await self.stop(name)

        asyncio.run(main())
