"""The provider's side of preparing a version."""

import contextlib

import numpy as np

from protocols.blocks import blinding, shuffle, sources
from protocols.blocks.sources import DataFile
from protocols.blocks.spool import Spool
from protocols.crypto import bloom, curve, x25519
from protocols.crypto.randomness import random_permutation
from protocols.join import steps
from protocols.join.candidates import FILTER_FILE
from protocols.join.settings import JoinSettings
from protocols.join.steps import CLOUD, PREPARE
from protocols.tables.table import Table, read_table
from runtime.party import Party
from runtime.rowfile import write_rows
from runtime.store import Item, Shelf, new_token
from runtime.tasks import ahead, together

MASKED_FILE = "masked.rows"


async def publish(party: Party) -> None:
    """Make the version of today's data current, preparing it only if either side lacks it."""
    run, shelf, settings = party.workers.run, party.store.versions("join"), party.config.section(JoinSettings)
    with party.step("prepare") as record:
        data = await DataFile.to_publish(party, "join")
        recipe = [data.fingerprint, settings.shuffle, settings.mask]
        version = await run(sources.find_version, shelf, recipe)
        if version and not await _cloud_holds(party, shelf, version):
            party.log.warning("the cloud lacks its side of a version", version=version.name)
            await run(shelf.remove, version.name)
            version = None
        record.note(reused=version is not None, x25519=x25519.backend())
        if version is None:
            table = await run(read_table, data.path, data.settings, party.store.scratch)
            with contextlib.closing(table):
                data.require_unchanged()
                party.log.info("table read", lines=table.summary.lines())
                version = await _prepare(party, shelf, settings, data, table, recipe)
        await run(shelf.make_current, version)
        rows = version.facts["version"]["rows"]
        reused = ", prepared before" if record.notes["reused"] else ""
        record.note(version=version.name, rows=rows, result=f"{rows:,} rows{reused}")


async def _cloud_holds(party: Party, shelf: Shelf, version: Item) -> bool:
    async with party.open(PREPARE) as session:
        await session.send(CLOUD, steps.Reuse(version=version.name, kept=shelf.names()))
        return (await session.receive(CLOUD, steps.Held)).held


async def _prepare(
    party: Party, shelf: Shelf, settings: JoinSettings, data: DataFile, table: Table, recipe: object
) -> Item:
    run = party.workers.run
    version = steps.Version(
        id=new_token(), rows=table.rows, columns=len(table.encoding.words), mask=settings.mask
    )
    key = curve.fresh_scalar()
    # The cloud sees tags in this order, so it must say nothing of the file's.
    order = await run(random_permutation, table.rows)
    with shelf.draft() as draft, Spool(table.rows, version.columns, party.store.scratch) as spool:

        async def send_tags() -> None:
            chunks = [chunk async for chunk in tags]
            await cloud.send_blocks(steps.RowTags, chunks)
            filter_words = await run(lambda: bloom.build(np.concatenate(chunks)))
            await cloud.send_array(steps.Filter, filter_words)
            await run(write_rows, draft.path / FILTER_FILE, filter_words)

        # Tags need only the processor, so they are made while the shuffle uses the link.
        tagging = ahead(blinding.map_ids(party, curve.tag_ids, table.ids, key, order))
        async with party.open(PREPARE) as session, tagging as tags:
            cloud = session.with_(CLOUD)
            await cloud.send(steps.NewVersion(version=version, shuffle=settings.shuffle, kept=shelf.names()))
            await run(spool.fill, table.blocks(), order)
            await shuffle.as_holder(cloud, settings.shuffle, spool)
            await together(send_tags(), run(spool.save, draft.path / MASKED_FILE))
            await cloud.receive(steps.Stored)
        facts = {
            "recipe": recipe,
            "version": version.model_dump(),
            "key": key,
            "id_terms": data.settings.terms(),
            "encoding": table.encoding.model_dump(mode="json"),
        }
        return await run(draft.commit, version.id, facts)
