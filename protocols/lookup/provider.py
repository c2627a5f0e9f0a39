"""The provider's side of a lookup."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from protocols.blocks import sources
from protocols.blocks.published.data import id_form
from protocols.blocks.sealed import copies, layers, queries, tag_index
from protocols.blocks.sealed.layers import SUPERSEDED_FILE, Table
from protocols.crypto.masks import AesMasks
from protocols.crypto.randomness import fresh_seed
from protocols.crypto.sealing import TAG_WORDS
from protocols.lookup import covers, preparing, records, steps
from protocols.lookup.covers import BucketIndex
from protocols.lookup.positions import live_records, receive_ascending
from protocols.lookup.preparing import view_of
from protocols.lookup.settings import ProviderLookupSettings, subject_of
from protocols.lookup.steps import ANNOUNCE, SESSION
from protocols.roles import CLIENT, CLOUD
from protocols.tables.ids.periods import newest_rows
from runtime import policy
from runtime.errors import ProtocolError, RefusedError
from runtime.part import Answer, Part
from runtime.party import Party
from runtime.protocol.messages import Positions, Words
from runtime.session import Session
from runtime.store.rowfile import RowFile, read_rows
from runtime.store.spool import block_ranges


def _subject(party: Party, client: str) -> str:
    """The columns that the config allows this client at this moment."""
    if (view := view_of(party.config, client)) is None:
        raise RefusedError("its lookup.columns does not name this client")
    return subject_of(view)


async def announce(session: Session) -> None:
    party, name = session.party, session.peers[CLIENT]
    policy.grant_for(party.config, name, "lookup")  # It serves no ids, so it counts against no quota.
    await session.receive(CLIENT, steps.CoverAll)
    async with layers.served(party, "lookup", _subject(party, name)) as table:
        if await party.workers.run(preparing.note_cover, party, name, True):
            await preparing.place(party, [table])
    await session.send(CLIENT, steps.Stored())


@dataclass(frozen=True)
class _Covered:
    """A layer from which covers are drawn. Calls block."""

    buckets: BucketIndex
    rows: RowFile
    superseded: Words

    def masked(self, slots: Positions, seed: bytes) -> Iterator[Words]:
        masks = AesMasks(self.rows.columns - TAG_WORDS)
        for start, stop in block_ranges(len(slots), masks.columns):
            records = live_records(self.rows, self.superseded, slots[start:stop] % self.rows.rows)
            yield records[:, TAG_WORDS:] ^ masks.expand(seed, np.arange(start, stop))


def _covered(table: Table, bits: int, files: contextlib.ExitStack) -> list[_Covered]:
    if bits > covers.bits_for(base_rows := table.offers[0].rows):
        raise ProtocolError(f"client names buckets of fewer than {covers.SMALLEST} records")
    none = np.empty((0, 1), np.uint64)
    superseded = [*(read_rows(delta.path / SUPERSEDED_FILE) for delta in table.items[1:]), none]
    return [
        _Covered(
            BucketIndex(
                item.path, files.enter_context(RowFile(item.path / covers.MEMBERS_FILE)), bits, base_rows
            ),
            files.enter_context(RowFile(item.path / tag_index.ROWS_FILE)),
            own,
        )
        for item, own in zip(table.items, superseded, strict=True)
    ]


async def lookup(session: Session) -> None:
    party, client, cloud = session.party, session.with_(CLIENT), session.with_(CLOUD)
    run, name = party.workers.run, session.peers[CLIENT]
    subject = _subject(party, name)
    async with layers.served(party, "lookup", subject) as table:
        session.record.note(version=table.version)
        await session.charge()
        await client.send(steps.Columns(columns=table.frozen["columns"]))
        await copies.send(client, [layer.copy(slice(TAG_WORDS)) for layer in table.layers])
        bits = (await client.receive(steps.CoverChoice)).bits
        await run(preparing.note_cover, party, name, bits is None)
        await cloud.send(steps.Table(layers=table.offers, whole=bits is None))
        with contextlib.ExitStack() as files:
            if bits is None:
                await copies.send(cloud, await run(preparing.for_cloud, table))
            else:
                covered = await run(_covered, table, bits, files)
            async for ids in queries.answer(
                client, "lookup", table, lambda: _subject(party, name) == subject
            ):
                if bits is None:
                    await cloud.send(steps.Allowance(ids=ids, slots=[offer.rows for offer in table.offers]))
                else:
                    await _send_covers(session, ids, bits, covered)
    await cloud.send(queries.Done())


async def _send_covers(session: Session, ids: int, bits: int, covered: list[_Covered]) -> None:
    """Fresh masks and a fresh order keep the cloud from knowing a record again, or padding from a record."""
    client, cloud, workers = session.with_(CLIENT), session.with_(CLOUD), session.party.workers
    count = (await client.receive(steps.BucketCount)).count
    if count > ids:
        raise ProtocolError("client names more buckets than it has ids")
    buckets = await receive_ascending(client, steps.Buckets, count, 1 << bits)
    drawn = [(await workers.run(layer.buckets.slots, buckets), fresh_seed()) for layer in covered]
    for slots, seed in drawn:
        await client.send(steps.Cover(slots=len(slots), seed=seed))
        await client.send_array(steps.Slots, slots)
    await cloud.send(steps.Allowance(ids=ids, slots=[len(slots) for slots, _ in drawn]))
    for layer, (slots, seed) in zip(covered, drawn, strict=True):
        await cloud.send_blocks(steps.Records, workers.iterate(layer.masked(slots, seed)))


def _check(party: Party) -> list[str]:
    config, lines = party.config, []
    limit, settings = config.section(ProviderLookupSettings).max_table_mb, sources.keyed_settings(config)
    for view in preparing.views(config):
        with tempfile.TemporaryFile(dir=party.store.scratch) as file:
            table = records.read(
                newest_rows(sources.data_path(config), settings), settings, view, limit, file
            )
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
    answers=[
        Answer(ANNOUNCE, announce),
        Answer(SESSION, lookup, needs_grant=True, urgent=True, greeting=id_form),
    ],
    publish=preparing.publish,
    tidy=preparing.place,
    check=_check,
    status=_status,
)
