"""The provider's side of preparing a version."""

import numpy as np

from protocols.blocks import oprf, versions
from protocols.blocks.shuffle import shuffle
from protocols.blocks.sources import DataFile
from protocols.crypto import bloom, curve, x25519
from protocols.crypto.randomness import random_permutation
from protocols.join import steps
from protocols.join.candidates import FILTER_FILE
from protocols.join.settings import JoinSettings
from protocols.join.steps import PREPARE
from protocols.roles import CLOUD
from protocols.tables.encode.encoding import Encoding
from protocols.tables.table import Table, read_table
from runtime.party import Party
from runtime.publication import Publication
from runtime.session import open_session
from runtime.store.rowfile import write_rows
from runtime.store.spool import Spool
from runtime.store.store import Item, Shelf, new_token
from runtime.tasks import ahead, together

MASKED_FILE = "masked.rows"


class Prepared(versions.Version):
    version: steps.Version
    key: bytes
    encoding: Encoding


async def publish(publication: Publication) -> None:
    """Prepare today's data, unless both sides hold it already."""
    party, data = publication.party, await publication.once(versions.data_file)
    run, shelf, settings = party.workers.run, party.store.versions("join"), party.config.section(JoinSettings)
    recipe = [data.fingerprint, settings.shuffle, settings.mask]

    async def prepare() -> Item:
        with await run(read_table, data.path, data.settings, party.store.scratch) as table:
            data.require_unchanged()
            party.log.info("table read", lines=table.summary.lines())
            return await _prepare(party, shelf, settings, data, table, recipe)

    for item in await run(shelf.all):
        if item.document["recipe"] == recipe and not await _cloud_holds(party, shelf, item):
            party.log.warning("the cloud lacks its side of a version", version=item.name)
            await run(shelf.remove, item.name)
    item = await versions.reuse_or_prepare(publication, "join", "", recipe, prepare)
    rows, reused = item.facts(Prepared).version.rows, ", prepared before" * publication.notes["reused"]
    publication.notes.update(
        version=item.name, rows=rows, x25519=x25519.backend(), result=f"{rows:,} rows{reused}"
    )


async def _cloud_holds(party: Party, shelf: Shelf, version: Item) -> bool:
    async with open_session(party, PREPARE) as session:
        await session.send(CLOUD, steps.Reuse(version=version.name, kept=shelf.names()))
        return (await session.receive(CLOUD, steps.Held)).held


async def _prepare(
    party: Party, shelf: Shelf, settings: JoinSettings, data: DataFile, table: Table, recipe: list[str]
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
        tagging = ahead(oprf.map_ids(party, curve.tag_ids, table.ids, key, order))
        async with open_session(party, PREPARE) as session, tagging as tags:
            cloud = session.with_(CLOUD)
            await cloud.send(steps.NewVersion(version=version, shuffle=settings.shuffle, kept=shelf.names()))
            await run(spool.fill, table.blocks(), order)
            await shuffle.as_holder(cloud, settings.shuffle, spool)
            await together(send_tags(), run(spool.save, draft.path / MASKED_FILE))
            await cloud.receive(steps.Stored)
        facts = Prepared(
            recipe=recipe, id_terms=data.settings.terms(), version=version, key=key, encoding=table.encoding
        )
        return await run(draft.commit, version.id, facts)
