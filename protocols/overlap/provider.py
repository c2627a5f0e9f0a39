"""The provider raises both sides' ids to a fresh key, and sends them to the cloud in random orders."""

import numpy as np

from protocols.blocks.oprf import BlindedIds, TwiceBlindedIds, map_ids, map_points
from protocols.crypto import curve
from protocols.crypto.randomness import random_permutation
from protocols.overlap.reading import check, own_ids
from protocols.overlap.settings import OverlapSettings
from protocols.overlap.steps import SESSION, Batch, ProviderTags, Sizes
from protocols.privacy import budget
from protocols.privacy.counts import CountNoise
from protocols.privacy.level import own_level, strictest
from protocols.roles import CLIENT, CLOUD
from runtime.part import Answer, Part
from runtime.publication import Publication
from runtime.session import Session


async def try_table(publication: Publication) -> None:
    """Nothing is prepared, but the operator hears of a bad file before a client does."""
    party = publication.party
    party.log.info("table read", lines=await party.workers.run(check, party))


async def answer(session: Session) -> None:
    client, cloud = session.with_(CLIENT), session.with_(CLOUD)
    party, run = session.party, session.party.workers.run
    batch = await client.receive(Batch)
    ids, _ = await run(own_ids, party)  # Before the charge, so that a bad file costs the client no ids.
    await session.charge(batch.ids)
    level = strictest(batch.level, own_level(party.config))
    noise = CountNoise.at(level)
    await budget.charge(party, [session.peers[CLIENT]], noise.cost)
    key, minimum = curve.fresh_scalar(), noise.minimum(party.config.section(OverlapSettings).minimum)
    blocks = [block async for block in map_points(client, BlindedIds, batch.ids, curve.blind_again, key)]
    await client.send(level)
    # The cloud sees which positions match, so they must mean nothing, even to the client.
    points = await run(lambda: np.concatenate(blocks)[random_permutation(batch.ids)])
    order = await run(random_permutation, len(ids))
    await cloud.send(Sizes(client_ids=batch.ids, provider_ids=len(ids), level=level, minimum=minimum))
    await cloud.send_array(TwiceBlindedIds, points)
    await cloud.send_blocks(ProviderTags, map_ids(party, curve.tag_ids, ids, key, order))


PART = Part(
    answers=[Answer(SESSION, answer, needs_grant=True)], publish=try_table, check=check, status=budget.status
)
