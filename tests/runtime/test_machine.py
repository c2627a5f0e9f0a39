import copy

import pytest

from run_party import CATALOG
from runtime.errors import ProtocolError
from runtime.part import protocols_of
from runtime.protocol.machine import END, Event, Machine
from runtime.protocol.messages import Message
from runtime.protocol.steps import Group, OneOf, Protocol, Repeat, Step, Together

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


@pytest.mark.parametrize("protocol", PROTOCOLS, ids=lambda protocol: protocol.name)
def test_every_state_of_every_role_refuses_all_but_its_own_messages(protocol):
    names = {step.message.__name__ + end for step in protocol.steps for end in ("", END)}
    assert len({step.message for step in protocol.steps}) * 2 == len(names), "two messages share a name"
    for role in protocol.roles:
        pairs = [pair for other in protocol.roles for pair in ((role, other), (other, role))]
        candidates = {Event(*pair, name) for pair in pairs for name in names}
        waiting, seen, used = [Machine(protocol, role)], set(), set()
        while waiting:
            machine = waiting.pop()
            if machine._state in seen:
                continue
            seen.add(machine._state)
            assert machine.allowed or machine.may_finish
            for event in candidates - set(machine.allowed):
                with pytest.raises(ProtocolError, match=f"{event.message} from {event.sender}"):
                    machine.advance(event)
            for event in machine.allowed:
                waiting.append(copy.copy(machine))
                waiting[-1].advance(event)
                used.add((event.sender, event.receiver, event.message.removesuffix(END)))
        own = [step for step in protocol.steps if role in (step.sender, step.receiver)]
        assert used == {(step.sender, step.receiver, step.message.__name__) for step in own}
