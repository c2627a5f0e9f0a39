"""The provider's side of a lookup."""

import contextlib
import tempfile

import numpy as np

from protocols.blocks import sources, versions
from protocols.blocks.sealed import downloads, queries
from protocols.crypto.masks import AesMasks
from protocols.crypto.randomness import fresh_seed
from protocols.lookup import covers, preparing, records, steps
from protocols.lookup.covers import BucketIndex
from protocols.lookup.positions import receive_ascending
from protocols.lookup.preparing import RECORDS_FILE, TAGS_FILE, Prepared, view_of
from protocols.lookup.settings import ProviderLookupSettings
from protocols.lookup.steps import ANNOUNCE, SESSION
from protocols.roles import CLIENT, CLOUD
from runtime import policy
from runtime.errors import BlindjoinError, ProtocolError, RefusedError
from runtime.part import Answer, Part
from runtime.party import Party
from runtime.session import Session
from runtime.store.rowfile import RowFile
from runtime.store.spool import block_ranges
from runtime.store.store import Item


def _subject(party: Party, client: str) -> str:
    """The columns that the config allows this client at this moment."""
    if (view := view_of(party.config, client)) is None:
        raise RefusedError("its lookup.columns does not name this client")
    return str(view)


async def _version_for(party: Party, client: str) -> tuple[Item, Prepared]:
    if (subject := _subject(party, client)) not in party.versions.current["lookup"]:
        raise BlindjoinError("it has not yet published a version with the columns of this client")
    return await versions.served(party, "lookup", subject, Prepared)


async def announce(session: Session) -> None:
    party, name = session.party, session.peers[CLIENT]
    policy.grant_for(party.config, name, "lookup")  # It serves no ids, so it counts against no quota.
    await session.receive(CLIENT, steps.CoverAll)
    version, _ = await _version_for(party, name)
    if await party.workers.run(preparing.note_cover, party, name, True):
        await preparing.place(party, [version])
    await session.send(CLIENT, steps.Stored())


async def lookup(session: Session) -> None:
    party, client, cloud = session.party, session.with_(CLIENT), session.with_(CLOUD)
    run, name = party.workers.run, session.peers[CLIENT]
    version, facts = await _version_for(party, name)
    offer, subject = facts.offer, _subject(party, name)
    session.record.note(version=offer.version)

    async def is_published() -> bool:
        return party.versions.is_current(version) and _subject(party, name) == subject

    with contextlib.ExitStack() as files:
        files.enter_context(version.held())
        tags, sealed, members = (
            files.enter_context(RowFile(version.path / file))
            for file in (TAGS_FILE, RECORDS_FILE, covers.MEMBERS_FILE)
        )
        await client.send(steps.Columns(columns=facts.columns))
        await downloads.serve(client, offer, tags)
        bits, buckets = (await client.receive(steps.CoverChoice)).bits, None
        await run(preparing.note_cover, party, name, bits is None)
        if bits is None:
            await cloud.send(steps.Table(offer=offer, whole=True))
            await preparing.upload(cloud, sealed)
        elif bits <= covers.bits_for(offer.rows):
            await cloud.send(steps.Table(offer=offer, whole=False))
            buckets = await run(BucketIndex, version.path, members, bits)
        else:
            raise ProtocolError(f"client names buckets of fewer than {covers.SMALLEST} records")

        async for ids in queries.answer(client, facts.key, is_published):
            if buckets:
                await _send_cover(session, ids, buckets, sealed)
            else:
                await cloud.send(steps.Allowance(ids=ids, slots=offer.rows))
    await cloud.send(queries.Done())


async def _send_cover(session: Session, ids: int, index: BucketIndex, sealed: RowFile) -> None:
    """Fresh masks and a fresh order keep the cloud from knowing a record again, or padding from a record."""
    client, cloud, workers = session.with_(CLIENT), session.with_(CLOUD), session.party.workers
    count = (await client.receive(steps.BucketCount)).count
    if count > ids:
        raise ProtocolError("client names more buckets than it has ids")
    slots = await workers.run(
        index.slots, await receive_ascending(client, steps.Buckets, count, index.buckets)
    )
    seed, masks = fresh_seed(), AesMasks(sealed.columns)
    await client.send(steps.Cover(slots=len(slots), seed=seed))
    await client.send_array(steps.Slots, slots)
    await cloud.send(steps.Allowance(ids=ids, slots=len(slots)))
    blocks = (
        sealed.take(slots[start:stop] % sealed.rows) ^ masks.expand(seed, np.arange(start, stop))
        for start, stop in block_ranges(len(slots), sealed.columns)
    )
    await cloud.send_blocks(steps.Records, workers.iterate(blocks))


def _check(party: Party) -> list[str]:
    config, lines = party.config, []
    limit = config.section(ProviderLookupSettings).max_table_mb
    for view in preparing.views(config):
        with tempfile.TemporaryFile(dir=party.store.scratch) as file:
            table = records.read(sources.data_path(config), sources.keyed_settings(config), view, limit, file)
        lines += [*table.summary.lines(), f"{len(table.ids):,} records of {8 * table.words:,} bytes"]
    return lines


def _status(party: Party) -> list[str]:
    columns = party.config.section(ProviderLookupSettings).columns
    return [
        f"lookup shows {client}: {'all columns' if view == 'all' else ', '.join(['the id', *view])}"
        for client, view in columns.items()
        if "lookup" in party.config.policy.get(client, {})
    ]


PART = Part(
    answers=[Answer(ANNOUNCE, announce), Answer(SESSION, lookup, needs_grant=True)],
    publish=preparing.publish,
    check=_check,
    status=_status,
)
