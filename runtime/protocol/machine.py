"""The state machine that a protocol's table gives for one role, or for one link.

A state is the set of ways in which the rest of the table may still read (partial derivatives,
Antimirov 1996). A role's machine checks what it sends and takes; a link's machine checks each
message as it arrives, since messages from two peers may overtake each other on the network.
"""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from runtime.errors import ProtocolError
from runtime.protocol.steps import Entry, OneOf, Protocol, Repeat, Step, Together

END = ".end"


class Event(NamedTuple):
    sender: str
    receiver: str
    message: str


class _Fork(NamedTuple):
    kind: Literal["repeat", "together", "one of"]
    branches: tuple["_Rest", ...]


_Rest = tuple[Event | _Fork, ...]
_State = frozenset[_Rest]


def _project(entry: Entry, roles: frozenset[str]) -> _Rest:
    """The part of `entry` that all of `roles` take part in."""
    if isinstance(entry, Step):
        if not roles <= {entry.sender, entry.receiver}:
            return ()
        event = Event(entry.sender, entry.receiver, entry.message.__name__)
        if entry.streamed:
            return _Fork("repeat", ((event,),)), event._replace(message=event.message + END)
        return (event,)
    branches = tuple(_project(inner, roles) for inner in entry.entries)
    if isinstance(entry, Together):
        return (_Fork("together", branches),)
    if isinstance(entry, OneOf):
        return (_Fork("one of", branches),)
    sequence = sum(branches, ())
    return (_Fork("repeat", (sequence,)),) if isinstance(entry, Repeat) else sequence


def _may_skip(item: Event | _Fork) -> bool:
    if isinstance(item, Event):
        return False
    skippable = (all(map(_may_skip, branch)) for branch in item.branches)
    return item.kind == "repeat" or (all(skippable) if item.kind == "together" else any(skippable))


def _moves(rest: _Rest) -> Iterator[tuple[Event, _Rest]]:
    if not rest:
        return
    head, tail = rest[0], rest[1:]
    if isinstance(head, Event):
        yield head, tail
        return
    for index, branch in enumerate(head.branches):
        for event, left in _moves(branch):
            if head.kind == "together":
                left = (_Fork("together", (*head.branches[:index], left, *head.branches[index + 1 :])),)
            yield event, left + (rest if head.kind == "repeat" else tail)
    if _may_skip(head):
        yield from _moves(tail)


@lru_cache(maxsize=4096)  # Seats that interleave have more states than a service should remember.
def _transitions(state: _State) -> dict[Event, _State]:
    following: dict[Event, _State] = {}
    for rest in state:
        for event, left in _moves(rest):
            following[event] = following.get(event, frozenset()) | {left}
    return following


@cache
def _start(protocol: Protocol, roles: frozenset[str]) -> _State:
    return frozenset({sum((_project(entry, roles) for entry in protocol.table), ())})


class Machine:
    def __init__(self, protocol: Protocol, *roles: str) -> None:
        self._protocol = protocol
        self._state = _start(protocol, frozenset(roles))

    @property
    def allowed(self) -> list[Event]:
        return sorted(_transitions(self._state))

    @property
    def may_finish(self) -> bool:
        return any(all(map(_may_skip, rest)) for rest in self._state)

    @property
    def state(self) -> str:
        due = " or ".join(f"{event.message} from {event.sender}" for event in self.allowed)
        return f'state "{f"awaiting {due}" if due else "finished"}" of {self._protocol.name}'

    def advance(self, event: Event) -> None:
        following = _transitions(self._state).get(event)
        if following is None:
            # A name that the table lacks is a peer's own text, and is not repeated.
            names = {step.message.__name__ for step in self._protocol.steps}
            name = event.message if event.message.removesuffix(END) in names else "an unknown message"
            raise ProtocolError(f"{name} from {event.sender} to {event.receiver} is illegal in {self.state}")
        self._state = following

    def finish(self, role: str) -> None:
        if not self.may_finish:
            raise ProtocolError(f"{role} finished early, in {self.state}")
