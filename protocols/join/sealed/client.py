"""The client's side of a sealed join."""

from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from protocols.blocks import marks, oprf, shares
from protocols.blocks.oprf import BlindedIds
from protocols.blocks.segment_settings import ProfileSettings
from protocols.blocks.segments import segment
from protocols.blocks.shares import JoinFacts
from protocols.crypto import pads
from protocols.crypto.masks import Words
from protocols.crypto.randomness import fresh_seed, random_permutation
from protocols.crypto.x25519 import POINT_BYTES, Points
from protocols.join.sealed import steps
from protocols.join.sealed.slots import ShareWriter, Slots, facts_of, slots_of
from protocols.join.settings import ClientJoinSettings
from protocols.privacy import budget
from protocols.privacy.counts import CountNoise
from protocols.privacy.level import accepted, own_level
from protocols.roles import CLOUD, PROVIDER
from protocols.tables.encode.expanding import encode
from protocols.tables.table import Table
from runtime.session import Channel, Session
from runtime.store.rowfile import RowWriter, write_rows
from runtime.store.spool import Spool, block_ranges
from runtime.tasks import together

SESSION = steps.SESSION
_PAD_CPU_S = 3e-8  # Roughly, for one word.


async def join(
    session: Session,
    table: Table,
    order: NDArray[np.int64],
    blinded: AsyncIterator[Points],
    unblinder: bytes,
    folder: Path,
) -> JoinFacts:
    """`blinded` are the table's ids in `order`. This side's shares go into `folder`."""
    party, provider, cloud = session.party, session.with_(PROVIDER), session.with_(CLOUD)
    own_marks = await party.workers.run(
        lambda: marks.marks_of(marks.lots_of(party.store, table.ids.to_list()), table.days, table.weights)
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
        keep=party.config.section(ClientJoinSettings).keep,
        level=own_level(party.config),
    )
    seeds = steps.MaskSeeds(client=fresh_seed(), provider=fresh_seed())
    await provider.send(batch)
    await provider.send(seeds)

    async def list_own_rows(terms: steps.Terms) -> None:
        await budget.charge(
            party, [session.peers[PROVIDER]], CountNoise.at(accepted(party.config, terms.level)).cost
        )
        await cloud.send(terms)
        await _send_rows(cloud, slots_of(batch, terms)[0], seeds.client, table, own_marks, order, folder)

    async def learn_pads() -> tuple[steps.Terms, tuple[Points, Words]]:
        terms = await provider.receive(steps.Terms)
        answer = oprf.receive_answer(provider, batch.rows, len(terms.layers), unblinder)
        return terms, (await together(answer, list_own_rows(terms)))[0]

    _, (terms, (points, tags)) = await together(provider.send_blocks(BlindedIds, blinded), learn_pads())
    groups = slots_of(batch, terms)
    await cloud.send_array(steps.Tags, tags)
    await _send_pads(cloud, groups[1], seeds.provider, points.reshape(-1, POINT_BYTES))

    facts = facts_of(batch, terms, await cloud.receive(steps.Outcome), table.encoding)
    seed = (await cloud.receive(steps.ShareSeed)).seed

    def store() -> None:
        for slots in groups:
            with ShareWriter(folder, slots) as writer:
                writer.append(slots.fresh_shares(seed, facts.rows))

    await party.workers.run(store)
    units = None if table.weights is None else marks.Units.of(table.weights)
    return facts.model_copy(update={"weight_units": units, "segments": segments})


async def _send_order(cloud: Channel, slots: Slots) -> NDArray[np.int64]:
    """The provider will see which slots are picked. It must not learn what they hold."""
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
