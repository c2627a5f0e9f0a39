"""The messages of the shuffled flow, and their order."""

from typing import Annotated

from pydantic import Field

from protocols.blocks.oprf import BlindedIds, TwiceBlindedIds
from protocols.blocks.sealed.copies import Rows
from protocols.blocks.shuffle import shuffle
from protocols.join.common import MAX_COLUMNS, terms
from protocols.join.settings import FilterPlace, MaskName, ShuffleName
from protocols.privacy.paying import Ready
from protocols.roles import CLIENT, CLOUD, PROVIDER
from runtime.protocol.messages import Count, Message, Positions, Seed, Token, Words
from runtime.protocol.steps import Group, OneOf, Protocol, Step, Together

Columns = Annotated[int, Field(ge=0, le=MAX_COLUMNS)]


class Version(Message):
    """What is public of a prepared version."""

    id: Token
    rows: Rows
    columns: Columns
    mask: MaskName


class Reuse(Message):
    version: Token
    kept: list[Token]
    """All of the provider's versions. The cloud removes its side of any other."""


class Held(Message):
    held: bool


class NewVersion(Message):
    version: Version
    shuffle: ShuffleName
    kept: list[Token]


class RowTags(Message):
    tags: Words


class Filter(Message):
    words: Words


class Stored(Message):
    pass


PREPARE = Protocol(
    name="join.prepare",
    roles=(PROVIDER, CLOUD),
    step="prepare",
    table=(
        OneOf(
            "the data",
            Group("unchanged", Step(PROVIDER, CLOUD, Reuse), Step(CLOUD, PROVIDER, Held)),
            Group(
                "new",
                Step(PROVIDER, CLOUD, NewVersion),
                shuffle.steps(holder=PROVIDER, permuter=CLOUD),
                Step(PROVIDER, CLOUD, RowTags, streamed=True),
                Step(PROVIDER, CLOUD, Filter, streamed=True),
                Step(CLOUD, PROVIDER, Stored),
            ),
        ),
    ),
)


class Batch(Message):
    rows: Rows
    columns: Columns


class Terms(Message):
    version: Version
    shuffle: ShuffleName
    candidate_filter: FilterPlace


class Query(Message):
    version: Token
    rows: Rows
    candidate_filter: FilterPlace
    min_matches: Rows


class Unblinder(Message):
    version: Token
    scalar: Seed


class FilterWanted(Message):
    wanted: bool


class CandidateCount(Message):
    version: Token
    count: Count


class Candidates(Message):
    rows: Words
    """A tag and its query position."""


class ClientMatches(Message):
    version: Token
    count: Rows
    seed: Seed


class ProviderMatches(Message):
    version: Token
    count: Rows


class QueryPositions(Message):
    positions: Positions


class Pairs(Message):
    positions: Positions
    """A table position and a query position."""


class Corrections(Message):
    rows: Words


SESSION = Protocol(
    name="join.session",
    roles=(CLIENT, PROVIDER, CLOUD),
    step="join",
    terms=terms,
    table=(
        Step(CLIENT, PROVIDER, Batch),
        Step(PROVIDER, CLOUD, Query),
        Step(CLOUD, PROVIDER, Ready),
        Step(PROVIDER, CLIENT, Terms),
        Step(CLIENT, PROVIDER, BlindedIds, streamed=True),
        OneOf(
            "candidate_filter",
            Group(
                "cloud",
                Step(CLIENT, CLOUD, Unblinder),
                Step(PROVIDER, CLOUD, TwiceBlindedIds, streamed=True),
            ),
            Group(
                "client",
                Step(CLIENT, PROVIDER, FilterWanted),
                OneOf(
                    "filter", Group("wanted", Step(PROVIDER, CLIENT, Filter, streamed=True)), Group("cached")
                ),
                Step(PROVIDER, CLIENT, TwiceBlindedIds, streamed=True),
                Step(CLIENT, CLOUD, CandidateCount),
                Step(CLIENT, CLOUD, Candidates, streamed=True),
            ),
        ),
        shuffle.steps(holder=CLIENT, permuter=PROVIDER),
        Together(
            "shares",
            Group(
                "",
                Step(CLOUD, CLIENT, ClientMatches),
                Step(CLOUD, CLIENT, QueryPositions, streamed=True),
            ),
            Group(
                "",
                Step(CLOUD, PROVIDER, ProviderMatches),
                Step(CLOUD, PROVIDER, Pairs, streamed=True),
                Step(CLOUD, PROVIDER, Corrections, streamed=True),
            ),
        ),
    ),
)
