import copy
import itertools
import re

import pytest

from run_party import CATALOG
from runtime.errors import ProtocolError
from runtime.part import protocols_of
from runtime.protocol.machine import Event, Machine
from runtime.protocol.messages import Message
from runtime.protocol.steps import Group, OneOf, Protocol, Repeat, Step, Together, seated

A, B, C, D, E = (type(name, (Message,), {}) for name in "ABCDE")
SAMPLE = Protocol(
    "sample",
    ("x", "y", "z"),
    (
        Step("x", "y", A),
        Together("", Step("y", "x", B, streamed=True), Step("x", "z", C)),
        Repeat("", Step("x", "y", A), Step("y", "x", D)),
        OneOf("", Step("z", "x", E), Group("nothing")),
    ),
    "sample",
)
EVENTS = {
    "A": ("x", "y"),
    "B": ("y", "x"),
    "B.end": ("y", "x"),
    "C": ("x", "z"),
    "D": ("y", "x"),
    "E": ("z", "x"),
}
PROTOCOLS = [protocol for job in CATALOG.jobs.values() for protocol in protocols_of(job)]


def run(names, *roles):
    machine = Machine(SAMPLE, *roles)
    for name in names.split():
        machine.advance(Event(*EVENTS[name], name))
    machine.finish("x")
    return machine


@pytest.mark.parametrize("names", ["A B.end C", "A B C B B.end E", "A C B.end A D A D", "A C B.end A D E"])
def test_legal_orders_finish(names):
    assert run(names, "x").may_finish


@pytest.mark.parametrize(
    "names",
    ["", "C", "A A", "A C", "A B.end B", "A C C", "A C B A", "A C B.end A", "A C B.end E E", "A C B.end E A"],
)
def test_early_late_repeated_and_missing_messages_are_errors(names):
    with pytest.raises(ProtocolError):
        run(names, "x")


def test_a_link_sees_only_its_own_steps():
    assert run("C E", "x", "z").allowed == []


def test_the_error_names_state_sender_and_message():
    with pytest.raises(
        ProtocolError, match='A from z to y is illegal in state "awaiting A from x" of sample'
    ):
        Machine(SAMPLE, "y").advance(Event("z", "y", "A"))
    with pytest.raises(ProtocolError, match=r"^an unknown message from x"):
        Machine(SAMPLE, "y").advance(Event("x", "y", "secret text"))


def test_just_the_orders_of_a_pattern_written_by_hand_finish():
    legal = re.compile(r"A (B )*(C (B )*B.end|B.end C)( A D)*( E)?")
    for length in range(6):
        for rest in itertools.product(EVENTS, repeat=length):
            order = "A", *rest
            try:
                finished = bool(run(" ".join(order), "x"))
            except ProtocolError:
                finished = False
            assert finished == bool(legal.fullmatch(" ".join(order))), order


def graph(entry, roles):
    """The oracle: arrows (place, event or None, place) from "in" to "out", as in Thompson's construction."""
    if isinstance(entry, Step):
        event = entry.sender, entry.receiver, entry.message.__name__
        if not set(roles) <= set(event[:2]):
            return [("in", None, "out")]
        if entry.streamed:
            return [("in", event, "in"), ("in", (*event[:2], f"{event[2]}.end"), "out")]
        return [("in", event, "out")]
    parts = [graph(inner, roles) for inner in entry.entries]
    if isinstance(entry, Together):  # A place in each part at once, of which one moves.
        parts = [*map(smallest, parts)]
        arrows = [("in", None, ("in",) * len(parts)), (("out",) * len(parts), None, "out")]
        for places in itertools.product(*({"out", *(arrow[0] for arrow in part)} for part in parts)):
            for index, part in enumerate(parts):
                moves = [(event, to) for start, event, to in part if start == places[index]]
                arrows += [(places, own, (*places[:index], to, *places[index + 1 :])) for own, to in moves]
        return arrows
    arrows = [((index, a), event, (index, b)) for index, part in enumerate(parts) for a, event, b in part]
    entries, exits = ([(index, end) for index in range(len(parts))] for end in ("in", "out"))
    if isinstance(entry, OneOf):
        links = [("in", place) for place in entries] + [(place, "out") for place in exits]
    elif isinstance(entry, Repeat):
        links = [*zip(["in", *exits], [*entries, "in"], strict=True), ("in", "out")]
    else:
        links = zip(["in", *exits], [*entries, "out"], strict=True)
    return arrows + [(start, None, to) for start, to in links]


def reached(arrows, places, event):
    """By one arrow with `event`, and then any without."""
    found, new = set(), {to for start, own, to in arrows if start in places and own == event}
    while new:
        found |= new
        new = {to for start, own, to in arrows if start in new and own is None} - found
    return frozenset(found)


def smallest(arrows):
    """The same orders with the fewest places, so that their products stay small: Moore's minimisation."""
    arrows = [("before", "start", "in"), *arrows]
    first, moves = reached(arrows, {"before"}, "start"), {}
    waiting = [first]
    while waiting:
        if (places := waiting.pop()) not in moves:
            events = {event for start, event, _ in arrows if start in places and event}
            moves[places] = {event: reached(arrows, places, event) for event in sorted(events)}
            waiting += moves[places].values()
    classes, before = {places: "out" in places for places in moves}, 0
    while before < (before := len({*classes.values()})):
        numbers = {}
        marks = {own: (classes[own], *((e, classes[to]) for e, to in moves[own].items())) for own in moves}
        classes = {own: numbers.setdefault(mark, len(numbers)) for own, mark in marks.items()}
    found = {(classes[own], event, classes[to]) for own in moves for event, to in moves[own].items()}
    ends = {(classes[own], None, "out") for own in moves if "out" in own}
    return [("in", None, classes[first]), *found, *ends]


@pytest.mark.parametrize("protocol", [SAMPLE, *PROTOCOLS], ids=lambda protocol: protocol.name)
def test_every_state_of_every_role_and_link_allows_just_what_the_oracle_does(protocol):
    protocol = seated(protocol, tuple(1 + (role in protocol.several) for role in protocol.roles))
    names = {step.message.__name__ + end for step in protocol.steps for end in ("", ".end")}
    assert len({step.message for step in protocol.steps}) * 2 == len(names), "two messages share a name"
    candidates = [
        Event(*pair, name) for pair in itertools.product(protocol.roles, repeat=2) for name in names
    ]
    for roles in [*itertools.combinations(protocol.roles, 1), *itertools.combinations(protocol.roles, 2)]:
        arrows = [("before", "start", "in"), *graph(Group("", *protocol.table), roles)]
        waiting, seen = [(Machine(protocol, *roles), reached(arrows, {"before"}, "start"))], set()
        while waiting:
            machine, places = waiting.pop()
            if (machine._state, places) in seen:
                continue
            seen.add((machine._state, places))
            legal = {event for start, event, _ in arrows if start in places and event}
            assert (set(machine.allowed), machine.may_finish) == (legal, "out" in places)
            assert legal or machine.may_finish
            for event in candidates:
                if event in legal:
                    waiting.append((copy.copy(machine), reached(arrows, places, event)))
                    waiting[-1][0].advance(event)
                elif roles[0] in event[:2]:
                    with pytest.raises(ProtocolError, match=f"{event.message} from {event.sender}"):
                        machine.advance(event)
