"""The messages of `aggregate`, and their order. Its parties meet two at a time, so none waits for a third."""

from typing import Annotated, Self

from pydantic import Field, FiniteFloat, model_validator

from protocols.aggregate.schema import MAX_FEATURES, Column, Columns, Schema, Support
from protocols.aggregate.settings import AUTHORITY, CLOUD, MAX_OWNERS, MAX_ROUNDS, MIN_OWNERS, OWNER, Family
from protocols.crypto.paillier import KEY_BITS
from protocols.crypto.summing import SECRET_BYTES
from protocols.tables.encode.encoding import MIN_LEVEL_ROWS
from runtime.protocol.messages import Count, Message, Token, Words
from runtime.protocol.steps import Group, OneOf, Protocol, Repeat, Step

STEP = "aggregate"
Seat = Annotated[int, Field(ge=0, lt=MAX_OWNERS)]
Round = Annotated[int, Field(ge=1, le=MAX_ROUNDS)]


class Job(Message):
    """What all parties know of a job."""

    id: Token
    modulus: Annotated[bytes, Field(max_length=KEY_BITS // 8)]
    seats: Annotated[int, Field(ge=MIN_OWNERS, le=MAX_OWNERS)]
    table: Schema
    first_release: bool = False
    """It was begun by release 0.1.0: an owner has one exponent, and round 1 has only the moments."""

    def label(self, round_number: int) -> bytes:
        return f"{self.id}/{round_number}".encode()


class Arrival(Message):
    tag: Token
    """Random, and the same for as long as the owner's rows are."""


class Welcome(Message):
    wants_profile: bool
    keyless: list[Token]
    """The jobs whose key the cloud has not got so far."""


class Profile(Message):
    columns: Columns
    vouched: list[Count]
    """The positions of the columns in which its groups of ten can hide other owners' smaller ones."""
    label: Column
    positive: str | None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if any(column.kind != "category" and any(column.levels) for column in self.columns):
            raise ValueError("numbers have levels")
        if max(self.vouched, default=-1) >= len(self.columns):
            raise ValueError("no such column")
        return self


class Waiting(Message):
    here: Count
    due: Count


class OwnerKey(Message):
    job: Job
    assured: list[Support]
    secret: Annotated[bytes, Field(min_length=SECRET_BYTES, max_length=SECRET_BYTES)]
    void: list[Token]
    """The jobs that were replaced before the cloud got their key, and so will never be decrypted."""
    together: Count
    """How many owners are running now."""

    @model_validator(mode="after")
    def _one_for_each_column(self) -> Self:
        if len(self.assured) != len(self.job.table.columns):
            raise ValueError("not one for each column")
        return self


class ClassRows(Message):
    rows: Annotated[list[Annotated[int, Field(ge=0, le=MIN_LEVEL_ROWS)]], Field(min_length=2, max_length=2)]
    """The rows of each class, counted up to ten only."""
    covered: bool
    """It has kept a small group, which only other owners' rows hide."""


ENROL = Protocol(
    name="aggregate.enrol",
    roles=(OWNER, AUTHORITY),
    step=STEP,
    table=(
        Step(AUTHORITY, OWNER, Welcome),
        Step(OWNER, AUTHORITY, Arrival),
        OneOf("the schema", Group("agreed", Step(OWNER, AUTHORITY, Profile)), Group("stated")),
        Repeat("until the others are here", Step(AUTHORITY, OWNER, Waiting)),
        Step(AUTHORITY, OWNER, OwnerKey),
        Step(OWNER, AUTHORITY, ClassRows),
    ),
)


class JobId(Message):
    job: Token


class Offer(Message):
    job: Token
    max_rounds: Round
    together: Count


class Request(Message):
    round: Round
    family: Family | None
    """The loss to expand, if any."""
    weights: Annotated[list[FiniteFloat], Field(max_length=MAX_FEATURES + 1)]
    """The point at which it is expanded. If empty, the owner's own fit."""


class EncryptedSums(Message):
    ciphertexts: Words


class Turn(Message):
    request: Request | None
    """None once the cloud has all that it needs of this owner for now."""
    note: Annotated[str, Field(max_length=1000)] = ""
    """Why it takes another round."""


UPLOAD = Protocol(
    name="aggregate.upload",
    roles=(OWNER, CLOUD),
    step=STEP,
    table=(
        Step(OWNER, CLOUD, Offer),
        Repeat(
            "until the cloud has all rounds",
            OneOf(
                "a round",
                Group("due", Step(CLOUD, OWNER, Turn), Step(OWNER, CLOUD, EncryptedSums, streamed=True)),
                Group("not yet", Step(CLOUD, OWNER, Waiting)),
            ),
        ),
        Step(CLOUD, OWNER, Turn),
    ),
)


class Seating(Message):
    job: Job
    owners: list[Annotated[str, Field(max_length=200)]]
    """The fingerprint of the certificate in each seat."""

    @model_validator(mode="after")
    def _one_for_each_seat(self) -> Self:
        if not len(self.owners) == len(set(self.owners)) == self.job.seats:
            raise ValueError("not one for each seat")
        return self


class FrozenSet(Message):
    job: Token
    seats: list[Seat]


class CloudKey(Message):
    secret_sum: bytes


KEY = Protocol(
    name="aggregate.key",
    roles=(CLOUD, AUTHORITY),
    step=STEP,
    table=(
        OneOf(
            "a job's",
            Group("first upload", Step(CLOUD, AUTHORITY, JobId), Step(AUTHORITY, CLOUD, Seating)),
            Group("last upload", Step(CLOUD, AUTHORITY, FrozenSet), Step(AUTHORITY, CLOUD, CloudKey)),
        ),
    ),
)


class ModelFile(Message):
    json_text: str


FETCH = Protocol(
    name="aggregate.fetch", roles=(OWNER, CLOUD), step="fetch", table=(Step(CLOUD, OWNER, ModelFile),)
)

PROTOCOLS = (ENROL, UPLOAD, KEY, FETCH)
