"""The client's side of a lookup."""

import contextlib
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.arrays import Words
from protocols.blocks import sources
from protocols.blocks.id_notices import comparing_forms
from protocols.blocks.sealed import downloads, queries, unsealing
from protocols.blocks.sealed.copies import Offer
from protocols.blocks.sealed.downloads import Download
from protocols.blocks.sealed.open_link import Ask, OpenLink
from protocols.blocks.sealed.queries import Keyed, Outdated, Question
from protocols.blocks.sealed.tag_index import ABSENT
from protocols.blocks.sealed.unsealing import Numbers
from protocols.crypto import x25519
from protocols.crypto.masks import AesMasks
from protocols.crypto.sealing import TAG_WORDS
from protocols.lookup import columns as codec
from protocols.lookup import covers, records, steps
from protocols.lookup.positions import is_light, with_dummies
from protocols.lookup.settings import ClientLookupSettings
from protocols.lookup.steps import ANNOUNCE, SESSION, Column
from protocols.roles import CLOUD, PROVIDER
from protocols.tables.ids.distinct import EMPTY
from protocols.tables.records import read_query
from protocols.tables.settings import Source
from protocols.tables.write import write_table
from runtime.errors import ProtocolError
from runtime.part import Part
from runtime.party import Party
from runtime.protocol.messages import Positions
from runtime.session import Channel, Session, open_session
from runtime.store.spool import Spool, block_ranges
from runtime.store.store import Shelf
from runtime.tasks import together


@dataclass(frozen=True)
class _Layer:
    """What the cloud gave of one layer, still sealed."""

    asked: Positions
    records: Spool
    """One for each slot asked for."""
    seed: bytes | None
    """That of a cover's masks."""

    def read(self, slots: Numbers) -> Words:
        # A hit that the cover lacks gets some other record, and so fails at its seal.
        places = np.searchsorted(self.asked, slots.astype(np.uint32)) % len(self.asked)
        sealed = self.records.take(places)
        return (
            sealed ^ AesMasks(sealed.shape[1]).expand(self.seed, self.asked[places]) if self.seed else sealed
        )


@dataclass(frozen=True)
class Fetched:
    offers: list[Offer]
    columns: list[Column]
    keyed: Keyed
    layers: list[_Layer]
    winners: Numbers
    """For each id, the layer that has its record or a deletion's marker, or `ABSENT`."""
    slots: Numbers

    def read(self, hits: Numbers) -> Words:
        layers, slots = self.winners[hits], self.slots[hits]
        records = np.empty((len(slots), self.offers[0].words), np.uint64)
        for number, layer in enumerate(self.layers):
            records[layers == number] = layer.read(slots[layers == number])
        return records


def _tag_lists(party: Party) -> Shelf:
    return party.store.shelf("tags", party.config.only_peer(PROVIDER))


class Rows(NamedTuple):
    rows: pl.DataFrame
    """In the order of the ids. A repeated id has its rows once."""
    found: NDArray[np.bool_]
    """For each id."""


class Link(OpenLink[Fetched, Rows]):
    def __init__(self, party: Party) -> None:
        super().__init__(party, party.config.only_peer(PROVIDER))
        self.columns: list[Column] = []

    @contextlib.asynccontextmanager
    async def _session(self) -> AsyncIterator[Ask[Fetched]]:
        party, cover = self.party, self.party.config.section(ClientLookupSettings).cover
        async with self._opening(SESSION) as session:
            provider, bits = session.with_(PROVIDER), None
            self.columns = (await provider.receive(steps.Columns)).columns
            async with downloads.fetched(
                provider, _tag_lists(party), "tags", lambda _offer: TAG_WORDS
            ) as layers:
                session.record.note(version=layers[-1].offer.version)
                if cover != "all":
                    name, rows = session.peers[PROVIDER], layers[0].offer.rows
                    bits = await party.workers.run(covers.pinned_bits, party.store.ledger, name, rows, cover)
                    session.record.note(cover=rows >> bits)
                await provider.send(steps.CoverChoice(bits=bits))
                yield partial(_fetch, session, layers, self.columns, bits)
                await provider.send(queries.Done())

    async def _results(self, answer: Fetched | None, calls: list[Numbers]) -> list[Rows]:
        if answer is None:
            return [Rows(codec.unpack(b"", self.columns), np.zeros(len(own), bool)) for own in calls]
        with contextlib.ExitStack() as spools:
            for layer in answer.layers:
                spools.enter_context(layer.records)
            return [await _open_rows(self.party, answer, numbers) for numbers in calls]


async def _fetch(
    session: Session, layers: list[Download], columns: list[Column], bits: int | None, question: Question
) -> Fetched | Outdated:
    party, provider, cloud = session.party, session.with_(PROVIDER), session.with_(CLOUD)
    keyed, offers = await queries.ask(provider, question, len(layers)), [layer.offer for layer in layers]
    if isinstance(keyed, Outdated):
        return keyed
    own_covers = (
        [None] * len(layers) if bits is None else await _name_covers(provider, keyed.ids, bits, offers)
    )
    winners, slots = np.full((2, len(keyed.ids)), ABSENT)

    def choose(number: int) -> Positions:
        """A position for each id. One that the delta supersedes is asked for too, as often as a dummy is."""
        cover, tags = own_covers[number], keyed.tags[:, number]
        ranks = layers[number].index.ranks(tags)
        hits = np.flatnonzero(ranks != ABSENT)
        winners[hits], slots[hits] = number, _slots_of(ranks[hits], cover.slots) if cover else ranks[hits]
        hits = hits[slots[hits] != ABSENT]
        size = len(cover.slots) if cover else offers[number].rows
        return with_dummies(slots[hits], np.delete(tags, hits, axis=0), size)

    light = bits is None and is_light(len(keyed.ids), offers[0].words)
    run: Callable[..., Awaitable[Any]] = partial(party.workers.run_unless, light)
    positions = await run(lambda: list(map(choose, range(len(layers)))))  # The delta wins.
    for asked in positions:
        await cloud.send_array(steps.Asked, asked)
    fetched = []
    for asked, cover in zip(positions, own_covers, strict=True):
        spool = Spool(len(asked), offers[0].words, party.store.scratch)
        await spool.receive(cloud.receive_blocks(steps.Records, (spool.rows, spool.columns)), run)
        fetched.append(_Layer(asked, spool, cover.seed if cover else None))
    return Fetched(offers, columns, keyed, fetched, winners, slots)


class _Cover(NamedTuple):
    seed: bytes
    slots: Positions


async def _name_covers(
    provider: Channel, ids: queries.Distinct, bits: int, offers: list[Offer]
) -> Sequence[_Cover | None]:
    def buckets() -> Positions:
        chunks = (list(ids[start:stop]) for start, stop in block_ranges(len(ids), 8))
        return np.unique(covers.prefixes(np.concatenate(list(map(covers.hashes_of, chunks))), bits))

    named, received = await provider.party.workers.run(buckets), []
    await provider.send(steps.BucketCount(count=len(named)))
    await provider.send_array(steps.Buckets, named)
    for offer in offers:
        cover = await provider.receive(steps.Cover)
        if cover.slots > offer.rows:
            raise ProtocolError("provider sent a cover that is larger than its table")
        received.append(
            _Cover(cover.seed, await provider.receive_array(steps.Slots, (cover.slots,), np.uint32))
        )
    return received


def _slots_of(positions: Numbers, cover: Positions) -> Numbers:
    order = np.argsort(cover)
    slots = order[np.searchsorted(cover[order], positions.astype(np.uint32)) % len(cover)]
    return np.where(cover[slots] == positions, slots, ABSENT)


async def _open_rows(party: Party, fetched: Fetched, numbers: Numbers) -> Rows:
    """Of the ids with these numbers in the query."""
    _, firsts = np.unique(numbers, return_index=True)
    asked = numbers[np.sort(firsts)]
    hits = asked[(asked != EMPTY) & (fetched.winners[asked] != ABSENT)]
    frames, live, light = [], [np.empty(0, np.bool_)], is_light(len(hits), fetched.offers[0].words)
    async for payloads in unsealing.opened(
        party, fetched.keyed, hits, fetched.winners[hits], fetched.read, fetched.offers
    ):
        frames.append(await party.workers.run_unless(light, records.rows_of, payloads, fetched.columns))
        live.append(payloads[:, 0] != 0)
    rows = pl.concat(frames or [codec.unpack(b"", fetched.columns)])
    return Rows(rows, np.isin(numbers, hits[np.concatenate(live)]))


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
        query = await run(read_query, source, sources.settings_for_lone_provider(config))
        party.log.info("table read", lines=query.summary.lines())
        with comparing_forms(party, record, {config.only_peer(PROVIDER): query.ids}):
            async with Link(party) as link:
                rows, held = await link.ask(query.ids, math.inf)
        missed = np.flatnonzero(~held)
        await together(
            run(write_table, rows, path),
            run(write_table, query.typed_ids.filter((~held).tolist()), misses_path(path)),
        )
        ids, found = await run(
            lambda: (query.ids.drop_nulls().n_unique(), query.ids.filter(held.tolist()).n_unique())
        )
        record.note(ids=ids, found=found, misses=len(missed), rows=rows.height, x25519=x25519.backend())
        record.note(result=f"{found:,} of {ids:,} ids found")
    return missed


async def _run(party: Party) -> None:
    config = party.config
    path = config.output / f"rows.{config.section(ClientLookupSettings).format}"
    await lookup(party, sources.own_table(party), path)


def _check(party: Party) -> list[str]:
    return read_query(
        sources.data_path(party.config), sources.settings_for_lone_provider(party.config)
    ).summary.lines()


PART = Part(run=_run, check=_check)
