import asyncio
import contextlib
import math
import os

import pytest

from runtime.compute.workers import Workers
from runtime.config.schema import WorkerSettings
from runtime.errors import BlindjoinError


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


def test_a_dead_worker_is_an_error_and_is_replaced(workers):
    with pytest.raises(BlindjoinError, match="worker process died"):
        mapped(workers, os._exit, [(1,)], 10)
    assert mapped(workers, abs, [(-1,), (-2,), (-3,)], 10) == [1, 2, 3]
