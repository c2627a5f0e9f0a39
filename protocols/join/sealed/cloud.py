"""The cloud's side of the sealed flow: it files sealed rows by tag, and picks the slots that match."""

import contextlib
from collections import OrderedDict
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
_LAYERS_IN_MEMORY = 8
Numbers = NDArray[np.int64]


def _shelf(session: Session) -> Shelf:
    return common.cloud_shelf(session.party.store, "sealed", session.peers[PROVIDER])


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


class _Loaded(OrderedDict[Path, _Layer]):
    """The filters and directories of the layers last used."""


async def _load(session: Session, item: Item) -> _Layer:
    loaded = session.party.memory(_Loaded)
    loaded[item.path] = layer = loaded.pop(item.path, None) or await session.party.workers.run(_Layer, item)
    for path in [path for path in loaded if not path.is_dir()] + list(loaded)[:-_LAYERS_IN_MEMORY]:
        loaded.pop(path, None)
    return layer


async def prepare(session: Session) -> None:
    party, provider = session.party, session.with_(PROVIDER)
    keep, offers = await provider.receive(Keep), (await provider.receive(Offers)).offers
    await party.workers.run(common.keep_only, party.store, session.peers[PROVIDER], keep.versions)
    for offer in offers:
        party.config.limits.require_within("table_rows", offer.rows)
    keeper = Keeper(_shelf(session), _SEALED_FILE, lambda offer: TAG_WORDS + offer.words, _index)
    for item in await keeper.receive(provider, offers):
        await _load(session, item)  # Spare the first client the wait.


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


def _pick(
    own: _Listed, theirs: _Listed, matches: _Matches, keep_all: bool, fillers: int
) -> tuple[Numbers, Numbers, _Matches]:
    """For each row of the result, in a fresh order: a slot of each group, and its stored row.

    No slot is picked twice, so the provider sees distinct, uniform positions whatever matched.
    """
    ids = np.arange(own.slots.ids) if keep_all else np.flatnonzero(matches.layers != ABSENT)
    entries = np.r_[ids, own.slots.first_zero + np.arange(0 if keep_all else fillers)]
    entries = entries[random_permutation(len(entries))]
    blank = np.full(own.slots.zeros, ABSENT)
    stored = _Matches(np.r_[matches.layers, blank][entries], np.r_[matches.ranks, blank][entries])
    pads, lacking = entries * theirs.slots.each + stored.layers, stored.layers == ABSENT
    pads[lacking] = theirs.slots.first_zero + np.arange(lacking.sum())
    return own.places[entries], theirs.places[pads], stored


def _remainders(
    listed: _Listed, picked: Numbers, seed: bytes, layers: list[_Layer], stored: _Matches
) -> Iterator[Words]:
    """A pad and its stored row add up to the value. The provider gets that, less the client's share."""
    shape = listed.slots.shape
    with contextlib.ExitStack() as exits:
        files = [exits.enter_context(RowFile(layer.path)) for layer in layers]
        shares = listed.slots.fresh_shares(seed, len(picked))
        for (start, stop), share in zip(block_ranges(len(picked), shape.words), shares, strict=True):
            rows = shape.subtract(listed.rows.take(picked[start:stop]), share)
            for number, file in enumerate(files):
                hit = stored.layers[start:stop] == number
                rows[hit] = shape.add(rows[hit], file.take(stored.ranks[start:stop][hit])[:, TAG_WORDS:])
            yield rows


async def join(session: Session) -> None:
    party, provider, client = session.party, session.with_(PROVIDER), session.with_(CLIENT)
    run, query = party.workers.run, await provider.receive(steps.Query)
    batch, terms = query.batch, query.terms
    session.record.note(version=terms.layers[-1], ids=batch.rows)
    party.config.limits.require_within("batch_ids", batch.rows)
    party.config.limits.require_within("batch_cells", batch.rows * max(batch.width.columns, batch.width.bins))
    items = [item for version in terms.layers if (item := _shelf(session).get(version))]
    if len(items) < len(terms.layers):
        raise StaleError(
            f"it lacks version {terms.layers[-1]}; the provider will send it again, so run again"
        )
    if any(
        offer and offer.words != terms.width.shape.words
        for offer in (item.facts(copies.Kept).offer for item in items)
    ):
        raise ProtocolError("provider describes another table than it stored")
    with holding(items), contextlib.ExitStack() as exits:
        await session.reserve(*needs.at_cloud(slots_of(batch, terms)))
        layers = [await _load(session, item) for item in items]
        await provider.send(steps.Ready())

        if await client.receive(steps.Terms) != terms:
            raise ProtocolError("client and provider name different terms")
        own_slots, their_slots = slots_of(batch, terms)
        own = await _receive_slots(client, own_slots, exits)
        tags = await client.receive_array(steps.Tags, (batch.rows, len(layers), TAG_WORDS), np.uint64)
        matches, theirs = await together(
            run(_match, layers, tags), _receive_slots(client, their_slots, exits)
        )

        hiding, count = CountNoise.at(terms.level), int((matches.layers != ABSENT).sum())
        fillers = noise.fillers(hiding)
        if not hiding.reaches(count + fillers, query.min_matches):
            raise common.too_few(query.min_matches)
        session.record.note(matches=count)
        own_picked, their_picked, stored = await run(
            _pick, own, theirs, matches, batch.keep == "all", fillers
        )
        outcome, seed = steps.Outcome(rows=len(own_picked), noised_matches=count + fillers), fresh_seed()
        await client.send(outcome)
        await client.send(steps.ShareSeed(seed=seed))
        await provider.send(outcome)
        for listed, picked, own_layers in ((own, own_picked, []), (theirs, their_picked, layers)):
            await provider.send_array(steps.Picked, picked.astype(np.uint32))
            await provider.send_blocks(
                steps.Remainder, party.workers.iterate(_remainders(listed, picked, seed, own_layers, stored))
            )


ANSWERS = [Answer(steps.PREPARE, prepare), Answer(steps.SESSION, join)]
