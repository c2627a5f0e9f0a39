"""Who waits, who goes ahead and who is refused, when a service has more work than room."""

import asyncio
import contextlib
import os
import shutil
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from runtime.capacity import MB, Capacity
from runtime.compute import usage, workers
from runtime.compute.processes import ProcessPool
from runtime.config.schema import Limits, WorkerSettings
from runtime.errors import AbortedError
from runtime.net import exchange
from runtime.protocol.messages import Message, Words
from runtime.protocol.steps import ForEach, Protocol, Repeat, Step
from runtime.session import open_session
from runtime.tasks import cancel, together
from tests.support.stage import stage


class Need(Message):
    memory_mb: int = 0
    stored_mb: int = 0
    name: str = ""


class Served(Message):
    pass


class Done(Message):
    pass


class Rows(Message):
    rows: Words


ROLES = "asker", "server"
BATCH = Protocol("batch", ROLES, (Step(*ROLES, Need), Step("server", "asker", Served)), "batch")
UPLOAD = Protocol("upload", ROLES, (Step(*ROLES, Rows, streamed=True),), "upload")
OPEN = Protocol("open", ROLES, (Repeat("", *BATCH.table), Step(*ROLES, Done)), "open")
SEVERAL = Protocol(
    "several",
    (*ROLES, "helper"),
    (
        ForEach("server", Step(*ROLES, Need), Step("server", "helper", Served)),
        Step("helper", "asker", Served),
    ),
    "several",
    several=("server",),
)


def run(test):
    asyncio.run(asyncio.wait_for(test, 60))


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


async def ask(party, **need):
    async with open_session(party, BATCH) as session:
        await session.send("server", Need(**need))
        await session.receive("server", Served)


class Gated:
    """Sessions take what they ask for, and hold it until their gate is opened."""

    def __init__(self, *names):
        self.gates, self.started = {name: asyncio.Event() for name in names}, []

    async def __call__(self, session):
        need = await session.receive("asker", Need)
        await session.reserve(need.memory_mb * MB, need.stored_mb * MB)
        self.started.append(need.name)
        if gate := self.gates.get(need.name):
            await gate.wait()
        await session.send("asker", Served())


@pytest.fixture
def quick_ticks(monkeypatch):
    monkeypatch.setattr(exchange, "TICK_S", 0.05)


def test_a_session_waits_for_memory_and_one_that_can_never_fit_is_refused():
    async def main():
        server = Gated("first")
        async with stage(BATCH, {"server": server}, memory_mb=500) as parties:
            asker, capacity = parties["asker"], parties["server"].capacity
            first = asyncio.create_task(ask(asker, memory_mb=300, name="first"))
            await until(lambda: server.started)
            second = asyncio.create_task(ask(asker, memory_mb=300, name="second"))
            await until(lambda: capacity.queued)
            with pytest.raises(
                AbortedError, match=r"632 MB of memory, and it has 500 MB.*memory_mb"
            ) as caught:
                await ask(asker, memory_mb=600)
            assert caught.value.refused and server.started == ["first"]
            server.gates["first"].set()
            await asyncio.gather(first, second)
            await until(lambda: not capacity.reserved)

    run(main())


def test_a_wait_has_a_limit_and_the_refusal_says_what_is_taken():
    async def main():
        server = Gated("first")
        async with stage(BATCH, {"server": server}, running=1, queue_s=0, memory_mb=500) as parties:
            first = asyncio.create_task(ask(parties["asker"], memory_mb=68, name="first"))
            await until(lambda: server.started)
            with pytest.raises(
                AbortedError, match=r"1 of its 1 places.*100 MB of its 500 MB.*queue_s"
            ) as caught:
                await ask(parties["asker"])
            assert not caught.value.refused
            await cancel(first)

    run(main())


def test_one_peer_gets_half_and_a_large_session_is_not_starved():
    async def main():
        capacity = Capacity(lambda: Limits(running=4, memory_mb=1000), None, None)
        links, tasks = {}, {}

        async def come(name, megabytes):
            links[name] = type("Idle", (), {"draining": False, "unread": 0})()
            tasks[name] = asyncio.create_task(capacity.admit(links[name], name[0], megabytes * MB, 0))
            await asyncio.sleep(0)

        async def leave(*names):
            for name in names:
                await tasks.pop(name)
                capacity.release(links[name])

        for name, megabytes in {
            "a1": 50,
            "a2": 50,
            "a3": 50,
            "b1": 300,
            "b2": 300,
            "c1": 900,
            "d1": 50,
        }.items():
            await come(name, megabytes)
        assert [name for name, task in tasks.items() if task.done()] == ["a1", "a2", "b1"]
        await leave("a1", "a2", "b1")
        assert (capacity.reserved, capacity.queued) == (350 * MB, 2)
        await leave("a3", "b2")
        assert (capacity.reserved, capacity.queued) == (950 * MB, 0)

    run(main())


def test_memory_stays_reserved_while_a_thread_of_an_aborted_session_runs():
    started, gate, records = threading.Event(), threading.Event(), []

    async def compute(session):
        await session.reserve(0)
        await session.party.workers.run(lambda: (started.set(), gate.wait(60)))

    async def main():
        async with stage(BATCH, {"server": compute}) as parties:
            parties["server"].observers.append(records.append)
            asking = asyncio.create_task(ask(parties["asker"]))
            await until(started.is_set)
            await cancel(asking)
            await until(lambda: records)
            for _ in range(10):
                await asyncio.sleep(0)
            assert parties["server"].capacity.reserved
            gate.set()
            await until(lambda: not parties["server"].capacity.reserved)

    run(main())


def test_what_queued_sessions_have_sent_is_bounded():
    async def hold(session):
        await session.reserve(0)
        await asyncio.Event().wait()

    async def upload(party, words):
        async with open_session(party, UPLOAD) as session:
            await session.with_("server").send_array(Rows, np.zeros(words, np.uint64))

    async def main():
        async with stage(UPLOAD, {"server": hold}, memory_mb=40, drain_s=0) as parties:
            first = asyncio.create_task(upload(parties["asker"], 1))
            await until(lambda: parties["server"].capacity.reserved)
            with pytest.raises(AbortedError, match="its queue is full"):
                await upload(parties["asker"], 1 << 20)
            await cancel(first)

    run(main())


def test_stored_bytes_and_running_sessions_count_against_a_peers_disk(monkeypatch):
    async def main():
        server = Gated("first")
        async with stage(BATCH, {"server": server}, stored_mb=100) as parties:
            asker, store = parties["asker"], parties["server"].store
            for shelf, megabytes in ((("joins", "asker"), 30), (("joins", "other"), 90)):
                with (store.shelf(*shelf).add("one").path / "cells.rows").open("wb") as file:
                    file.truncate(megabytes * MB)
            first = asyncio.create_task(ask(asker, stored_mb=50, name="first"))
            await until(lambda: server.started)
            with pytest.raises(AbortedError, match=r"100 MB at most.*80 MB are spent.*add 25 MB.*stored_mb"):
                await ask(asker, stored_mb=25)
            server.gates["first"].set()
            await first
            await ask(asker, stored_mb=69)
            monkeypatch.setattr(shutil, "disk_usage", lambda _path: SimpleNamespace(free=100 * MB))
            with pytest.raises(AbortedError, match="over half of the 100 MB that are free"):
                await ask(asker, stored_mb=60)

    run(main())


def test_sessions_that_reach_two_services_in_opposite_orders_do_not_deadlock():
    reserving, gate = [], asyncio.Event()

    async def serve(session):
        await session.receive("asker", Need)
        reserving.append(session.seat)
        await session.reserve(0)
        await session.send("helper", Served())

    async def help_(session):
        await together(*(session.receive(seat, Served) for seat in session.seats("server")))
        await session.reserve(0)
        await session.send("asker", Served())

    async def ask_both(party, first, second):
        async with open_session(party, SEVERAL) as session:
            await session.send(first, Need())
            await gate.wait()
            await session.send(second, Need())
            await session.receive("helper", Served)

    async def main():
        seats, answers = ["asker", "server1", "server2", "helper"], {"server1": serve, "server2": serve}
        async with stage(SEVERAL, {**answers, "helper": help_}, seats, running=1, queue_s=20) as parties:
            asking = [
                asyncio.create_task(ask_both(parties["asker"], *own)) for own in (answers, seats[2:0:-1])
            ]
            await until(lambda: len(reserving) == 2)
            gate.set()
            await asyncio.gather(*asking)

    run(main())


def test_a_wait_in_a_queue_is_no_idleness_to_any_party(quick_ticks):
    """The helper waits for the asker, which waits for the server."""
    table = Step("server", "asker", Served), Step("asker", "helper", Done), Step("server", "helper", Served)
    protocol = Protocol("chain", SEVERAL.roles, table, "chain")
    told = []

    async def serve(session):
        await session.reserve(0)
        await session.send("asker", Served())
        await session.send("helper", Served())

    async def help_(session):
        await session.receive("asker", Done)
        await session.receive("server", Served)
        await session.reserve(0)

    async def main():
        async with stage(protocol, {"server": serve, "helper": help_}, running=1, idle_s=1) as parties:
            capacity, other = parties["server"].capacity, type("Idle", (), {})()
            await capacity.admit(other, "other", 0, 0)

            def tell(*event, peer):
                """The wait is counted from here, however long the session took to open."""
                told.append((*event, peer))
                asyncio.get_running_loop().call_later(1.8, capacity.release, other)

            parties["asker"].log = SimpleNamespace(info=tell)
            async with open_session(parties["asker"], protocol) as session:
                await session.receive("server", Served)
                await session.send("helper", Done())

    run(main())
    assert told == [("waiting in a peer's queue", "server")]


async def answer_each(session):
    while await session.next_request("asker", Need, Done):
        await session.party.workers.run(int)
        await session.send("asker", Served())


async def ask_once(session):
    await session.send("server", Need())
    await session.receive("server", Served)


def test_an_urgent_session_is_served_while_batch_work_takes_every_thread_and_every_place(monkeypatch):
    monkeypatch.setattr(workers, "_THREADS", 0)
    gate, started = threading.Event(), []

    async def block(session):
        pool = session.party.workers
        started.extend(pool.start(gate.wait, 60) for _ in range(pool.count))
        await asyncio.gather(*started)

    async def main():
        async with stage(BATCH, {"server": block}, urgent=(OPEN, answer_each), sessions=1) as parties:
            batch = asyncio.create_task(ask(parties["asker"]))
            await until(lambda: started)
            try:
                async with asyncio.timeout(30), open_session(parties["asker"], OPEN) as session:
                    await ask_once(session)
                    await session.send("server", Done())
            finally:
                await cancel(batch)
                gate.set()

    run(main())


def test_an_urgent_call_gets_the_next_free_process():
    with contextlib.closing(ProcessPool(1)) as pool:
        held, times = pool._take(urgent=False), {}

        def call(urgent):
            times[urgent] = pool.call((time.monotonic_ns, ()), urgent)

        threads = [threading.Thread(target=call, args=[urgent]) for urgent in (False, True)]
        for thread in threads:
            thread.start()
        run(until(lambda: len(pool._changed._waiters) == 2))
        with pool._changed:
            pool._idle.append(held)
            pool._changed.notify_all()
        for thread in threads:
            thread.join()
    assert times[True] < times[False]


@pytest.mark.parametrize("busy", [False, True])
def test_an_open_link_does_not_hold_up_a_stop(quick_ticks, busy):
    async def keep_open(party, answered):
        async with open_session(party, OPEN) as session:
            await ask_once(session)
            answered.set()
            while busy:
                await ask_once(session)
            await asyncio.Event().wait()

    async def main():
        answered = asyncio.Event()
        async with stage(OPEN, {"server": answer_each}, drain_s=600) as parties:
            asking = asyncio.create_task(keep_open(parties["asker"], answered))
            await answered.wait()
        with pytest.raises(AbortedError, match="it is shutting down"):
            await asking

    run(main())


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "700000000", "memory.max": "900000000"}),
        ("0::/a", {"a/memory.max": "800000000", "a/memory.high": "700000000"}),
        ("5:cpu:/x\n4:memory:/docker/1\n0::/", {"memory/memory.limit_in_bytes": "700000000"}),
    ],
)
def test_the_default_memory_follows_the_lowest_cgroup_limit(tmp_path, monkeypatch, groups, files):
    for name, text in {"cgroup": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(usage, "PROCESS", tmp_path)
    monkeypatch.setattr(usage, "CGROUPS", tmp_path)
    assert Capacity(Limits, None, None).memory == 269 * MB


def test_a_sandbox_may_hide_the_peak_and_the_cgroups(tmp_path, monkeypatch):
    real = usage.peak_rss_mb()
    (tmp_path / "status").write_text("Name:\tpython\nVmRSS:\t1000 kB\n")
    monkeypatch.setattr(usage, "PROCESS", tmp_path)
    with contextlib.closing(workers.Workers(WorkerSettings())) as pool:
        assert real / 2 < pool.peak_rss_mb < 1e5
    assert usage.memory_bytes() == os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
