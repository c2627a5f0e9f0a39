"""The messages of `lookup`, and their order."""

from typing import Annotated, Literal

from pydantic import Field

from protocols.blocks.sealed import downloads, queries
from protocols.blocks.sealed.downloads import Offer
from protocols.blocks.sealed.queries import Done, Rows
from protocols.blocks.sources import id_terms
from protocols.roles import CLIENT, CLOUD, PROVIDER
from runtime.protocol.messages import Count, Message, Positions, Seed, Token, Words
from runtime.protocol.steps import Group, OneOf, Protocol, Repeat, Step, Together


class Keep(Message):
    versions: list[Token]
    """The cloud removes any other version of this provider."""
    offers: Annotated[list[Offer], Field(max_length=1024)]
    """Those that it must hold, each checked in turn."""


class Held(Message):
    held: bool


class Records(Message):
    rows: Words


class Stored(Message):
    pass


_UPLOAD = Group(
    "",
    Step(CLOUD, PROVIDER, Held),
    OneOf(
        "the cloud's records",
        Group("missing", Step(PROVIDER, CLOUD, Records, streamed=True), Step(CLOUD, PROVIDER, Stored)),
        Group("held"),
    ),
)

PREPARE = Protocol(
    name="lookup.prepare",
    roles=(PROVIDER, CLOUD),
    step="prepare",
    table=(Step(PROVIDER, CLOUD, Keep), Repeat("each version", _UPLOAD)),
)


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
    offer: Offer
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
    slots: Rows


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
        OneOf("cover", Group("all", _UPLOAD), Group("K")),
        queries.steps(
            OneOf(
                "cover",
                Group(
                    "all",
                    Step(PROVIDER, CLOUD, Allowance),
                    Step(CLIENT, CLOUD, Asked, streamed=True),
                    Step(CLOUD, CLIENT, Records, streamed=True),
                ),
                Group(
                    "K",
                    Step(CLIENT, PROVIDER, BucketCount),
                    Step(CLIENT, PROVIDER, Buckets, streamed=True),
                    Step(PROVIDER, CLIENT, Cover),
                    Step(PROVIDER, CLIENT, Slots, streamed=True),
                    Step(PROVIDER, CLOUD, Allowance),
                    Step(CLIENT, CLOUD, Asked, streamed=True),
                    Together(
                        "the cloud passes on what was asked for",
                        Step(PROVIDER, CLOUD, Records, streamed=True),
                        Step(CLOUD, CLIENT, Records, streamed=True),
                    ),
                ),
            )
        ),
        Step(PROVIDER, CLOUD, Done),
    ),
)

PROTOCOLS = (PREPARE, ANNOUNCE, SESSION)
