import asyncio
import contextlib
import math
import os
import signal
import sys

import pytest

from run_party import CATALOG
from runtime.compute import usage
from runtime.compute.workers import Workers
from runtime.config.schema import WorkerSettings
from runtime.errors import BlindjoinError
from tests.support.commands import cli, user_environment
from tests.support.hosts import wait_for


def mapped(workers, function, calls, cost_s):
    async def main():
        return [result async for result in workers.map(function, calls, cost_s)]

    return asyncio.run(main())


@pytest.fixture
def workers():
    with contextlib.closing(Workers(WorkerSettings(count=2))) as workers:
        yield workers


@pytest.mark.parametrize("cost_s", [0, 10])
def test_results_keep_their_order_and_errors_their_type(workers, cost_s):
    sizes = [30_000, 1, 20_000, 2, 3, 4]
    assert mapped(workers, math.factorial, [(size,) for size in sizes], cost_s) == list(
        map(math.factorial, sizes)
    )
    with pytest.raises(ValueError, match="negative"):
        mapped(workers, math.factorial, [(1,), (-1,)], cost_s)


def test_only_large_work_leaves_the_process_and_its_cost_is_counted(workers):
    assert set(mapped(workers, os.getpid, [()] * 4, 0)) == {os.getpid()}
    before = workers.peak_rss_mb
    assert os.getpid() not in mapped(workers, os.getpid, [()] * 4, 10)
    assert workers.peak_rss_mb > before + 5


def test_small_work_follows_large_work_that_is_still_running(workers):
    async def main():
        async with contextlib.aclosing(workers.map(os.getpid, [()] * 8, 10)) as large:
            await anext(large)
            return [pid async for pid in workers.map(os.getpid, [()] * 2, 0.1)]

    assert os.getpid() not in asyncio.run(main())


def test_small_work_takes_the_processes_that_had_a_head_start_and_starts_no_more():
    with contextlib.closing(Workers(WorkerSettings(count=6))) as workers:
        assert set(mapped(workers, os.getpid, [()] * 4, 0.1)) == {os.getpid()}
        workers.head_start([os.getpid.__module__])
        wait_for(lambda: workers.peak_rss_mb > usage.peak_rss_mb() + 5, "a worker")
        wait_for(lambda: os.getpid() not in mapped(workers, os.getpid, [()], 0.01), "its modules")
        assert len(set(mapped(workers, os.getpid, [()] * 100, 0.1))) <= 4


def test_small_work_that_keeps_coming_gets_processes(workers):
    assert mapped(workers, os.getpid, [()], 0.1) == [os.getpid()]
    wait_for(lambda: os.getpid() not in mapped(workers, os.getpid, [()], 0.1), "a worker", 30)


def test_neither_a_worker_nor_a_sealed_client_loads_what_it_does_not_use():
    modules = {module for job in CATALOG.jobs.values() for module in job.worker_modules}
    for imported, unused in (
        (modules, "polars"),
        (["protocols.join.client", "protocols.join.sealed.client"], "numba"),
    ):
        script = f"import sys, {', '.join(imported)}; print({unused!r} in sys.modules)"
        assert cli("-c", script, command=[sys.executable], env=user_environment()).stdout == "False\n"


def test_a_dead_worker_is_an_error_and_is_replaced(workers):
    with pytest.raises(BlindjoinError, match="worker process died"):
        mapped(workers, os._exit, [(1,)], 10)
    assert mapped(workers, abs, [(-1,), (-2,), (-3,)], 10) == [1, 2, 3]


def test_workers_give_way_to_their_party(workers):
    [niceness] = mapped(workers, os.nice, [(0,)], 10)
    assert niceness > os.nice(0) or niceness == 19


def test_what_a_worker_prints_does_not_spoil_its_answer(workers):
    assert mapped(workers, os.write, [(1, b"noise\n")] * 3, 10) == [6] * 3


PARTY = """\
import os, signal, sys, threading, time
from runtime.compute.processes import ProcessPool

pool = ProcessPool(1)
worker = pool.call((os.getpid, ()))
print(worker, flush=True)
"""
PAUSES = """\
def pause():
    while True:
        for how in (signal.SIGSTOP, signal.SIGCONT):
            os.kill(worker, how)
            time.sleep(0.001)

threading.Thread(target=pause, daemon=True).start()
signal.alarm(30)
for _ in range(5):
    assert pool.call((bytes, (1 << 24,))) == bytes(1 << 24)
os.kill(worker, signal.SIGKILL)
"""
INTERRUPT = """\
signal.signal(signal.SIGINT, lambda *_: None)
os.killpg(0, signal.SIGINT)
assert pool.call((os.getpid, ())) == worker
"""
KILL = "os.kill(os.getpid(), signal.SIGKILL)"


@pytest.mark.parametrize(
    ("then", "status"),
    [(PAUSES, 0), (INTERRUPT, 0), (KILL, -signal.SIGKILL)],
    ids=["pause", "ctrl-c", "kill"],
)
def test_signals_leave_no_hang_no_worker_and_no_noise(tmp_path, then, status):
    """A pause cuts a write short. `cli` returns only once the worker too has closed its stderr."""
    (tmp_path / "party.py").write_text(PARTY + then)
    options = {"env": user_environment(PYTHONUNBUFFERED="1"), "start_new_session": True, "timeout": 60}
    done = cli(tmp_path / "party.py", command=[sys.executable], status=status, **options)
    assert len(done.stdout.split()) == 1, "the script ran again in the worker"
    assert done.stderr == ""
