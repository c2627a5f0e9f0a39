"""The cloud counts equal tags, adds noise, and holds back a count below the provider's minimum."""

import numpy as np
from numpy.typing import NDArray

from protocols.blocks.oprf import TwiceBlindedIds, map_points
from protocols.crypto import curve
from protocols.overlap.steps import SESSION, Common, ProviderTags, Sizes, Unblinder
from protocols.privacy import noise
from protocols.privacy.counts import CountNoise
from protocols.privacy.level import strictest
from protocols.privacy.paying import Ready
from protocols.roles import CLIENT, PROVIDER
from runtime.part import Answer, Part
from runtime.protocol.messages import Words
from runtime.session import Session

_BYTES_AN_ID = 100  # Of memory, for each of the client's. The provider's tags only pass through.


def _places(asked: NDArray[np.bytes_], held: Words) -> NDArray[np.intp]:
    """Where those of `held` lie that are among the sorted `asked`."""
    tags = held.view("S16").ravel()
    places: NDArray[np.intp] = np.searchsorted(asked, tags).clip(max=len(asked) - 1)
    return places.compress(asked[places] == tags)


async def count(session: Session) -> None:
    client, provider = session.with_(CLIENT), session.with_(PROVIDER)
    sizes = await provider.receive(Sizes)
    session.party.config.limits.require_within("batch_ids", sizes.client_ids)
    session.party.config.limits.require_within("table_rows", sizes.provider_ids)
    await session.reserve(_BYTES_AN_ID * sizes.client_ids)
    await provider.send(Ready())
    unblinder = await client.receive(Unblinder)
    tagging = map_points(provider, TwiceBlindedIds, sizes.client_ids, curve.tag_blinded, unblinder.scalar)
    blocks, run = [tags async for tags in tagging], session.party.workers.run
    # A repeated tag counts once, or repeats of one id would lift a client over the minimum.
    asked = await run(lambda: np.unique(np.concatenate(blocks).view("S16")))
    found = np.zeros(len(asked), bool)
    async for held in provider.receive_blocks(ProviderTags, (sizes.provider_ids, 2)):
        found[await run(_places, asked, held)] = True
    common = int(found.sum())
    hiding = CountNoise.at(strictest(unblinder.level, sizes.level))
    noised = common + noise.fillers(hiding)
    told = hiding.estimate(noised, sizes.client_ids) if hiding.reaches(noised, sizes.minimum) else None
    await client.send(Common(ids=told, minimum=sizes.minimum))


PART = Part(answers=[Answer(SESSION, count)])
