"""The provider's side of a sealed join."""

from pathlib import Path

import numpy as np

from protocols.blocks import oprf, shares
from protocols.blocks.sealed import layers
from protocols.join import common
from protocols.join.sealed import needs, steps
from protocols.join.sealed.preparing import SUBJECT, encoding_of
from protocols.join.sealed.slots import ShareWriter, Slots, facts_of, slots_of
from protocols.join.settings import JoinSettings
from protocols.privacy import budget
from protocols.privacy.counts import CountNoise
from protocols.privacy.level import own_level, strictest
from protocols.roles import CLIENT, CLOUD
from runtime.errors import ProtocolError
from runtime.protocol.messages import Positions, Words
from runtime.session import Channel, Session
from runtime.store.rowfile import write_rows

SESSION = steps.SESSION


async def join(session: Session) -> None:
    party, client, cloud = session.party, session.with_(CLIENT), session.with_(CLOUD)
    run, config, name = party.workers.run, party.config, session.peers[CLIENT]
    common.require_flow(config, "sealed")
    batch, seeds = await client.receive(steps.Batch), await client.receive(steps.MaskSeeds)
    config.limits.require_within("batch_ids", batch.rows)
    config.limits.require_within("batch_cells", batch.rows * max(batch.width.columns, batch.width.bins))
    async with layers.served(party, "join", SUBJECT) as table:
        session.record.note(version=table.version, ids=batch.rows)
        encoding = await run(encoding_of, table.frozen)
        terms = steps.Terms(
            layers=[offer.version for offer in table.offers],
            width=steps.Width(columns=len(encoding.words), bins=len(encoding.feature_columns)),
            level=strictest(batch.level, own_level(config)),
        )
        await session.reserve(*needs.at_provider(slots_of(batch, terms)))
        noise = CountNoise.at(terms.level)
        await cloud.send(
            steps.Query(
                batch=batch, terms=terms, min_matches=noise.minimum(config.section(JoinSettings).min_matches)
            )
        )
        await cloud.receive(steps.Ready)
        await budget.charge_with_quota(session, batch.rows, noise.cost)
        await client.send(terms)
        await oprf.answer(client, batch.rows, table.keys)

        facts = facts_of(batch, terms, await cloud.receive(steps.Outcome), encoding)
        with shares.shelf(party.store, name).draft() as draft:
            for slots, seed in zip(slots_of(batch, terms), (seeds.client, seeds.provider), strict=True):
                await _receive_shares(cloud, slots, seed, facts.rows, draft.path)
            await run(draft.commit, session.id, facts)
    session.record.estimate(matches=facts.matches)
    await session.finish()
    await run(common.retain, party, name)


async def _receive_shares(cloud: Channel, slots: Slots, seed: bytes, rows: int, folder: Path) -> None:
    """The cloud's remainder still lacks the picked slots' masks."""
    picked = await cloud.receive_array(steps.Picked, (rows,), np.uint32)
    if (picked >= slots.count).any():
        raise ProtocolError("cloud picked a slot outside the list")
    if slots.group == CLIENT:
        await cloud.party.workers.run(write_rows, folder / shares.SLOTS, picked[:, None])
    with ShareWriter(folder, slots) as writer:

        def unmask(remainder: Words, own: Positions) -> None:
            writer.append([slots.shape.add(remainder, slots.masks(seed, own))])

        async for block in cloud.receive_blocks(steps.Remainder, (rows, slots.shape.words)):
            await cloud.party.workers.run(unmask, block, picked[: len(block)])
            picked = picked[len(block) :]
