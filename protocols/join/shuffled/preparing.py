"""The provider's side of preparing a version."""

import numpy as np

from protocols.blocks import oprf
from protocols.blocks.published.data import Data, take_up
from protocols.blocks.sealed.sealer import report
from protocols.blocks.shuffle import shuffle
from protocols.crypto import bloom, curve
from protocols.crypto.randomness import random_permutation
from protocols.join.settings import JoinSettings
from protocols.join.shuffled import steps
from protocols.join.shuffled.candidates import FILTER_FILE
from protocols.join.shuffled.steps import PREPARE
from protocols.roles import CLOUD
from protocols.tables.encode.encoding import Encoding
from protocols.tables.table import Table
from runtime.party import Party
from runtime.publication import Publication
from runtime.session import open_session
from runtime.store.migrations import Stored
from runtime.store.rowfile import write_rows
from runtime.store.spool import Spool
from runtime.store.store import Item, Shelf, new_token
from runtime.tasks import ahead, together

MASKED_FILE = "masked.rows"


SUBJECT = "shuffled"


class Prepared(Stored):
    recipe: list[str]
    """The data and settings that it was made from."""
    id_terms: dict[str, str | int]
    version: steps.Version
    key: bytes
    encoding: Encoding


async def publish(publication: Publication) -> None:
    """Prepare the published data whole, unless both sides hold it already."""
    party, data = publication.party, (await publication.once(take_up)).all_periods
    run, shelf, settings = party.workers.run, party.store.versions("join"), party.config.section(JoinSettings)
    recipe = [data.fingerprint or data.id, settings.shuffle, settings.mask]
    names = [item.name for item in await run(shelf.all) if item.document.get("recipe") == recipe]
    reused = await run(shelf.sound, names[-1]) if names else None
    if reused and not await _cloud_holds(party, shelf, reused):
        party.log.warning("the cloud lacks its side of a version", version=reused.name)
        await run(shelf.remove, reused.name)
        reused = None
    item = reused or await _prepare(party, shelf, settings, data, recipe)
    publication.add("join", SUBJECT, item)
    rows = item.facts(Prepared).version.rows
    report(publication, item.name, rows, 0 if reused else rows)


async def _cloud_holds(party: Party, shelf: Shelf, version: Item) -> bool:
    async with open_session(party, PREPARE) as session:
        await session.send(CLOUD, steps.Reuse(version=version.name, kept=shelf.names()))
        return (await session.receive(CLOUD, steps.Held)).held


async def _prepare(party: Party, shelf: Shelf, settings: JoinSettings, data: Data, recipe: list[str]) -> Item:
    run = party.workers.run
    with await run(lambda: Table(data.reader(True), data.settings, party.store.scratch)) as table:
        party.log.info("table read", lines=table.summary.lines())
        return await _shuffle(party, shelf, settings, data, table, recipe)


async def _shuffle(
    party: Party, shelf: Shelf, settings: JoinSettings, data: Data, table: Table, recipe: list[str]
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
