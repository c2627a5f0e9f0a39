"""The table in which a protocol declares its exchange. Machines and diagrams are derived from it."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from string import digits

from runtime.config.schema import Config
from runtime.protocol.messages import Message

MAX_SEATS = 16


@dataclass(frozen=True)
class Step:
    """One message or, if streamed, any number of them and then an end mark."""

    sender: str
    receiver: str
    message: type[Message]
    streamed: bool = False


class Group:
    """A named sub-protocol: its entries, in order."""

    def __init__(self, title: str, *entries: "Entry") -> None:
        self.title = title
        self.entries = entries


class Repeat(Group):
    """Its entries in order, any number of times, or never."""


class Together(Group):
    """All of its entries, interleaved in any way."""


class OneOf(Group):
    """Exactly one of its entries. An empty `Group` among them makes the rest optional."""


class ForEach(Group):
    """Its entries in order, once for each seat of the role that is its title. The seats interleave."""


Entry = Step | Group
Terms = Mapping[str, str | int]


def walk(entry: Entry) -> Iterator[Step]:
    if isinstance(entry, Step):
        yield entry
    else:
        for inner in entry.entries:
            yield from walk(inner)


@dataclass(frozen=True, eq=False)
class Protocol:
    name: str
    roles: tuple[str, ...]
    """The first role opens the session. Each role dials the later ones that it shares a step with."""
    table: tuple[Entry, ...]
    step: str
    """The step of the report that its sessions count towards."""
    terms: Callable[[Config], Terms] = lambda _config: {}
    """Settings that must be equal wherever both ends of a link state them, each towards the other."""
    several: tuple[str, ...] = ()
    """The roles that may have more than one seat. A step outside `ForEach` is then taken with each."""

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        return tuple(walk(Group(self.name, *self.table)))

    def partners(self, role: str) -> list[str]:
        pairs = [{step.sender, step.receiver} for step in self.steps]
        return [other for other in self.roles if other != role and {role, other} in pairs]

    def known_to(self, seat: str) -> list[str]:
        """Its partners, and the other seats of its own role, to which it has no link."""
        partners = self.partners(seat)
        fellows = {other for other in self.roles if role_of(other) == role_of(seat)} - {seat}
        return [other for other in self.roles if other in partners or other in fellows]

    def dials(self, role: str, other: str) -> bool:
        return other in self.partners(role) and self.roles.index(role) < self.roles.index(other)


def seats_of(role: str, count: int) -> list[str]:
    """A lone seat has its role's name. Several are numbered from 1."""
    return [role] if count == 1 else [f"{role}{number}" for number in range(1, count + 1)]


def role_of(seat: str) -> str:
    return seat.rstrip(digits)


def _seated(entry: Entry, seats: Mapping[str, list[str]]) -> Entry:
    if isinstance(entry, Step):
        pairs = [(first, second) for first in seats[entry.sender] for second in seats[entry.receiver]]
        steps = [replace(entry, sender=sender, receiver=receiver) for sender, receiver in pairs]
        return Together("", *steps) if len(steps) > 1 else steps[0]
    if isinstance(entry, ForEach):
        body, role = Group("", *entry.entries), entry.title
        return Together(role, *(_seated(body, {**seats, role: [seat]}) for seat in seats[role]))
    return type(entry)(entry.title, *(_seated(inner, seats) for inner in entry.entries))


@cache
def seated(protocol: Protocol, counts: tuple[int, ...]) -> Protocol:
    """The protocol of one session, with so many seats for each role. Its `roles` are the seats."""
    seats = {role: seats_of(role, count) for role, count in zip(protocol.roles, counts, strict=True)}
    table = tuple(_seated(entry, seats) for entry in protocol.table)
    return replace(protocol, roles=tuple(seat for own in seats.values() for seat in own), table=table)


def seated_as(protocol: Protocol, seats: Collection[str]) -> Protocol | None:
    """The protocol with just these seats, if it allows them."""
    counts = tuple(sum(role_of(seat) == role for seat in seats) for role in protocol.roles)
    for role, count in zip(protocol.roles, counts, strict=True):
        if not 1 <= count <= (MAX_SEATS if role in protocol.several else 1):
            return None
    own = seated(protocol, counts)
    return own if set(own.roles) == set(seats) else None
