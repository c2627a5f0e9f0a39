"""The provider's side of a sealed join."""

from pathlib import Path

import numpy as np

from protocols.blocks import oprf, shares
from protocols.blocks.sealed import layers
from protocols.join import common
from protocols.join.sealed import needs, steps
from protocols.join.sealed.preparing import SUBJECT, encoding_of
from protocols.join.sealed.slots import ShareWriter, Slots, facts_of, slots_of, store_fresh_shares
from protocols.join.settings import JoinSettings
from protocols.privacy import budget
from protocols.privacy.counts import CountNoise
from protocols.privacy.level import accepted, own_level
from protocols.privacy.paying import Ready
from protocols.roles import CLIENT, CLOUD
from runtime.errors import ProtocolError
from runtime.protocol.messages import Positions, Words
from runtime.session import Channel, Session
from runtime.store.rowfile import write_rows
from runtime.tasks import together

SESSION = steps.SESSION


async def join(session: Session) -> None:
    party, client, cloud = session.party, session.with_(CLIENT), session.with_(CLOUD)
    run, config, name = party.workers.run, party.config, session.peers[CLIENT]
    common.require_flow(config, "sealed")
    batch, seeds = await client.receive(steps.Batch), await client.receive(steps.MaskSeeds)
    batch.require_within(config.limits)
    async with layers.served(party, "join", SUBJECT) as table:
        session.record.note(version=table.version, ids=batch.rows)
        encoding = await run(encoding_of, table.frozen)
        query = steps.Query(
            batch=batch,
            layers=[offer.version for offer in table.offers],
            width=steps.Width(columns=len(encoding.words), bins=len(encoding.feature_columns)),
            level=own_level(config),
            min_matches=config.section(JoinSettings).min_matches,
        )
        await cloud.send(query)
        terms, own_layers = await cloud.receive(steps.Terms), {session.seat: query.layers}
        groups, cost = (
            slots_of(session, batch, terms, own_layers),
            CountNoise.at(accepted(config, terms.level)).cost,
        )
        held = _held(session, groups, seeds)
        if terms.widths[held[-1][0].number - 1] != query.width:
            raise ProtocolError("the terms describe another table than this one")
        others = sum(slots.shape.columns for slots in groups[1:] if slots.group != session.seat)
        config.limits.require_within("batch_cells", batch.rows * others)
        await budget.require_left_with_quota(session, "join", batch.rows, cost)
        await session.reserve(*needs.at_provider(groups))
        await cloud.receive(Ready)
        await budget.charge_with_quota(session, batch.rows, cost)
        await oprf.answer(client, batch.rows, table.keys)

        outcome, seed = await cloud.receive(steps.Outcome), (await cloud.receive(steps.ShareSeed)).seed
        facts = facts_of(session, batch, terms, own_layers, outcome, encoding)
        with shares.shelf(party.store, name).draft() as draft:

            async def receive_held() -> None:
                for slots, mask_seed in held:
                    await _receive_shares(cloud, slots, mask_seed, facts.rows, draft.path)

            rest = [slots for slots in groups if slots.holder != session.seat]
            await together(receive_held(), run(store_fresh_shares, draft.path, rest, seed, facts.rows))
            if outcome.too_few:  # The session ends as any other does, or the other providers would know.
                session.record.note(fewer_matches_than=outcome.too_few[session.seat])
                return
            await run(draft.commit, session.id, facts)
    session.record.estimate(matches=facts.hits[session.seat])
    await session.finish()
    await run(common.retain, party, name)


def _held(session: Session, groups: list[Slots], seeds: steps.MaskSeeds) -> list[tuple[Slots, bytes]]:
    """The groups whose remainders this provider gets, with the seeds of their masks."""
    own = [slots for slots in groups if slots.holder == session.seat]
    given = [seed for seed in (seeds.client, seeds.provider) if seed]
    if len(given) != len(own):
        raise ProtocolError("client sent the seeds of other groups")
    return list(zip(own, given, strict=True))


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
