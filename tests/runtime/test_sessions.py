"""Sessions over real TLS, with peers that misbehave."""

import asyncio
import socket
import ssl
import time
import tracemalloc

import aiohttp
import numpy as np
import pytest
from aiohttp import web

from runtime.config.schema import endpoint
from runtime.errors import AbortedError, BlindjoinError, InputError, LinkError, RefusedError
from runtime.net import identity, link, listener
from runtime.net.identity import Trust
from runtime.net.link import Frame
from runtime.protocol import messages
from runtime.protocol.messages import Message, Words
from runtime.protocol.steps import Protocol, Step
from runtime.session import hello_of, members_for, open_session
from runtime.store.store import new_token
from tests.support.stage import play, stage


class Question(Message):
    number: int


class Reply(Message):
    number: int


class Rows(Message):
    rows: Words


ASKING = Protocol(
    "asking", ("asker", "server"), (Step("asker", "server", Question), Step("server", "asker", Reply)), "ask"
)
STREAM = Protocol("stream", ("asker", "server"), (Step("asker", "server", Rows, streamed=True),), "stream")
THREE = Protocol(
    "three",
    ("asker", "server", "helper"),
    (Step("asker", "server", Question), Step("server", "helper", Question), Step("helper", "asker", Reply)),
    "three",
)


async def double(session):
    await session.send("asker", Reply(number=2 * (await session.receive("asker", Question)).number))


async def ask(party, number=21):
    async with open_session(party, ASKING) as session:
        await session.send("server", Question(number=number))
        return (await session.receive("server", Reply)).number


async def forever(_session):
    await asyncio.Event().wait()


def staged(test, protocol=ASKING, answer=double, **limits):
    async def main():
        async with stage(
            protocol, dict.fromkeys(protocol.roles, answer), **{"drain_s": 0, **limits}
        ) as parties:
            await asyncio.wait_for(test(parties["asker"]), 60)

    asyncio.run(main())


async def raw_link(party, protocol=ASKING, /, **changes):
    hello = hello_of(party, protocol, new_token(), members_for(party, protocol)).model_copy(update=changes)
    return await party.dialer.dial(party.config, party.trust, "server", hello)


async def last_words(raw):
    with pytest.raises(BlindjoinError) as caught:
        while True:
            await raw.read()
    await raw.close()
    return str(caught.value)


def frame(name, **fields):
    return Frame.MESSAGE, messages.pack([name, 1, fields])


@pytest.mark.parametrize(
    ("frames", "words"),
    [
        ([frame("Reply", number=1)], 'Reply from asker to server is illegal in state "awaiting Question'),
        ([frame("Question", number=1)] * 2, "Question from asker to server is illegal"),
        ([frame("Question", number="1")], "Question is malformed in field number"),
        ([frame("Other")], "an unknown message"),
        ([(Frame.MESSAGE, b"\xc1")], "not msgpack"),
        ([(Frame.DONE, b"")], "asker finished early"),
        ([(99, b"")], "unexpected frame"),
        ([(Frame.PART, b"")], "unexpected frame"),
        ([(Frame.PART, bytes(link.FRAME_BYTES))] * 70, "sent a message over"),
        ([(Frame.MESSAGE, bytes(2 * link.FRAME_BYTES))], "over|lost"),
    ],
)
def test_an_illegal_frame_ends_its_session_and_no_other(frames, words):
    async def test(party):
        raw = await raw_link(party)
        for kind, body in frames:
            await raw.write(kind, body)
        said = await last_words(raw)
        assert any(part in said for part in words.split("|")), said
        assert await ask(party) == 42

    staged(test)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"wire": 1}, "wire versions differ: 2 here, 1 at asker"),
        ({"role": "server"}, "pinned for the role asker, not server"),
        ({"protocol": "other"}, "does not answer other"),
        ({"members": {}}, "members"),
        ({"session": "../../escape"}, "malformed in field session"),
    ],
)
def test_the_handshake_names_what_is_wrong(changes, words):
    async def test(party):
        with pytest.raises(AbortedError, match=words):
            await raw_link(party, **changes)

    staged(test)


def test_differing_settings_are_named():
    protocol = Protocol(ASKING.name, ASKING.roles, ASKING.table, "ask", lambda config: {"side": config.role})

    async def test(party):
        with pytest.raises(AbortedError, match='"side" differs: server at the server, asker at the asker'):
            await raw_link(party, protocol)

    staged(test, protocol)


def test_an_unknown_certificate_is_turned_away(tmp_path):
    async def test(party):
        identity.generate("asker", tmp_path / "new.crt", tmp_path / "new.key")
        files = party.config.identity.model_copy(
            update={"certificate": tmp_path / "new.crt", "key": tmp_path / "new.key"}
        )
        party.trust = Trust(party.config.model_copy(update={"identity": files}))
        with pytest.raises(LinkError, match="does not accept this party's certificate"):
            await ask(party)

    staged(test)


@pytest.mark.parametrize("weakness", ["no certificate", "TLS 1.2"])
def test_only_mutual_tls_13_is_spoken(weakness):
    async def test(party):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if weakness == "TLS 1.2":
            context.load_cert_chain(party.config.identity.certificate, party.config.identity.key)
            context.maximum_version = ssl.TLSVersion.TLSv1_2
        async with aiohttp.ClientSession() as http:
            with pytest.raises(aiohttp.ClientConnectionError):
                await http.ws_connect(f"wss://{party.config.peers['server'].address}/blindjoin", ssl=context)

    staged(test)


def test_callers_without_a_certificate_hold_a_bounded_number_of_sockets(monkeypatch):
    monkeypatch.setattr(listener, "MAX_STRANGERS", 4)

    async def test(party):
        place = endpoint(party.config.peers["server"].address)
        idle = [await asyncio.open_connection(*place) for _ in range(10)]
        assert await ask(party) == 42
        assert [reader.at_eof() for reader, _ in idle] == [True] * 7 + [False] * 3
        for _, writer in idle:
            writer.close()

    staged(test)


def test_a_caller_that_never_starts_tls_is_dropped(monkeypatch):
    monkeypatch.setattr(listener, "HELLO_S", 0.1)

    async def test(party):
        reader, writer = await asyncio.open_connection(*endpoint(party.config.peers["server"].address))
        assert await asyncio.wait_for(reader.read(), 30) == b""
        writer.close()

    staged(test)


def test_a_redirect_is_not_followed():
    paths = []

    async def redirect(request):
        paths.append(request.path)
        return web.Response(status=302, headers={"Location": "/elsewhere"})

    async def main():
        async with stage(ASKING, {"server": double}, connect_s=0.01) as parties:
            context, listening = parties["server"].trust.listening(), socket.create_server(("127.0.0.1", 0))
            async with await asyncio.get_running_loop().create_server(
                web.Server(redirect), sock=listening, ssl=context
            ):
                peers = parties["asker"].config.peers
                address = "{}:{}".format(*listening.getsockname())
                peers["server"] = peers["server"].model_copy(update={"address": address})
                with pytest.raises(LinkError, match="it answered HTTP 302"):
                    await ask(parties["asker"])

    asyncio.run(main())
    assert set(paths) == {"/blindjoin"}


def test_messages_that_wait_take_no_more_memory_than_their_bytes():
    async def test(party):
        raw, bloated = await raw_link(party, STREAM), frame("Rows", rows=[[{}] * 30_000] * 4)
        tracemalloc.start()
        for _ in range(100):
            await raw.write(*bloated)
        assert "more than its window" in await last_words(raw)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 5 * link.WINDOW_BYTES

    staged(test, STREAM, forever)


def test_the_record_says_who_sent_an_abort_whatever_origin_it_names():
    async def main():
        records = []
        async with stage(ASKING, {"server": double}) as parties:
            parties["server"].observers.append(records.append)
            raw = await raw_link(parties["asker"])
            await raw.close(link.Abort(origin="helper", reason="no", refused=True, stale=False))
        assert [(own.error, own.notes["aborted_by"]) for own in records] == [
            ("the helper refused: no", "asker")
        ]

    asyncio.run(main())


def test_a_running_session_cannot_be_entered_again():
    async def test(party):
        session = new_token()
        first = await raw_link(party, session=session)
        with pytest.raises(AbortedError, match="in use"):
            await raw_link(party, session=session)
        await first.write(*frame("Question", number=4))
        assert messages.open_envelope(await first.next_message()).fields == {"number": 8}
        await first.close()

    staged(test)


def test_sessions_past_the_limit_are_refused_and_stalled_ones_delay_nobody():
    async def test(party):
        stalled = [await raw_link(party) for _ in range(2)]
        assert await ask(party) == 42
        await asyncio.sleep(0.2)
        stalled.append(await raw_link(party))
        with pytest.raises(AbortedError, match="limit of 3 sessions"):
            await ask(party)
        await asyncio.gather(*(raw.close() for raw in stalled))

    staged(test, sessions_per_peer=3)


def test_a_silent_peer_counts_as_dead():
    async def test(party):
        assert "asker was silent for 2 s" in await last_words(await raw_link(party))

    staged(test, silence_s=2)


def test_a_live_peer_that_does_nothing_is_dropped():
    async def test(party):
        with pytest.raises(AbortedError, match="asker was idle for 1 s"):
            async with open_session(party, ASKING) as session:
                await forever(session)

    staged(test, idle_s=1)


def test_a_long_computation_is_no_time_out():
    async def slow(session):
        await session.party.workers.run(time.sleep, 3.5)
        await double(session)

    async def test(party):
        assert await ask(party) == 42

    staged(test, answer=slow, silence_s=2, idle_s=1)


def test_a_session_has_a_deadline():
    async def test(party):
        with pytest.raises(BlindjoinError, match="deadline of 1 s"):
            await ask(party)

    staged(test, answer=forever, session_s=1)


def test_a_sender_waits_for_a_slow_receiver():
    sent, lead = [], []
    block = np.arange(1 << 17, dtype=np.uint64)

    def blocks():
        for _ in range(40):
            sent.append(1)
            yield block

    async def sender(session):
        await session.with_("server").send_blocks(Rows, blocks())

    async def receiver(session):
        await asyncio.sleep(0.5)
        async for received in session.with_("asker").receive_blocks(Rows, (40 << 17,)):
            assert np.array_equal(received, block)
            lead.append(len(sent) - len(lead))

    play(STREAM, {"asker": sender, "server": receiver})
    assert len(lead) == 40
    assert max(lead) <= link.WINDOW_BYTES // block.nbytes + 2


def test_a_sender_that_ignores_the_window_is_dropped():
    async def test(party):
        raw = await raw_link(party, STREAM)
        for _ in range(100):
            await raw.write(*frame("Rows", rows=np.zeros(12_000, np.uint64)))
        assert "more than its window" in await last_words(raw)

    staged(test, STREAM, forever)


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (RefusedError("too few"), "the helper refused: too few$"),
        (InputError("private.csv, line 3"), "its own config or input is not usable$"),
        (KeyError("an id"), r"internal error \(KeyError\)$"),
        (OSError(28, "No space left", "/private/path"), "the disk is full$"),
    ],
)
def test_an_abort_reaches_every_party_with_a_reason_that_holds_no_data(error, words):
    async def fail(_session):
        raise error

    async def main():
        records = []
        async with stage(THREE, {"server": forever, "helper": fail}) as parties:
            parties["server"].observers.append(records.append)
            with pytest.raises(AbortedError, match=words) as caught:
                async with open_session(parties["asker"], THREE) as session:
                    await forever(session)
        assert [record.error for record in records] == [str(caught.value)]

    asyncio.run(main())


def test_nobody_finishes_before_everybody_has():
    async def fail_to_store(session):
        await double(session)
        await asyncio.sleep(0.2)
        raise OSError(28, "No space left")

    async def test(party):
        with pytest.raises(AbortedError, match="the disk is full"):
            await ask(party)

    staged(test, answer=fail_to_store)
