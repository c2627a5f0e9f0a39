"""The table in which a protocol declares its exchange. Machines and diagrams are derived from it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from runtime.messages import Message

if TYPE_CHECKING:
    from runtime.config import Config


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
    terms: Callable[["Config"], Terms] = lambda _config: {}
    """Settings that must be equal wherever both ends of a link state them."""

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        return tuple(walk(Group(self.name, *self.table)))

    def partners(self, role: str) -> list[str]:
        pairs = [{step.sender, step.receiver} for step in self.steps]
        return [other for other in self.roles if other != role and {role, other} in pairs]

    def dials(self, role: str, other: str) -> bool:
        return other in self.partners(role) and self.roles.index(role) < self.roles.index(other)
