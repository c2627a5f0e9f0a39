"""The messages of the sealed flow, and their order."""

from typing import Annotated

from pydantic import Field

from protocols.blocks.marks import MOST_MARKS
from protocols.blocks.oprf import BlindedIds, TwiceBlindedIds
from protocols.blocks.sealed import copies
from protocols.blocks.sealed.copies import Keep, Rows
from protocols.blocks.shares import Keep as Kept
from protocols.crypto.pads import RowShape
from protocols.join.common import MAX_COLUMNS, terms
from protocols.privacy.level import Level
from protocols.privacy.paying import Ready
from protocols.roles import CLIENT, CLOUD, PROVIDER
from runtime.config.schema import Limits
from runtime.protocol.messages import Count, Message, Positions, Seed, Token, Words
from runtime.protocol.steps import MAX_SEATS, ForEach, Group, Protocol, Repeat, Step, Together

PREPARE = Protocol(
    name="join.upload",
    roles=(PROVIDER, CLOUD),
    step="prepare",
    table=(Step(PROVIDER, CLOUD, Keep), copies.steps(PROVIDER, CLOUD)),
)


class Width(Message):
    """Of one group's rows."""

    columns: Annotated[int, Field(ge=0, le=MAX_COLUMNS)]
    bins: Annotated[int, Field(ge=0, le=MAX_COLUMNS)]

    @property
    def shape(self) -> RowShape:
        return RowShape(self.columns, self.bins)


class Batch(Message):
    rows: Rows
    width: Width
    marks: Annotated[
        list[Annotated[int, Field(ge=0, lt=MOST_MARKS)]], Field(min_length=1, max_length=MOST_MARKS)
    ]
    keep: Kept
    level: Level

    def require_within(self, limits: Limits) -> None:
        limits.require_within("batch_ids", self.rows)
        limits.require_within("batch_cells", self.rows * max(self.width.columns, self.width.bins))


class MaskSeeds(Message):
    """Each expands to the masks over one group's slots."""

    client: Seed | None
    """For the first provider alone."""
    provider: Seed


Versions = Annotated[list[Token], Field(min_length=1, max_length=2)]
"""A provider's base, and then any delta."""


class Query(Message):
    batch: Batch
    layers: Versions
    width: Width
    level: Level
    min_matches: Rows | None


class Terms(Message):
    """All that a provider is told of the others' tables."""

    widths: Annotated[list[Width], Field(min_length=1, max_length=MAX_SEATS)]
    level: Level


class Layers(Message):
    each: Annotated[list[Versions], Field(min_length=1, max_length=MAX_SEATS)]


class SlotOrder(Message):
    entries: Positions
    """For each slot of a group, the entry that it holds: see `slots.Slots`."""


class MaskedSlots(Message):
    rows: Words


class Tags(Message):
    tags: Words


class Outcome(Message):
    """The client gets every provider's count, and a provider its own alone."""

    rows: Count
    noised_matches: dict[str, Count]
    too_few: dict[str, Count]
    """In place of a count: the minimum that it falls short of."""


class ShareSeed(Message):
    seed: Seed


class Picked(Message):
    slots: Positions


class Remainder(Message):
    rows: Words


_SLOTS = (Step(CLIENT, CLOUD, SlotOrder, streamed=True), Step(CLIENT, CLOUD, MaskedSlots, streamed=True))

SESSION = Protocol(
    name="join.sealed",
    roles=(CLIENT, PROVIDER, CLOUD),
    step="join",
    terms=terms,
    several=(PROVIDER,),
    table=(
        Step(CLIENT, PROVIDER, Batch),
        Step(CLIENT, PROVIDER, MaskSeeds),
        Step(PROVIDER, CLOUD, Query),
        Step(CLOUD, PROVIDER, Terms),
        Step(CLOUD, PROVIDER, Ready),
        Together(
            "",
            Step(CLIENT, PROVIDER, BlindedIds, streamed=True),
            Group(
                "",
                Step(CLOUD, CLIENT, Terms),
                Step(CLOUD, CLIENT, Layers),
                Together(
                    "",
                    Step(PROVIDER, CLIENT, TwiceBlindedIds, streamed=True),
                    Group(
                        "the client's slots, and then each provider's",
                        *_SLOTS,
                        Repeat("each provider", Step(CLIENT, CLOUD, Tags, streamed=True), *_SLOTS),
                    ),
                ),
            ),
        ),
        Step(CLOUD, CLIENT, Outcome),
        Step(CLOUD, CLIENT, ShareSeed),
        ForEach(
            PROVIDER,
            Step(CLOUD, PROVIDER, Outcome),
            Step(CLOUD, PROVIDER, ShareSeed),
            Repeat(
                "each group whose masks it has",
                Step(CLOUD, PROVIDER, Picked, streamed=True),
                Step(CLOUD, PROVIDER, Remainder, streamed=True),
            ),
        ),
    ),
)
