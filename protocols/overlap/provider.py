"""The provider raises both sides' ids to a fresh key, and sends them to the cloud in random orders."""

import numpy as np
from polars import Series

from protocols.blocks import sources
from protocols.blocks.oprf import BlindedIds, TwiceBlindedIds, map_ids, map_points
from protocols.blocks.published.data import id_form, require_published, take_up
from protocols.crypto import curve
from protocols.crypto.randomness import random_permutation
from protocols.overlap.reading import check, ids_of
from protocols.overlap.settings import OverlapSettings
from protocols.overlap.steps import SESSION, Batch, ProviderTags, Sizes
from protocols.privacy import budget
from protocols.privacy.counts import CountNoise
from protocols.privacy.level import own_level, strictest
from protocols.privacy.paying import Ready
from protocols.roles import CLIENT, CLOUD
from runtime.part import Answer, Part
from runtime.party import Party
from runtime.publication import Publication
from runtime.session import Session
from runtime.store.store import holding

_BYTES_AN_ID = 200  # Of memory, as measured for ids of 18 characters, with a margin.


async def publish(publication: Publication) -> None:
    """Nothing is prepared but the published data itself."""
    await publication.once(take_up)


def _published_ids(party: Party) -> Series:
    data = require_published(party)
    sources.require_same_ids(party.config, data.settings.terms())
    with holding(data.items):
        return ids_of(data.reader(unique=False), data.settings)[0]


async def answer(session: Session) -> None:
    client, cloud = session.with_(CLIENT), session.with_(CLOUD)
    party, run = session.party, session.party.workers.run
    batch = await client.receive(Batch)
    party.config.limits.require_within("batch_ids", batch.ids)
    data = await run(require_published, party)
    # The table's blocks, and polars' buffers for them.
    reading = min((1000 + 40 * len(data.facts.layout.names)) * data.rows, 160 << 20)
    await session.reserve(reading + _BYTES_AN_ID * (batch.ids + data.rows))
    ids = await run(_published_ids, party)
    level = strictest(batch.level, own_level(party.config))
    noise = CountNoise.at(level)
    key, minimum = curve.fresh_scalar(), noise.minimum(party.config.section(OverlapSettings).minimum)
    await cloud.send(Sizes(client_ids=batch.ids, provider_ids=len(ids), level=level, minimum=minimum))
    await cloud.receive(Ready)
    await budget.charge_with_quota(session, batch.ids, noise.cost)
    blocks = [block async for block in map_points(client, BlindedIds, batch.ids, curve.blind_again, key)]
    await client.send(level)
    # The cloud sees which positions match, so they must mean nothing, even to the client.
    points = await run(lambda: np.concatenate(blocks)[random_permutation(batch.ids)])
    order = await run(random_permutation, len(ids))
    await cloud.send_array(TwiceBlindedIds, points)
    await cloud.send_blocks(ProviderTags, map_ids(party, curve.tag_ids, ids, key, order))


PART = Part(
    answers=[Answer(SESSION, answer, needs_grant=True, greeting=id_form)],
    publish=publish,
    check=check,
    status=budget.status,
)
