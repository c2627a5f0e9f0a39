"""The client's side of a sealed join."""

import asyncio
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Words
from protocols.blocks import marks, oprf, shares
from protocols.blocks.oprf import BlindedIds
from protocols.blocks.segment_settings import ProfileSettings
from protocols.blocks.segments import segment
from protocols.blocks.shares import JoinFacts
from protocols.crypto import pads
from protocols.crypto.randomness import fresh_seed, random_permutation
from protocols.crypto.x25519 import POINT_BYTES, Points
from protocols.join import common
from protocols.join.keys import Blinded
from protocols.join.sealed import steps
from protocols.join.sealed.slots import Slots, facts_of, slots_of, store_fresh_shares
from protocols.join.settings import ClientJoinSettings
from protocols.privacy import budget
from protocols.privacy.counts import CountNoise
from protocols.privacy.level import accepted, own_level
from protocols.roles import CLIENT, CLOUD, PROVIDER
from protocols.tables.encode.expanding import encode
from protocols.tables.table import Table
from runtime.errors import ProtocolError, RefusedError
from runtime.session import Channel, Session
from runtime.store.rowfile import RowWriter, write_rows
from runtime.store.spool import Spool, block_ranges
from runtime.tasks import together

SESSION = steps.SESSION
_PAD_CPU_S = 5e-8  # Roughly, for one word.


async def join(
    session: Session,
    table: Table,
    order: NDArray[np.int64],
    blinded: Mapping[str, Blinded],
    folder: Path,
) -> JoinFacts:
    """`blinded` has each provider's keys in `order`, by its name. This side's shares go into `folder`."""
    party, cloud, providers = session.party, session.with_(CLOUD), session.seats(PROVIDER)
    own_marks = await party.workers.run(
        lambda: marks.marks_of(marks.lots_of(party.store, table.people.to_list()), table.days, table.weights)
    )
    segments = None
    if (by := party.config.section(ProfileSettings).by) is not None:
        segments, own_marks[:, marks.SEGMENT] = await party.workers.run(
            lambda: segment(by, *table.column(by, "profile.by"))
        )
    batch = steps.Batch(
        rows=table.rows,
        width=steps.Width(columns=len(table.encoding.words), bins=len(table.encoding.feature_columns)),
        marks=marks.carried(own_marks),
        keep="all" if len(providers) > 1 else party.config.section(ClientJoinSettings).keep,
        level=own_level(party.config),
    )
    seeds = {group: fresh_seed() for group in (CLIENT, *providers)}
    keys = {seat: blinded[session.peers[seat]] for seat in providers}
    for seat in providers:
        await session.send(seat, batch)
    for seat in providers:
        own = seeds[CLIENT] if seat == providers[0] else None
        await session.send(seat, steps.MaskSeeds(client=own, provider=seeds[seat]))

    async def list_slots() -> tuple[steps.Terms, dict[str, list[str]], list[Slots]]:
        terms, layers = await _agree(session)
        own, *theirs = groups = slots_of(session, batch, terms, layers)
        arrived = {seat: asyncio.Queue[tuple[Points, Words]]() for seat in providers}

        async def unblind(seat: str) -> None:
            channel, count = session.with_(seat), len(layers[seat])
            arrived[seat].put_nowait(
                await oprf.receive_answer(channel, batch.rows, count, keys[seat].unblinder)
            )

        async def send() -> None:
            await budget.charge(
                party, map(session.peers.__getitem__, providers), CountNoise.at(terms.level).cost
            )
            await _send_rows(cloud, own, seeds[CLIENT], table, own_marks, order, folder)
            for slots in theirs:
                points, tags = await arrived[slots.group].get()
                await cloud.send_array(steps.Tags, tags)
                await _send_pads(cloud, slots, seeds[slots.group], points.reshape(-1, POINT_BYTES))

        await together(send(), *map(unblind, providers))
        return terms, layers, groups

    asking = (session.with_(seat).send_blocks(BlindedIds, keys[seat].points) for seat in providers)
    (terms, layers, groups), *_ = await together(list_slots(), *asking)

    outcome, seed = await cloud.receive(steps.Outcome), (await cloud.receive(steps.ShareSeed)).seed
    facts = facts_of(session, batch, terms, layers, outcome, table.encoding)
    if outcome.too_few:
        await session.finish()  # In good order, or the other providers would know.
        seat, minimum = min(outcome.too_few.items())
        raise RefusedError(f"{session.peers[seat]} refused: {common.too_few(minimum).message}")
    await party.workers.run(store_fresh_shares, folder, groups, seed, facts.rows)
    units = None if table.weights is None else marks.Units.of(table.weights)
    return facts.model_copy(update={"weight_units": units, "segments": segments})


async def _agree(session: Session) -> tuple[steps.Terms, dict[str, list[str]]]:
    terms, layers = await session.receive(CLOUD, steps.Terms), await session.receive(CLOUD, steps.Layers)
    accepted(session.party.config, terms.level)
    if len(layers.each) != len(providers := session.seats(PROVIDER)):
        raise ProtocolError("the layers do not fit the number of providers")
    return terms, dict(zip(providers, layers.each, strict=True))


async def _send_order(cloud: Channel, slots: Slots) -> NDArray[np.int64]:
    """A provider will see which slots are picked. It must not learn what they hold."""
    entries = await cloud.party.workers.run(random_permutation, slots.count)
    await cloud.send_array(steps.SlotOrder, entries.astype(np.uint32))
    return entries


def _keep_own_rows(
    folder: Path, table: Table, own_marks: NDArray[np.int64], sources: NDArray[np.int64]
) -> None:
    """The client-only model is fitted on these, and its scores are lined up with the join."""
    write_rows(folder / shares.SLOTS, sources[:, None].astype(np.uint32))
    write_rows(folder / shares.OWN_MARKS, own_marks)
    with RowWriter(folder / shares.OWN_VALUES, np.float64, len(table.encoding.columns)) as writer:
        for values in table.values():
            writer.append(values.T)


async def _send_rows(
    cloud: Channel,
    slots: Slots,
    seed: bytes,
    table: Table,
    own_marks: NDArray[np.int64],
    order: NDArray[np.int64],
    folder: Path,
) -> None:
    party, shape = cloud.party, slots.shape
    sources = np.r_[order, slots.first_zero : slots.count][await _send_order(cloud, slots)]

    def entries() -> Iterator[Words]:
        _keep_own_rows(folder, table, own_marks, sources)
        left = own_marks[:, marks.carried(own_marks)].astype(np.uint64)
        for cells, bins in (encode(values, table.encoding) for values in table.values()):
            yield shape.pack(np.column_stack([cells, left[: len(cells)]]), bins)
            left = left[len(cells) :]
        yield np.zeros((slots.zeros, shape.words), np.uint64)

    with Spool(slots.count, shape.words, party.store.scratch) as spool:
        await party.workers.run(spool.fill, entries(), sources)
        masked = (
            shape.subtract(spool.read(start, stop), slots.masks(seed, np.arange(start, stop)))
            for start, stop in block_ranges(slots.count, shape.words)
        )
        await cloud.send_blocks(steps.MaskedSlots, party.workers.iterate(masked))


async def _send_pads(cloud: Channel, slots: Slots, seed: bytes, points: Points) -> None:
    workers, entries = cloud.party.workers, await _send_order(cloud, slots)

    def calls() -> Iterator[tuple[object, ...]]:
        for start, stop in block_ranges(slots.count, slots.shape.words, 1 << 19):
            filled = entries[start:stop] < slots.first_zero
            yield points[entries[start:stop][filled]], filled, slots.shape, seed, start

    cost_s = slots.first_zero * slots.shape.words * _PAD_CPU_S
    await cloud.send_blocks(
        steps.MaskedSlots, workers.map(pads.masked_pads, workers.iterate(calls()), cost_s)
    )
