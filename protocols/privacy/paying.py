"""Paying for a model or a profile: after every service has admitted it, and before any noise is drawn.

A budget is never refunded, so a refusal for want of memory must come first.
"""

from collections.abc import Iterable

from protocols.privacy import budget
from protocols.privacy.accounting import Cost
from protocols.roles import CLIENT, CLOUD, PROVIDER
from runtime.protocol.messages import Message
from runtime.protocol.steps import Group, Step
from runtime.session import Session


class Ready(Message):
    """The cloud takes the session, and every service has room for it, so the sides may charge."""


class Charged(Message):
    """From a provider: it has charged. From the client: every side has."""


STEPS = Group("", Step(CLOUD, PROVIDER, Ready), Step(PROVIDER, CLIENT, Charged), Step(CLIENT, CLOUD, Charged))


async def at_cloud(session: Session) -> None:
    for seat in session.seats(PROVIDER):
        await session.send(seat, Ready())
    await session.receive(CLIENT, Charged)


async def at_provider(session: Session, cost: Cost, others: Iterable[str] = ()) -> None:
    await session.receive(CLOUD, Ready)
    await budget.charge_with_quota(session, 0, cost, others)
    await session.send(CLIENT, Charged())


async def at_client(session: Session, cost: Cost) -> None:
    seats = session.seats(PROVIDER)
    for seat in seats:
        await session.receive(seat, Charged)
    await budget.charge(session.party, [session.peers[seat] for seat in seats], cost)
    await session.send(CLOUD, Charged())
