"""The provider's side of publishing: a sealed version for each set of columns that some client may see."""

import tempfile
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np

from protocols.blocks import versions
from protocols.blocks.locks import Locks
from protocols.blocks.sealed.downloads import Offer
from protocols.blocks.sealed.sealed_rows import Sorted, sealed
from protocols.blocks.sources import DataFile
from protocols.crypto import curve, x25519
from protocols.crypto.sealing import TAG_WORDS
from protocols.lookup import covers, records, steps
from protocols.lookup.settings import ProviderLookupSettings, View
from protocols.lookup.steps import PREPARE
from protocols.roles import CLOUD
from runtime.config.schema import Config
from runtime.errors import InputError
from runtime.party import Party
from runtime.protocol.messages import Positions
from runtime.publication import Publication
from runtime.session import Channel, open_session
from runtime.store.rowfile import RowFile, RowWriter
from runtime.store.spool import Words
from runtime.store.store import Item, new_token

FORMAT = 1
TAGS_FILE, RECORDS_FILE = "tags.rows", "records.rows"


def view_of(config: Config, client: str) -> View | None:
    view = config.section(ProviderLookupSettings).columns.get(client)
    return sorted(set(view)) if isinstance(view, list) else view


def views(config: Config) -> list[View]:
    """The distinct ones. Nothing is shown by default, so a misspelt name cannot show too much."""
    found: list[View] = []
    for client in (name for name, grants in config.policy.items() if "lookup" in grants):
        if (view := view_of(config, client)) is None:
            raise InputError(
                f'{config.path}: {client} is granted lookup, but "lookup.columns.{client}" is missing',
                "list the columns that it may see, or write all.",
            )
        found += [] if view in found else [view]
    return found


class Prepared(versions.Version):
    offer: Offer
    key: bytes
    columns: list[steps.Column]


def offer_of(version: Item) -> Offer:
    return version.facts(Prepared).offer


def _whole_key(client: str) -> str:
    return f"lookup/whole/{client}"


def note_cover(party: Party, client: str, whole: bool) -> bool:
    """Whether that is news. The cloud is given new versions only while a client's last cover was `all`."""
    if news := party.store.ledger.get(_whole_key(client)) is not whole:
        party.store.ledger.put(_whole_key(client), whole)
    return news


async def publish(publication: Publication) -> None:
    party, data, items = publication.party, await publication.once(versions.data_file), []
    for view in views(party.config):
        recipe, prepare = [FORMAT, data.fingerprint, view], partial(_prepare, party, data, view)
        items.append(await versions.reuse_or_prepare(publication, "lookup", str(view), recipe, prepare))
    await place(party, items)
    rows, reused = offer_of(items[0]).rows, ", prepared before" * publication.notes["reused"]
    publication.notes.update(x25519=x25519.backend(), version=items[0].name, rows=rows, views=len(items))
    publication.notes.update(result=f"{rows:,} records{reused}")


async def _prepare(party: Party, data: DataFile, view: View) -> Item:
    run, limit = party.workers.run, party.config.section(ProviderLookupSettings).max_table_mb
    with (
        tempfile.TemporaryFile(dir=party.store.scratch) as file,
        party.store.versions("lookup").draft() as draft,
    ):
        table = await run(records.read, data.path, data.settings, view, limit, file)
        data.require_unchanged()
        party.log.info("table read", lines=table.summary.lines())
        offer, key = Offer(version=new_token(), rows=len(table.ids), words=table.words), curve.fresh_scalar()
        hashes = np.empty(offer.rows, np.uint32)

        def read(chunk: slice) -> tuple[list[bytes], Words]:
            ids = table.ids[chunk].to_list()
            hashes[chunk] = covers.hashes_of(ids)
            return ids, table.payloads(chunk)

        async with sealed(party, read, offer.rows, offer.words, key, offer.version) as rows:
            await run(_store, draft.path, rows, hashes)
        facts = Prepared(
            recipe=[FORMAT, data.fingerprint, view],
            id_terms=data.settings.terms(),
            offer=offer,
            key=key,
            columns=table.columns,
        )
        return await run(draft.commit, offer.version, facts)


def _store(folder: Path, table: Sorted, hashes: Positions) -> None:
    with (
        RowWriter(folder / TAGS_FILE, np.uint64, TAG_WORDS) as tags,
        RowWriter(folder / RECORDS_FILE, np.uint64, table.rows.columns - TAG_WORDS) as own,
    ):
        for block in table.rows.blocks():
            tags.append(block[:, :TAG_WORDS])
            own.append(block[:, TAG_WORDS:])
    covers.write_buckets(folder, hashes[table.order])


async def place(party: Party, items: Iterable[Item]) -> None:
    """Have the cloud hold those of `items` that `cover: all` needs, and drop what nobody needs."""

    def needed() -> list[str]:
        clients = [name for name in party.config.policy if party.store.ledger.get(_whole_key(name))]
        whole = [view_of(party.config, client) for client in clients]
        return [
            item.name
            for item in party.store.versions("lookup").all()
            if item.facts(Prepared).recipe[2] in whole
        ]

    kept = await party.workers.run(needed)
    items = [version for version in items if version.name in kept]
    async with party.memory(Locks).named("lookup"), open_session(party, PREPARE) as session:
        await session.send(CLOUD, steps.Keep(versions=kept, offers=list(map(offer_of, items))))
        for version in items:
            with RowFile(version.path / RECORDS_FILE) as file:
                await upload(session.with_(CLOUD), file)


async def upload(cloud: Channel, file: RowFile) -> None:
    """The records alone: the cloud never sees a tag."""
    if not (await cloud.receive(steps.Held)).held:
        await cloud.send_blocks(steps.Records, cloud.party.workers.iterate(file.blocks()))
        await cloud.receive(steps.Stored)
