import asyncio

from protocols.blocks.locks import Locks
from runtime.tasks import cancel


def test_work_outlasts_its_caller_and_aborted_callers_start_no_more():
    async def main():
        locks, started, release = Locks(), [], asyncio.Event()

        async def work():
            started.append(release.is_set())
            await release.wait()
            return len(started)

        for _ in range(3):
            caller = asyncio.create_task(locks.run_to_end(work, "client"))
            await asyncio.sleep(0.01)
            await cancel(caller)
        assert started == [False]
        release.set()
        assert await locks.run_to_end(work, "client") == 2

    asyncio.run(main())
