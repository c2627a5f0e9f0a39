"""The client's side of a lookup."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.blocks import sources
from protocols.blocks.sealed import downloads, queries, sealed_rows
from protocols.blocks.sealed.downloads import Offer
from protocols.blocks.sealed.open_link import Ask, OpenLink
from protocols.blocks.sealed.queries import Keyed, Question
from protocols.blocks.sealed.tag_index import TagIndex
from protocols.crypto import x25519
from protocols.crypto.masks import AesMasks
from protocols.crypto.sealing import TAG_WORDS
from protocols.lookup import columns as codec
from protocols.lookup import covers, records, steps
from protocols.lookup.positions import with_dummies
from protocols.lookup.settings import ClientLookupSettings
from protocols.lookup.steps import ANNOUNCE, SESSION, Column
from protocols.roles import CLOUD, PROVIDER
from protocols.tables.ids.distinct import EMPTY, distinct
from protocols.tables.records import read_query
from protocols.tables.settings import Source
from protocols.tables.write import write_table
from runtime.errors import ProtocolError
from runtime.part import Part
from runtime.party import Party
from runtime.protocol.messages import Positions
from runtime.session import Channel, Session, open_session
from runtime.store.spool import Spool, Words, block_ranges
from runtime.store.store import Shelf
from runtime.tasks import together


@dataclass(frozen=True)
class Fetched:
    """The cloud's answer, still sealed."""

    offer: Offer
    columns: list[Column]
    keyed: Keyed
    hits: NDArray[np.int64]
    """Which of the ids the provider holds."""
    slots: NDArray[np.int64]
    """The slot of each hit."""
    asked: Positions
    records: Spool
    """One for each slot asked for."""
    seed: bytes | None
    """That of a cover's masks."""

    def read(self, chunk: slice) -> Words:
        # A hit that the cover lacks gets some other record, and so fails at its seal.
        places = np.searchsorted(self.asked, self.slots[chunk].astype(np.uint32)) % len(self.asked)
        sealed = self.records.take(places)
        return (
            sealed ^ AesMasks(self.offer.words).expand(self.seed, self.asked[places]) if self.seed else sealed
        )


def _tag_lists(party: Party) -> Shelf:
    return party.store.shelf("tags", party.config.only_peer(PROVIDER))


class Link(OpenLink[Fetched]):
    def __init__(self, party: Party) -> None:
        super().__init__(party, self._session_with_both)
        self.columns: list[Column] = []

    @contextlib.asynccontextmanager
    async def _session_with_both(self) -> AsyncIterator[Ask[Fetched]]:
        party, cover = self.party, self.party.config.section(ClientLookupSettings).cover
        async with open_session(party, SESSION) as session:
            provider, bits = session.with_(PROVIDER), None
            self.columns = (await provider.receive(steps.Columns)).columns
            offer, index = await downloads.fetch(provider, _tag_lists(party), "tags", TAG_WORDS)
            session.record.note(version=offer.version)
            if cover != "all":
                name = session.peers[PROVIDER]
                bits = await party.workers.run(
                    covers.pinned_bits, party.store.ledger, name, offer.rows, cover
                )
                session.record.note(cover=offer.rows >> bits)
            await provider.send(steps.CoverChoice(bits=bits))
            yield partial(_fetch, session, offer, self.columns, index, bits)
            await provider.send(queries.Done())


async def _fetch(
    session: Session,
    offer: Offer,
    columns: list[Column],
    index: TagIndex,
    bits: int | None,
    question: Question,
) -> Fetched | None:
    party, provider, cloud = session.party, session.with_(PROVIDER), session.with_(CLOUD)
    keyed = await queries.ask(provider, question)
    if keyed is None:
        return None
    if bits is None:
        size, seed, cover = offer.rows, None, None
    else:
        seed, cover = await _name_cover(provider, keyed.ids, bits, offer)
        size = len(cover)

    def choose() -> tuple[NDArray[np.int64], NDArray[np.int64], Positions]:
        found = index.find(keyed.tags)
        hits, first = np.unique(found.queries, return_index=True)
        slots = found.ranks[first] if cover is None else _slots_of(found.ranks[first], cover)
        real = slots != EMPTY
        return hits, slots, with_dummies(slots[real], np.delete(keyed.tags, hits[real], axis=0), size)

    hits, slots, asked = await party.workers.run(choose)
    await cloud.send_array(steps.Asked, asked)
    spool, done = Spool(len(asked), offer.words, party.store.scratch), 0
    async for block in cloud.receive_blocks(steps.Records, (len(asked), offer.words)):
        await party.workers.run(spool.write, done, block)
        done += len(block)
    return Fetched(offer, columns, keyed, hits, slots, asked, spool, seed)


async def _name_cover(provider: Channel, ids: pl.Series, bits: int, offer: Offer) -> tuple[bytes, Positions]:
    def buckets() -> Positions:
        chunks = (ids[start:stop].to_list() for start, stop in block_ranges(len(ids), 8))
        return np.unique(covers.prefixes(np.concatenate(list(map(covers.hashes_of, chunks))), bits))

    named = await provider.party.workers.run(buckets)
    await provider.send(steps.BucketCount(count=len(named)))
    await provider.send_array(steps.Buckets, named)
    cover = await provider.receive(steps.Cover)
    if cover.slots > offer.rows:
        raise ProtocolError("provider sent a cover that is larger than its table")
    return cover.seed, await provider.receive_array(steps.Slots, (cover.slots,), np.uint32)


def _slots_of(positions: NDArray[np.int64], cover: Positions) -> NDArray[np.int64]:
    order = np.argsort(cover)
    slots = order[np.searchsorted(cover[order], positions.astype(np.uint32)) % len(cover)]
    return np.where(cover[slots] == positions, slots, EMPTY)


async def open_rows(
    link: Link, fetched: Fetched | None, numbers: NDArray[np.int64]
) -> tuple[pl.DataFrame, NDArray[np.int64]]:
    """The rows, in the order of the ids, and which of the client's rows, with these `numbers`, are misses."""
    if fetched is None:
        return codec.unpack(b"", link.columns), np.arange(len(numbers))
    party, offer, frames = link.party, fetched.offer, []
    with fetched.records:
        hits = fetched.keyed.take(fetched.hits)
        async for payloads in sealed_rows.opened(party, hits, fetched.read, offer.words, offer.version):
            frames.append(await party.workers.run(records.rows_of, payloads, fetched.columns))
    rows = pl.concat(frames or [codec.unpack(b"", fetched.columns)])
    return rows, np.flatnonzero(~np.isin(numbers, fetched.hits))


def misses_path(rows: Path) -> Path:
    return rows.with_stem(f"{rows.stem}_missed")


async def lookup(party: Party, source: Source, path: Path) -> NDArray[np.int64]:
    """Write the rows for the ids of `source` to `path`, and the misses beside it. Returns their places."""
    run, config = party.workers.run, party.config
    if config.section(ClientLookupSettings).cover == "all" and not await run(_tag_lists(party).names):
        # Only now can the provider know that the cloud needs the table. That work is done once a version.
        with party.step("prepare", leads=False):
            async with open_session(party, ANNOUNCE) as session:
                await session.send(PROVIDER, steps.CoverAll())
                await session.receive(PROVIDER, steps.Stored)

    with party.step("lookup") as record:
        query = await run(read_query, source, sources.keyed_settings(config))
        party.log.info("table read", lines=query.summary.lines())
        ids, numbers = await run(distinct, query.ids)
        async with Link(party) as link:
            fetched = await link.ask(ids)
        rows, missed = await open_rows(link, fetched, numbers)
        await together(
            run(write_table, rows, path), run(write_table, query.typed_ids[missed], misses_path(path))
        )
        found = len(fetched.hits) if fetched else 0
        record.note(ids=len(ids), found=found, misses=len(missed), rows=rows.height, x25519=x25519.backend())
        record.note(result=f"{found:,} of {len(ids):,} ids found")
    return missed


async def _run(party: Party) -> None:
    config = party.config
    path = config.output / f"rows.{config.section(ClientLookupSettings).format}"
    await lookup(party, sources.own_table(party), path)


def _check(party: Party) -> list[str]:
    return read_query(sources.data_path(party.config), sources.keyed_settings(party.config)).summary.lines()


PART = Part(run=_run, check=_check)
