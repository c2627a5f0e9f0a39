"""The authority's record of its job's keys: which owner has which, and the one sum that gets a key."""

from typing import Any, ClassVar

from pydantic import BaseModel

from protocols.aggregate.records import JobRecord
from protocols.aggregate.schema import Support
from protocols.aggregate.schema_agreement import Agreement
from protocols.aggregate.settings import AUTHORITY, MAX_OWNERS, MIN_OWNERS, OWNER, AuthoritySettings
from protocols.aggregate.steps import FrozenSet, Job, OwnerKey
from protocols.crypto import summing
from protocols.tables.encode.encoding import MIN_LEVEL_ROWS
from runtime.errors import RefusedError
from runtime.party import Party
from runtime.store.store import Store, new_token

NEW_JOB = f"For a new job, run all owners together, or change aggregate.job at the {AUTHORITY}"


class Seat(BaseModel):
    owner: str
    """The fingerprint of its certificate."""
    secret: bytes
    tag: str | None = None
    bound: bool = False
    """The schema rests on these rows, or their owner may have encrypted them: they cannot be swapped."""
    class_rows: list[int] | None = None


def owners_of(party: Party) -> list[str]:
    """Their fingerprints, in the order of their seats."""
    names = party.config.peers_in(OWNER)
    if not MIN_OWNERS <= len(names) <= MAX_OWNERS:
        raise RefusedError(
            f"a job takes {MIN_OWNERS} to {MAX_OWNERS} owners, and its config has {len(names)}"
        )
    return sorted(party.trust.peers[name].fingerprint for name in names)


def recipe_of(party: Party) -> list[Any]:
    """What a job is made from, beside the owners' rows."""
    return [owners_of(party), party.config.section(AuthoritySettings).model_dump_json(exclude={"wait_s"})]


class Deal(JobRecord):
    place: ClassVar[str] = "deal"

    recipe: list[Any]
    job: Job
    assured: list[Support]
    seats: list[Seat]
    frozen: list[int] | None = None

    @classmethod
    def current(cls, party: Party) -> "Deal | None":
        deal = cls.load(party.store)
        return deal if deal and deal.recipe == recipe_of(party) else None

    @classmethod
    def fresh(cls, recipe: list[Any], modulus: bytes, agreement: Agreement, tags: dict[int, str]) -> "Deal":
        seats = [
            Seat(
                owner=owner,
                secret=summing.fresh_secret(),
                tag=tags.get(seat),
                bound=seat in agreement.shapers,
            )
            for seat, owner in enumerate(recipe[0])
        ]
        job = Job(id=new_token(), modulus=modulus, seats=len(seats), table=agreement.schema)
        return cls(id=job.id, recipe=recipe, job=job, assured=agreement.assured, seats=seats)

    def differs(self, tags: dict[int, str]) -> bool:
        return any(self.seats[seat].tag not in (None, tag) for seat, tag in tags.items())


def admit(store: Store, job: str, seat: int, tag: str) -> OwnerKey:
    with Deal.editing(store, job) as deal:
        own = deal.seats[seat]
        if deal.frozen is not None and seat not in deal.frozen:
            raise RefusedError(f"the job went on without this owner at its deadline. {NEW_JOB}")
        if own.bound and own.tag != tag:
            raise RefusedError(
                f"this owner has entered the open job with other rows, and those stand. {NEW_JOB}"
            )
        own.tag = tag
    return OwnerKey(job=deal.job, assured=deal.assured, secret=own.secret)


def confirm(store: Store, job: str, seat: int, tag: str, class_rows: list[int]) -> None:
    with Deal.editing(store, job) as deal:
        own = deal.seats[seat]
        if own.tag != tag:
            raise RefusedError("this owner is running twice at once, with different rows")
        own.bound, own.class_rows = True, class_rows


def freeze(store: Store, request: FrozenSet) -> bytes:
    """The key for the sum over one set of owners, which is stored first and never changes.

    The difference between the keys of two sets would decrypt a single owner's upload.
    """
    seats = sorted(set(request.seats))
    with Deal.editing(store, request.job) as deal:
        if deal.frozen not in (None, seats):
            raise RefusedError(
                "it has given this job's key for another set of owners, and gives no second one"
            )
        if len(seats) < MIN_OWNERS:
            raise RefusedError(f"a key is for at least {MIN_OWNERS} owners")
        counts = [rows for seat, own in enumerate(deal.seats) if seat in seats and (rows := own.class_rows)]
        if len(counts) < len(seats):
            raise RefusedError("the set holds an owner that has not enrolled")
        if min(map(sum, zip(*counts, strict=True))) < MIN_LEVEL_ROWS:
            raise RefusedError(
                f"a class of the label has under {MIN_LEVEL_ROWS} rows at these owners together, "
                "so the sums would show those rows"
            )
        deal.frozen = seats
    return summing.add_secrets([deal.seats[seat].secret for seat in seats])
