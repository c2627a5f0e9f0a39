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
from protocols.roles import CLIENT, CLOUD, PROVIDER
from runtime.protocol.messages import Count, Message, Positions, Seed, Token, Words
from runtime.protocol.steps import Group, Protocol, Repeat, Step, Together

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


class MaskSeeds(Message):
    """Each expands to the masks over one group's slots."""

    client: Seed
    provider: Seed


class Terms(Message):
    layers: Annotated[list[Token], Field(min_length=1, max_length=2)]
    """The base, and then any delta."""
    width: Width
    level: Level


class Query(Message):
    batch: Batch
    terms: Terms
    min_matches: Rows


class Ready(Message):
    """The cloud holds the layers, so the client may be charged."""


class SlotOrder(Message):
    entries: Positions
    """For each slot of a group, the entry that it holds: see `slots.Slots`."""


class MaskedSlots(Message):
    rows: Words


class Tags(Message):
    tags: Words


class Outcome(Message):
    rows: Count
    noised_matches: Count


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
    table=(
        Step(CLIENT, PROVIDER, Batch),
        Step(CLIENT, PROVIDER, MaskSeeds),
        Step(PROVIDER, CLOUD, Query),
        Step(CLOUD, PROVIDER, Ready),
        Together(
            "",
            Step(CLIENT, PROVIDER, BlindedIds, streamed=True),
            Group(
                "",
                Step(PROVIDER, CLIENT, Terms),
                Together(
                    "",
                    Step(PROVIDER, CLIENT, TwiceBlindedIds, streamed=True),
                    Group("the client's slots", Step(CLIENT, CLOUD, Terms), *_SLOTS),
                ),
            ),
        ),
        Step(CLIENT, CLOUD, Tags, streamed=True),
        Group("the provider's slots", *_SLOTS),
        Step(CLOUD, CLIENT, Outcome),
        Step(CLOUD, CLIENT, ShareSeed),
        Step(CLOUD, PROVIDER, Outcome),
        Repeat(
            "each group",
            Step(CLOUD, PROVIDER, Picked, streamed=True),
            Step(CLOUD, PROVIDER, Remainder, streamed=True),
        ),
    ),
)
