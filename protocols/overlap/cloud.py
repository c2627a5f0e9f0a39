"""The cloud counts equal tags, adds noise, and holds back a count below the provider's minimum."""

import numpy as np

from protocols.blocks.oprf import TwiceBlindedIds, map_points
from protocols.crypto import curve
from protocols.overlap.steps import SESSION, Common, ProviderTags, Sizes, Unblinder
from protocols.privacy import noise
from protocols.privacy.counts import CountNoise
from protocols.privacy.level import strictest
from protocols.roles import CLIENT, PROVIDER
from runtime.part import Answer, Part
from runtime.session import Session


async def count(session: Session) -> None:
    client, provider = session.with_(CLIENT), session.with_(PROVIDER)
    unblinder = await client.receive(Unblinder)
    sizes = await provider.receive(Sizes)
    tagging = map_points(provider, TwiceBlindedIds, sizes.client_ids, curve.tag_blinded, unblinder.scalar)
    asked = np.concatenate([tags async for tags in tagging])
    held = await provider.receive_array(ProviderTags, (sizes.provider_ids, 2), np.uint64)
    # A repeated tag counts once, or repeats of one id would lift a client over the minimum.
    common = len(await session.party.workers.run(np.intersect1d, asked.view("V16"), held.view("V16")))
    hiding = CountNoise.at(strictest(unblinder.level, sizes.level))
    noised = common + noise.fillers(hiding)
    told = hiding.estimate(noised, sizes.client_ids) if hiding.reaches(noised, sizes.minimum) else None
    await client.send(Common(ids=told, minimum=sizes.minimum))


PART = Part(answers=[Answer(SESSION, count)])
