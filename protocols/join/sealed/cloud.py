"""The cloud's side of the sealed flow: it files sealed rows by tag, and picks the slots that match."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from protocols.blocks.sealed import copies, tag_index
from protocols.blocks.sealed.copies import Keep, Keeper, Offer, Offers
from protocols.blocks.sealed.tag_index import ABSENT, TagIndex
from protocols.crypto import bloom
from protocols.crypto.curve import Tags
from protocols.crypto.randomness import fresh_seed, random_permutation
from protocols.crypto.sealing import TAG_WORDS
from protocols.join import common
from protocols.join.sealed import needs, steps
from protocols.join.sealed.slots import Slots, slots_of
from protocols.privacy import noise
from protocols.privacy.counts import CountNoise
from protocols.privacy.level import strictest
from protocols.privacy.paying import Ready
from protocols.roles import CLIENT, PROVIDER
from runtime.errors import ProtocolError, StaleError
from runtime.part import Answer
from runtime.protocol.messages import Words
from runtime.session import Channel, Session
from runtime.store.rowfile import RowFile, RowWriter, read_blocks, read_rows, write_rows
from runtime.store.spool import Spool, block_ranges
from runtime.store.store import Item, Shelf, holding
from runtime.tasks import together

_SEALED_FILE, _FILTER_FILE = "sealed.rows", "filter.rows"
Numbers = NDArray[np.int64]


def _shelf(session: Session, seat: str = PROVIDER) -> Shelf:
    return common.cloud_shelf(session.party.store, "sealed", session.peers[seat])


def _index(folder: Path, offer: Offer) -> None:
    """The tags once more, alone: a search then reads one page, where it would read several rows."""
    filter_words = bloom.empty(offer.rows)
    with RowWriter(folder / tag_index.ROWS_FILE, np.uint64, TAG_WORDS) as writer:
        for block in copies.checked_tags(read_blocks(folder / _SEALED_FILE), folder, offer.rows):
            writer.append(tags := block[:, :TAG_WORDS].copy())
            bloom.add(filter_words, tags)
    write_rows(folder / _FILTER_FILE, filter_words)


class _Layer:
    def __init__(self, item: Item) -> None:
        self.path = item.path / _SEALED_FILE
        self._filter, self._index = read_rows(item.path / _FILTER_FILE), TagIndex(item.path)

    def ranks(self, tags: Tags) -> Numbers:
        ranks, passed = np.full(len(tags), ABSENT), bloom.may_hold(self._filter, tags)
        ranks[passed] = self._index.ranks(tags[passed])
        return ranks


async def prepare(session: Session) -> None:
    party, provider = session.party, session.with_(PROVIDER)
    keep, offers = await provider.receive(Keep), (await provider.receive(Offers)).offers
    await party.workers.run(common.keep_only, party.store, session.peers[PROVIDER], keep.versions)
    for offer in offers:
        party.config.limits.require_within("table_rows", offer.rows)
    keeper = Keeper(_shelf(session), _SEALED_FILE, lambda offer: TAG_WORDS + offer.words, _index)
    for item in await keeper.receive(provider, offers):
        await common.loaded(party, item, _Layer)  # Spare the first client the wait.


@dataclass(frozen=True)
class _Matches:
    layers: Numbers
    """For each id, the layer whose row counts, or `ABSENT`."""
    ranks: Numbers


def _match(layers: list[_Layer], tags: Tags) -> _Matches:
    """`tags` has the shape (ids, layers, 2). The delta wins, and a row of zeros there is a deletion."""
    ordered = np.sort(np.ascontiguousarray(tags).view("S16").ravel())
    if (ordered[1:] == ordered[:-1]).any():  # One id, brought many times, would pass any minimum.
        raise ProtocolError("client sent one tag twice")
    matches = _Matches(np.full(len(tags), ABSENT), np.full(len(tags), ABSENT))
    for number, layer in enumerate(layers):
        ranks = layer.ranks(tags[:, number])
        held = np.flatnonzero(ranks != ABSENT)
        matches.layers[held], matches.ranks[held] = number, ranks[held]
        if number:
            with RowFile(layer.path) as file:
                for start, stop in block_ranges(len(held), file.columns):
                    deleted = ~file.take(ranks[held[start:stop]])[:, TAG_WORDS:].any(axis=1)
                    matches.layers[held[start:stop][deleted]] = ABSENT
    return matches


@dataclass(frozen=True)
class _Listed:
    """One group's slots, as the client sent them."""

    slots: Slots
    places: Numbers
    """For each entry, its slot."""
    rows: Spool


async def _receive_slots(client: Channel, slots: Slots, exits: contextlib.ExitStack) -> _Listed:
    party = client.party
    entries = await client.receive_array(steps.SlotOrder, (slots.count,), np.uint32)
    places = await party.workers.run(np.argsort, entries)
    if (entries[places] != np.arange(slots.count)).any():
        raise ProtocolError("client's slots do not hold each entry once")
    spool = exits.enter_context(Spool(slots.count, slots.shape.words, party.store.scratch))
    await spool.receive(
        client.receive_blocks(steps.MaskedSlots, (slots.count, spool.columns)), party.workers.run
    )
    return _Listed(slots, places, spool)


@dataclass(frozen=True)
class _Picks:
    """One group's part of each row of the result: a slot, and any stored row to add to it."""

    listed: _Listed
    slots: Numbers
    layers: list[_Layer]
    stored: _Matches


def _pick(
    own: _Listed, theirs: list[tuple[_Listed, list[_Layer], _Matches]], keep_all: bool, fillers: int
) -> list[_Picks]:
    """For each row of the result, in a fresh order, a slot of each group.

    No slot is picked twice, so a provider sees distinct, uniform positions whatever matched.
    """
    entries = np.arange(own.slots.ids)
    if not keep_all:
        [(_, _, matches)] = theirs
        entries = np.r_[entries[matches.layers != ABSENT], own.slots.first_zero + np.arange(fillers)]
    entries, blank = entries[random_permutation(len(entries))], np.full(own.slots.zeros, ABSENT)
    picks = [_Picks(own, own.places[entries], [], _Matches(blank, blank))]
    for listed, layers, matches in theirs:
        stored = _Matches(np.r_[matches.layers, blank][entries], np.r_[matches.ranks, blank][entries])
        pads, lacking = entries * listed.slots.each + stored.layers, stored.layers == ABSENT
        pads[lacking] = listed.slots.first_zero + np.arange(lacking.sum())
        picks.append(_Picks(listed, listed.places[pads], layers, stored))
    return picks


def _remainders(picks: _Picks, seeds: dict[str, bytes]) -> Iterator[Words]:
    """A pad and its stored row add up to the value. The holder gets that, less all other sides' shares."""
    slots, stored, count = picks.listed.slots, picks.stored, len(picks.slots)
    shape = slots.shape
    with contextlib.ExitStack() as exits:
        files = [exits.enter_context(RowFile(layer.path)) for layer in picks.layers]
        others = [slots.fresh_shares(seed, count) for side, seed in seeds.items() if side != slots.holder]
        for start, stop in block_ranges(count, shape.words):
            rows = picks.listed.rows.take(picks.slots[start:stop])
            for shares in others:
                rows = shape.subtract(rows, next(shares))
            for number, file in enumerate(files):
                hit = stored.layers[start:stop] == number
                rows[hit] = shape.add(rows[hit], file.take(stored.ranks[start:stop][hit])[:, TAG_WORDS:])
            yield rows


def _stored_layers(session: Session, seat: str, query: steps.Query) -> list[Item]:
    items = [item for version in query.layers if (item := _shelf(session, seat).get(version))]
    if len(items) < len(query.layers):
        raise StaleError(f"it lacks versions of the {seat}'s table, which will be sent again, so run again")
    if any(
        offer and offer.words != query.width.shape.words
        for offer in (item.facts(copies.Kept).offer for item in items)
    ):
        raise ProtocolError(f"{seat} describes another table than it stored")
    return items


def _outcome(rows: int, counts: dict[str, int], too_few: dict[str, int], seats: list[str]) -> steps.Outcome:
    return steps.Outcome(
        rows=rows,
        noised_matches={seat: counts[seat] for seat in seats if seat not in too_few},
        too_few={seat: too_few[seat] for seat in seats if seat in too_few},
    )


async def _share_out(session: Session, picks: list[_Picks], outcomes: dict[str, steps.Outcome]) -> None:
    seeds = {side: fresh_seed() for side in outcomes}

    async def tell(side: str) -> None:
        channel = session.with_(side)
        await channel.send(outcomes[side])
        await channel.send(steps.ShareSeed(seed=seeds[side]))
        for own in picks:
            if own.listed.slots.holder == side:
                await channel.send_array(steps.Picked, own.slots.astype(np.uint32))
                await channel.send_blocks(
                    steps.Remainder, session.party.workers.iterate(_remainders(own, seeds))
                )

    await tell(CLIENT)
    await together(*map(tell, session.seats(PROVIDER)))


async def join(session: Session) -> None:
    party, client, providers = session.party, session.with_(CLIENT), session.seats(PROVIDER)
    run, queries = party.workers.run, {seat: await session.receive(seat, steps.Query) for seat in providers}
    batch, versions = queries[providers[0]].batch, {seat: query.layers for seat, query in queries.items()}
    if any(query.batch != batch for query in queries.values()):
        raise ProtocolError("the providers name different batches")
    session.record.note(version=common.for_each(session, {seat: own[-1] for seat, own in versions.items()}))
    session.record.note(ids=batch.rows)
    batch.require_within(party.config.limits)
    terms = steps.Terms(
        widths=[query.width for query in queries.values()],
        level=strictest(batch.level, *(query.level for query in queries.values())),
    )
    own_slots, *their_slots = groups = slots_of(session, batch, terms, versions)
    items = {seat: _stored_layers(session, seat, query) for seat, query in queries.items()}
    with holding(item for own in items.values() for item in own), contextlib.ExitStack() as exits:
        for seat in providers:
            await session.send(seat, terms)
        layers = {
            seat: [await common.loaded(party, item, _Layer) for item in items[seat]] for seat in providers
        }
        await session.reserve(*needs.at_cloud(groups))
        for seat in providers:
            await session.send(seat, Ready())
        await client.send(terms)
        await client.send(steps.Layers(each=list(versions.values())))

        own, theirs, matches = await _receive_slots(client, own_slots, exits), {}, {}
        for slots in their_slots:
            seat, shape = slots.group, (batch.rows, slots.each, TAG_WORDS)
            tags = await client.receive_array(steps.Tags, shape, np.uint64)
            matches[seat], theirs[seat] = await together(
                run(_match, layers[seat], tags), _receive_slots(client, slots, exits)
            )

        hiding = CountNoise.at(terms.level)
        counts = {seat: int((found.layers != ABSENT).sum()) for seat, found in matches.items()}
        noised = {seat: count + noise.fillers(hiding) for seat, count in counts.items()}
        minimums = {seat: hiding.minimum(query.min_matches) for seat, query in queries.items()}
        too_few = {seat: least for seat, least in minimums.items() if not hiding.reaches(noised[seat], least)}
        if too_few and len(providers) == 1:
            raise common.too_few(too_few[PROVIDER])
        for seat in too_few:  # The session goes on without its rows, so that no other provider can tell.
            matches[seat].layers[:] = ABSENT
        session.record.note(matches=common.for_each(session, counts))
        fillers = noised[providers[0]] - counts[providers[0]]
        found = [(theirs[seat], layers[seat], matches[seat]) for seat in providers]
        picks = await run(_pick, own, found, batch.keep == "all", fillers)
        told = {CLIENT: providers} | {seat: [seat] for seat in providers}
        rows = len(picks[0].slots)
        await _share_out(
            session, picks, {side: _outcome(rows, noised, too_few, seats) for side, seats in told.items()}
        )


ANSWERS = [Answer(steps.PREPARE, prepare), Answer(steps.SESSION, join)]
