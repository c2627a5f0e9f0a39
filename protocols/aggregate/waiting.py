"""How the services wait for owners."""

import asyncio
import contextlib

TICK_S = 2.0
"""How often a service looks at its deadlines, and tells a waiting owner how things stand."""


async def pause(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
