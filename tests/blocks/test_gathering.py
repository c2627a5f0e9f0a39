"""Concurrent calls share runs, and a caller that leaves costs the others nothing."""

import asyncio

import pytest

from protocols.blocks.sealed.gathering import Gathering


class Runs:
    """Each run waits for the test."""

    def __init__(self, most=5):
        self.started, self.cancelled, self.go = asyncio.Queue(), [], asyncio.Semaphore(0)
        self._gathering = Gathering(self._run, most)

    async def _run(self, requests):
        self.started.put_nowait(requests)
        try:
            await self.go.acquire()
        except asyncio.CancelledError:
            self.cancelled.append(requests)
            raise
        if "bad" in requests:
            raise ValueError
        return [request.upper() for request in requests]

    def call(self, *requests):
        return [asyncio.create_task(self._gathering.call(request)) for request in requests]

    async def finish(self):
        requests = await self.started.get()
        self.go.release()
        return requests


def test_calls_that_come_during_a_run_share_the_next_up_to_its_size():
    async def main():
        runs = Runs()
        calls = runs.call("a")
        assert await runs.started.get() == ["a"]
        calls += runs.call("bc", "de", "f", "g", "too long")
        runs.go.release()
        assert [await runs.finish() for _ in range(3)] == [["bc", "de", "f"], ["g"], ["too long"]]
        assert await asyncio.gather(*calls) == ["A", "BC", "DE", "F", "G", "TOO LONG"]

    asyncio.run(main())


def test_a_failure_reaches_the_callers_of_its_run_alone():
    async def main():
        runs = Runs(4)
        *failing, later = runs.call("bad", "a", "b")
        await runs.finish(), await runs.finish()
        for call in failing:
            with pytest.raises(ValueError):
                await call
        assert await later == "B"

    asyncio.run(main())


def test_a_run_ends_when_its_last_caller_leaves_and_none_is_made_for_one_who_left():
    async def main():
        runs = Runs(2)
        a, b, c, d, e, f = runs.call(*"abcdef")
        assert await runs.started.get() == ["a", "b"]
        a.cancel(), c.cancel()
        await asyncio.wait([a, c])
        runs.go.release()
        assert await b == "B" and await runs.started.get() == ["d", "e"]
        d.cancel(), e.cancel()
        assert await runs.finish() == ["f"] and await f == "F"
        assert runs.cancelled == [["d", "e"]]

    asyncio.run(main())


def test_a_crowd_that_waits_behind_a_lone_call_is_halved():
    async def main():
        runs = Runs(100)
        calls = runs.call("a")
        await runs.started.get()
        calls += runs.call(*"b" * 31)
        runs.go.release()
        assert [len(await runs.finish()) for _ in range(2)] == [16, 15]
        await asyncio.gather(*calls)
        calls = runs.call(*"c" * 31)
        assert len(await runs.finish()) == 31

    asyncio.run(main())
