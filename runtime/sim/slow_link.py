"""A slower link for simulations: a TCP relay that adds delay and caps bandwidth, with no privileges."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from pydantic import Field

from runtime.settings import Settings
from runtime.tasks import cancel, drain, together

_PIECE_BYTES = 1 << 16
_BACKLOG_S = 0.02


class LinkShape(Settings):
    mbit: float | None = Field(default=None, gt=0)
    """Megabits a second, each way, into and out of each service. By default, no cap."""
    round_trip_ms: float = Field(default=0, ge=0)
    """The delay there and back."""


class _Direction:
    """One way of a service's line. All connections to that service share it."""

    def __init__(self, shape: LinkShape) -> None:
        self._byte_s = 8 / (shape.mbit * 1e6) if shape.mbit else 0.0
        self._delay_s = shape.round_trip_ms / 2000
        self._free_at = 0.0

    async def carry(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        clock = asyncio.get_running_loop().time
        in_flight = asyncio.Queue[tuple[float, bytes] | None](1024)

        async def take() -> None:
            with contextlib.suppress(ConnectionError):
                while piece := await reader.read(_PIECE_BYTES):
                    self._free_at = max(self._free_at, clock()) + len(piece) * self._byte_s
                    await in_flight.put((self._free_at + self._delay_s, piece))
                    await asyncio.sleep(self._free_at - clock() - _BACKLOG_S)
            await in_flight.put(None)

        async def deliver() -> None:
            async for due, piece in drain(in_flight):
                await asyncio.sleep(due - clock())
                writer.write(piece)
                await writer.drain()

        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            await together(take(), deliver())


@contextlib.asynccontextmanager
async def shaped(port: int, shape: LinkShape | None) -> AsyncIterator[int]:
    """Yields the loopback port to dial in place of `port`."""
    if shape is None or (shape.mbit is None and not shape.round_trip_ms):
        yield port
        return
    inward, outward = _Direction(shape), _Direction(shape)
    relays: set[asyncio.Task[None]] = set()

    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            await asyncio.sleep(shape.round_trip_ms / 1000)  # TCP's own handshake.
            service_reader, service_writer = await asyncio.open_connection("127.0.0.1", port)
            await together(inward.carry(reader, service_writer), outward.carry(service_reader, writer))

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        relays.add(task := asyncio.create_task(relay(reader, writer)))
        task.add_done_callback(relays.discard)

    server = await asyncio.start_server(accept, "127.0.0.1", 0)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        await cancel(*relays)
