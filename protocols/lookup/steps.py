"""The messages of `lookup`, and their order."""

from typing import Annotated, Literal

from pydantic import Field

from protocols.blocks.sealed import copies, downloads, queries
from protocols.blocks.sealed.copies import Keep, Offer, Rows
from protocols.blocks.sealed.queries import Done
from protocols.blocks.sources import id_terms
from protocols.roles import CLIENT, CLOUD, PROVIDER
from runtime.protocol.messages import Count, Message, Positions, Seed, Words
from runtime.protocol.steps import Group, OneOf, Protocol, Repeat, Step, Together

PREPARE = Protocol(
    name="lookup.prepare",
    roles=(PROVIDER, CLOUD),
    step="prepare",
    table=(Step(PROVIDER, CLOUD, Keep), copies.steps(PROVIDER, CLOUD)),
)


class Stored(Message):
    pass


class CoverAll(Message):
    """A new client says that the cloud will need the whole table."""


ANNOUNCE = Protocol(
    name="lookup.announce",
    roles=(CLIENT, PROVIDER),
    step="prepare",
    terms=id_terms,
    table=(Step(CLIENT, PROVIDER, CoverAll), Step(PROVIDER, CLIENT, Stored)),
)


class Column(Message):
    name: str
    type: str
    """As polars names it."""
    unit: Literal["ms", "us", "ns"] | None = None
    zone: str | None = None
    sizes: list[Annotated[int, Field(ge=0, le=1 << 15)]] = Field(default_factory=list)
    """A decimal's precision and scale, or an array's length."""
    inner: Count = 0
    """How many it holds, which follow it: a list's or array's element, or a struct's fields."""


class Columns(Message):
    columns: list[Column] = Field(min_length=1)


class CoverChoice(Message):
    bits: Annotated[int, Field(ge=0, le=32)] | None
    """The length of the hash prefixes that name buckets. None for `cover: all`."""


class Table(Message):
    layers: Annotated[list[Offer], Field(min_length=1, max_length=2)]
    whole: bool


class BucketCount(Message):
    count: Rows


class Buckets(Message):
    prefixes: Positions


class Cover(Message):
    slots: Rows
    seed: Seed
    """Expands to the masks over the slots' records."""


class Slots(Message):
    positions: Positions
    """For each slot, the position of its record. Padding has the number of rows."""


class Allowance(Message):
    ids: Rows
    slots: list[Rows]
    """For each layer."""


class Records(Message):
    rows: Words


class Asked(Message):
    slots: Positions


SESSION = Protocol(
    name="lookup.session",
    roles=(CLIENT, PROVIDER, CLOUD),
    step="lookup",
    terms=id_terms,
    table=(
        Step(PROVIDER, CLIENT, Columns),
        downloads.STEPS,
        Step(CLIENT, PROVIDER, CoverChoice),
        Step(PROVIDER, CLOUD, Table),
        OneOf("cover", Group("all", copies.steps(PROVIDER, CLOUD)), Group("K")),
        queries.steps(
            OneOf(
                "cover",
                Group("all"),
                Group(
                    "K",
                    Step(CLIENT, PROVIDER, BucketCount),
                    Step(CLIENT, PROVIDER, Buckets, streamed=True),
                    Repeat(
                        "each layer",
                        Step(PROVIDER, CLIENT, Cover),
                        Step(PROVIDER, CLIENT, Slots, streamed=True),
                    ),
                ),
            ),
            Step(PROVIDER, CLOUD, Allowance),
            Repeat("each layer", Step(CLIENT, CLOUD, Asked, streamed=True)),
            Together(
                "the cloud passes on what was asked for",
                Repeat("with K, each layer", Step(PROVIDER, CLOUD, Records, streamed=True)),
                Repeat("each layer", Step(CLOUD, CLIENT, Records, streamed=True)),
            ),
        ),
        Step(PROVIDER, CLOUD, Done),
    ),
)

PROTOCOLS = (PREPARE, ANNOUNCE, SESSION)
