"""A role with several seats, over real TLS."""

import asyncio
from types import SimpleNamespace

import pytest

from runtime.errors import AbortedError, ProtocolError, RefusedError
from runtime.protocol.messages import Message
from runtime.protocol.steps import ForEach, Protocol, Step, seats_of
from runtime.session import hello_of, members_for, open_session
from runtime.store.store import new_token
from runtime.tasks import together
from tests.support.stage import play, stage


class Number(Message):
    value: int


SUMMING = Protocol(
    "summing",
    ("asker", "holder", "helper"),
    (
        ForEach("holder", Step("asker", "holder", Number), Step("holder", "asker", Number)),
        Step("holder", "helper", Number),
        Step("helper", "asker", Number),
    ),
    "sum",
    several=("holder",),
)


async def asker(session):
    """One holder after another, which only `ForEach` allows."""
    replies = {}
    for number, seat in enumerate(session.seats("holder"), 1):
        await session.send(seat, Number(value=number))
        replies[seat] = (await session.receive(seat, Number)).value
    return replies, (await session.receive("helper", Number)).value


async def holder(session):
    square = Number(value=(await session.receive("asker", Number)).value ** 2)
    await session.send("asker", square)
    await session.send("helper", square)
    return session.seat, sorted(session.exchange.links)


async def helper(session):
    numbers = await together(*(session.receive(seat, Number) for seat in session.seats("holder")))
    await session.send("asker", Number(value=sum(number.value for number in numbers)))


def roles(count, **changes):
    return {"asker": asker, **dict.fromkeys(seats_of("holder", count), holder), "helper": helper, **changes}


@pytest.mark.parametrize("count", [1, 2, 5])
def test_each_seat_plays_its_role_and_none_links_to_another(count):
    results, seats = play(SUMMING, roles(count)), seats_of("holder", count)
    squares = {seat: number**2 for number, seat in enumerate(seats, 1)}
    assert results["asker"] == (squares, sum(squares.values()))
    assert [results[seat] for seat in seats] == [(seat, ["asker", "helper"]) for seat in seats]


def test_a_refusal_names_its_seat_and_no_fellow_gets_its_reason():
    heard, listening = [], asyncio.Event()

    async def refuse(session):
        await session.receive("asker", Number)
        await listening.wait()
        raise RefusedError("no")

    async def listen(session):
        listening.set()
        try:
            await holder(session)
            await asyncio.Event().wait()
        finally:
            heard.append(session.exchange.error.message)

    with pytest.raises(AbortedError, match="the holder2 refused: no"):
        play(SUMMING, roles(2, holder1=listen, holder2=refuse))
    assert heard == ["the holder2 refused: its reason is not passed on"]


def test_the_reason_is_not_lost_to_a_copy_that_comes_first(monkeypatch):
    monkeypatch.setattr("runtime.net.exchange.CLOSE_S", 60)  # How long a copy waits for the original.

    def delay(session):
        """Its abort leaves for the asker only once the first holder has passed on its own copy."""
        link = session.exchange.links["asker"]
        close = link.close

        async def close_late(abort):
            while not first.exchange.finished:
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.05)  # The copy is on its way. Either order must pass.
            await close(abort)

        link.close = close_late

    async def refuse_slowly(session):
        await session.receive("asker", Number)
        await first.began.wait()
        delay(session)
        raise RefusedError("no")

    async def remembered(session):
        first.exchange = session.exchange
        first.began.set()
        await holder(session)

    async def helper_that_is_slow_too(session):
        delay(session)
        await helper(session)

    first = SimpleNamespace(began=asyncio.Event())
    with pytest.raises(AbortedError, match="the holder2 refused: no"):
        play(SUMMING, roles(2, holder1=remembered, holder2=refuse_slowly, helper=helper_that_is_slow_too))


def test_the_opener_chooses_who_sits_where_and_each_must_have_pinned_its_fellows():
    async def main():
        async with stage(SUMMING, roles(3), list(roles(3))) as parties:
            del parties["holder3"].trust.names[parties["holder2"].trust.own.fingerprint]
            async with open_session(parties["asker"], SUMMING, ["holder3", "holder1"]) as session:
                assert session.peers == {"holder1": "holder3", "holder2": "holder1", "helper": "helper"}
                await asker(session)
            with pytest.raises(
                AbortedError, match=r"holder1 refused: it has not pinned .* holder2"
            ) as caught:
                async with open_session(parties["asker"], SUMMING, ["holder3", "holder2"]):
                    pass
            assert caught.value.hint == 'the holder1 is the peer "holder3".'

    asyncio.run(main())


def test_no_seat_may_be_passed_over():
    async def hasty(session):
        await session.send("holder1", Number(value=1))
        await session.receive("holder1", Number)

    with pytest.raises(ProtocolError, match=r"asker finished early.*Number from asker"):
        play(SUMMING, roles(2, asker=hasty))


@pytest.mark.parametrize(
    "change",
    [
        lambda members: {**members, "holder2": members["holder1"]},
        lambda members: {**members, "holder4": "0" * 64},
        lambda members: {**members, "helper2": "0" * 64},
        lambda members: {**members, "holder1": members["helper"], "helper": members["holder1"]},
    ],
    ids=["one party twice", "a gap", "a second helper", "another role's seat"],
)
def test_seats_that_the_protocol_does_not_allow_are_refused(change):
    async def main():
        async with stage(SUMMING, roles(2), list(roles(2))) as parties:
            party = parties["asker"]
            hello = hello_of(party, SUMMING, new_token(), change(members_for(party, SUMMING)))
            await party.dialer.dial(party.config, party.trust, "holder1", hello)

    with pytest.raises(AbortedError, match="members of the session"):
        asyncio.run(main())
