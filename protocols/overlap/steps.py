"""The messages of `overlap`, and their order. The cloud compares tags of H(id)^k, for a k used once."""

from pydantic import Field

from protocols.blocks.oprf import BlindedIds, TwiceBlindedIds
from protocols.blocks.sources import id_terms
from protocols.privacy.level import Level
from protocols.privacy.paying import Ready
from protocols.roles import CLIENT, CLOUD, PROVIDER
from runtime.protocol.messages import Count, Message, Seed, Words
from runtime.protocol.steps import Protocol, Step


class Batch(Message):
    ids: Count = Field(ge=1)
    level: Level


class Unblinder(Message):
    scalar: Seed
    level: Level


class Sizes(Message):
    client_ids: Count = Field(ge=1)
    provider_ids: Count
    level: Level
    minimum: Count


class ProviderTags(Message):
    tags: Words


class Common(Message):
    ids: Count | None  # Noised, and None if below the minimum.
    minimum: Count


SESSION = Protocol(
    name="overlap.session",
    roles=(CLIENT, PROVIDER, CLOUD),
    step="overlap",
    terms=id_terms,
    table=(
        Step(CLIENT, PROVIDER, Batch),
        Step(PROVIDER, CLOUD, Sizes),
        Step(CLOUD, PROVIDER, Ready),
        Step(CLIENT, PROVIDER, BlindedIds, streamed=True),
        Step(PROVIDER, CLIENT, Level),
        Step(CLIENT, CLOUD, Unblinder),
        Step(PROVIDER, CLOUD, TwiceBlindedIds, streamed=True),
        Step(PROVIDER, CLOUD, ProviderTags, streamed=True),
        Step(CLOUD, CLIENT, Common),
    ),
)

PROTOCOLS = (SESSION,)
