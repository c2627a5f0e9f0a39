"""The authority's record of its job's keys: which owner has which, and the one sum that gets a key."""

from typing import Any, ClassVar

from pydantic import BaseModel, Field

from protocols.aggregate.keys.schema_agreement import Agreement
from protocols.aggregate.records import JobRecord, of_first_release
from protocols.aggregate.schema import NO_SUPPORT, Support
from protocols.aggregate.settings import AUTHORITY, MAX_OWNERS, MIN_OWNERS, OWNER, AuthoritySettings
from protocols.aggregate.steps import ClassRows, FrozenSet, Job, OwnerKey
from protocols.aggregate.sums import Layout
from protocols.crypto import summing
from protocols.tables.encode.encoding import MIN_LEVEL_ROWS
from runtime.errors import RefusedError
from runtime.party import Party
from runtime.store.store import Store, new_token

NEW_JOB = f"For a new job, run all owners together, or change aggregate.job at the {AUTHORITY}"
_VOID_JOBS = 1000


class Seat(BaseModel):
    owner: str
    """The fingerprint of its certificate."""
    secret: bytes
    tag: str | None = None
    bound: bool = False
    """The schema rests on these rows, or their owner may have encrypted them: they cannot be swapped."""
    class_rows: list[int] | None = None
    covered: bool = True
    """It may have kept a small group that only other owners' rows hide."""


class Member(BaseModel):
    class_rows: list[int]
    covered: bool
    lacks: list[int] = Field(default_factory=list)
    """The lists of its job's `vouchers` that it is not in."""


Members = dict[str, Member]
"""The owners of a sum, by their fingerprints."""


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
    return [
        owners_of(party),
        party.config.section(AuthoritySettings).model_dump_json(exclude={"wait_s", "forget"}),
    ]


class Deal(JobRecord):
    place: ClassVar[str] = "deal"
    migrations = (lambda document, _path: of_first_release(document),)

    recipe: list[Any]
    job: Job
    assured: list[Support]
    vouchers: list[list[int]] = Field(default_factory=list)
    seats: list[Seat]
    frozen: list[int] | None = None
    earlier: dict[str, Members] = Field(default_factory=dict)
    """Each earlier job whose key the cloud got."""
    void: list[str] = Field(default_factory=list)
    """The last ones whose key it did not get."""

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
        return cls(
            id=job.id,
            recipe=recipe,
            job=job,
            assured=agreement.assured,
            vouchers=agreement.vouchers,
            seats=seats,
        )

    def succeed(self, store: Store) -> None:
        """Take the place of the stored job."""
        with store.ledger.transaction():
            if last := self.load(store):
                self.earlier = last.earlier | ({last.id: last.members(last.frozen)} if last.frozen else {})
                self.void = (last.void + [last.id] * (not last.frozen))[-_VOID_JOBS:]
            self.save(store)

    def members(self, seats: list[int]) -> Members:
        """Those of them that have enrolled."""
        vouchers = [*map(set, self.vouchers)]
        return {
            own.owner: Member(
                class_rows=own.class_rows,
                covered=own.covered,
                lacks=[number for number, holders in enumerate(vouchers) if seat not in holders],
            )
            for seat, own in enumerate(self.seats)
            if seat in seats and own.class_rows
        }

    def remembered(self, forgotten: list[str]) -> dict[str, Members]:
        return {job: members for job, members in self.earlier.items() if job not in forgotten}

    def differs(self, tags: dict[int, str]) -> bool:
        return any(self.seats[seat].tag not in (None, tag) for seat, tag in tags.items())


def admit(store: Store, job: str, seat: int, tag: str, together: int, forgotten: list[str]) -> OwnerKey:
    with Deal.editing(store, job) as deal:
        own = deal.seats[seat]
        if deal.frozen is not None and seat not in deal.frozen:
            raise RefusedError(f"the job went on without this owner at its deadline. {NEW_JOB}")
        if own.bound and own.tag != tag:
            raise RefusedError(
                f"this owner has entered the open job with other rows, and those stand. {NEW_JOB}"
            )
        own.tag = tag
    assured = deal.assured
    # The difference from a job without this owner is its sums alone, where nobody covers its small groups.
    if any(own.owner not in members for members in deal.remembered(forgotten).values()):
        assured = [NO_SUPPORT] * len(assured)
    return OwnerKey(job=deal.job, assured=assured, secret=own.secret, void=deal.void, together=together)


def confirm(store: Store, job: str, seat: int, tag: str, classes: ClassRows) -> None:
    with Deal.editing(store, job) as deal:
        own = deal.seats[seat]
        if own.tag != tag:
            raise RefusedError("this owner is running twice at once, with different rows")
        own.bound, own.class_rows, own.covered = True, classes.rows, classes.covered


def _class_rows(members: list[Member]) -> list[int]:
    return [sum(rows) for rows in zip(*(member.class_rows for member in members), strict=True)]


def _uncovered(members: list[Member]) -> bool:
    """Whether their sum may hold a small group without the ten rows that were to hide it."""
    return any(member.covered for member in members) and (
        len(members) < MIN_OWNERS or bool(set.intersection(*(set(member.lacks) for member in members)))
    )


def _require_hidden_difference(job: str, before: Members, now: Members) -> None:
    """The sums of the owners that joined, less those of the owners that left, must pass the guards too."""
    left = [member for owner, member in before.items() if owner not in now]
    changed = left + [member for owner, member in now.items() if owner not in before]
    if _uncovered(left) or any(0 < rows < MIN_LEVEL_ROWS for rows in _class_rows(changed)):
        raise RefusedError(
            f"the owners that joined or left since job {job} have a group of under {MIN_LEVEL_ROWS} rows, "
            "which the difference of the two jobs would show. Go on with that job's owners or, once its sums "
            f"and models are destroyed everywhere, add it to aggregate.forget at the {AUTHORITY}"
        )


def freeze(store: Store, request: FrozenSet, forgotten: list[str]) -> bytes:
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
        if len(members := deal.members(seats)) < len(seats):
            raise RefusedError("the set holds an owner that has not enrolled")
        if min(_class_rows(list(members.values()))) < MIN_LEVEL_ROWS:
            classes = deal.job.table.label.levels
            few = "a class of the label has" if classes else "the label varies (as a count above 0 does) in"
            raise RefusedError(
                f"{few} under {MIN_LEVEL_ROWS} rows at these owners together, "
                "so the sums would show those rows"
            )
        if _uncovered(list(members.values())):
            raise RefusedError(
                "these owners have kept small groups that only a missing owner's rows can hide. Wait for it, "
                f"or take it out of the {AUTHORITY}'s peers and run the others again"
            )
        for job, before in deal.remembered(forgotten).items():
            _require_hidden_difference(job, before, members)
        deal.frozen = seats
    longest = summing.ciphertext_count(Layout(deal.job, 1, "logistic", own_fit=True).entries)
    return summing.add_secrets([deal.seats[seat].secret for seat in seats], longest, deal.job.first_release)
