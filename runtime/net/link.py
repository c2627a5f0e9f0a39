"""One websocket between two parties: frames, back-pressure, heartbeats and aborts.

The reader never pauses, or it would miss heartbeats and aborts. Instead a sender may only start a
message while less than a window of its bytes is unconsumed, and the receiver returns credit.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from enum import IntEnum
from typing import Annotated

from aiohttp import ClientError, ClientWebSocketResponse, WSMsgType, web
from pydantic import Field

from runtime.errors import AbortedError, BlindjoinError, LinkError, ProtocolError
from runtime.protocol import messages
from runtime.protocol.messages import MAX_MESSAGE_BYTES, Message
from runtime.protocol.steps import role_of

FRAME_BYTES = 1 << 18
SOCKET_MESSAGE_LIMIT = FRAME_BYTES + 1024
WINDOW_BYTES = 8 << 20
MAX_REASON = 1000
CLOSE_S = 2.0
QUEUED = b"\2"
"""The heartbeat of a service at which the session waits for room."""
STANDING_BY = b"\3"
"""That of an opener which is not busy, but wants its open link kept."""
_MESSAGE_OVERHEAD = 512  # So that a flood of tiny messages fills the window too.

Socket = web.WebSocketResponse | ClientWebSocketResponse


class Frame(IntEnum):
    """The first byte of each websocket message."""

    HELLO = 1
    PART = 2
    MESSAGE = 3
    CREDIT = 4
    HEARTBEAT = 5
    ABORT = 6
    DONE = 7
    TURN = 8


class Abort(Message):
    origin: Annotated[str, Field(pattern=r"^[a-z_0-9]{1,32}$")]
    reason: Annotated[str, Field(max_length=MAX_REASON)]
    refused: bool
    stale: bool

    @classmethod
    def of(cls, error: BlindjoinError, role: str) -> "Abort":
        origin = error.origin if isinstance(error, AbortedError) else role
        return cls(origin=origin, reason=error.reason[:MAX_REASON], refused=error.refused, stale=error.stale)

    def for_seat(self, seat: str) -> "Abort":
        """Seats of one role may be rivals, and a reason may quote a quota or a policy."""
        if seat == self.origin or role_of(seat) != role_of(self.origin):
            return self
        return self.model_copy(update={"reason": "its reason is not passed on", "stale": False})

    def error(self) -> AbortedError:
        reason = "".join(letter if letter.isprintable() else " " for letter in self.reason)
        return AbortedError(self.origin, reason, self.refused, self.stale)


async def _sending(sending: Awaitable[object]) -> None:
    """All who wait for a socket to drain share one future of aiohttp's, so cancelling one cancels all.

    The bytes are in the transport's buffer by then, and the window bounds what can follow them.
    """
    try:
        await sending
    except asyncio.CancelledError:
        if (task := asyncio.current_task()) is None or task.cancelling():
            raise


class Link:
    def __init__(self, socket: Socket, peer: str, drop: Callable[[], None]) -> None:
        self.peer = peer
        self.bytes_sent = 0
        self.silent_ticks = 0
        self.peer_is_busy = False
        self.peer_is_queued = False
        self.peer_stands_by = False
        self.passed_turn = asyncio.Event()
        self._socket = socket
        self._drop = drop
        self._turn = asyncio.Lock()
        self._has_credit = asyncio.Event()
        self._sent_unconsumed = 0
        self._received_uncredited = 0
        self._consumed_uncredited = 0

    @property
    def unread(self) -> int:
        return self._received_uncredited - self._consumed_uncredited

    async def write(self, frame: Frame, body: bytes | memoryview = b"") -> None:
        """A failure is left to the reader, which may yet find the peer's reason for it."""
        self.bytes_sent += 1 + len(body)
        with contextlib.suppress(ConnectionError, ClientError):
            await _sending(self._socket.send_bytes(bytes([frame]) + body))

    async def read(self) -> tuple[int, memoryview]:
        received = await self._socket.receive()
        self.silent_ticks = 0
        if received.type is WSMsgType.BINARY and received.data:
            body = memoryview(received.data)[1:]
            if received.data[0] == Frame.ABORT:
                raise messages.validate(Abort, messages.unpack(body)).error()
            return received.data[0], body
        if received.type in (WSMsgType.BINARY, WSMsgType.TEXT) or (
            received.type is WSMsgType.ERROR and not isinstance(received.data, OSError | ClientError)
        ):
            raise ProtocolError(f"{self.peer} sent a frame that is malformed or over {FRAME_BYTES} bytes")
        raise LinkError(f"the link to {self.peer} was lost before the session finished")

    async def send(self, message: memoryview) -> None:
        if len(message) > MAX_MESSAGE_BYTES:
            raise ProtocolError(f"a message for {self.peer} is over the limit of {MAX_MESSAGE_BYTES} bytes")
        async with self._turn:
            while self._sent_unconsumed >= WINDOW_BYTES:
                self._has_credit.clear()
                await self._has_credit.wait()
            self._sent_unconsumed += len(message) + _MESSAGE_OVERHEAD
            for start in range(0, len(message), FRAME_BYTES):
                end = start + FRAME_BYTES
                await self.write(Frame.PART if end < len(message) else Frame.MESSAGE, message[start:end])

    async def next_message(self) -> bytes | None:
        """Read up to the end of a message, or to the peer's word that it is done (None)."""
        parts: list[memoryview] = []
        while True:
            frame, body = await self.read()
            if frame == Frame.CREDIT and len(body) == 4:
                self._sent_unconsumed -= int.from_bytes(body, "little")
                self._has_credit.set()
            elif frame == Frame.HEARTBEAT:
                self.peer_is_busy |= any(body[:1]) and body[:1] != STANDING_BY
                self.peer_stands_by |= body[:1] == STANDING_BY
                self.peer_is_queued = body[:1] == QUEUED
            elif frame == Frame.TURN:
                self.passed_turn.set()
            elif frame == Frame.DONE and not parts:
                return None
            elif frame == Frame.MESSAGE or (frame == Frame.PART and len(body) == FRAME_BYTES):
                if self._received_uncredited >= WINDOW_BYTES:
                    raise ProtocolError(f"{self.peer} sent more than its window of {WINDOW_BYTES} bytes")
                if len(parts) * FRAME_BYTES + len(body) > MAX_MESSAGE_BYTES:
                    raise ProtocolError(f"{self.peer} sent a message over {MAX_MESSAGE_BYTES} bytes")
                parts.append(body)
                if frame == Frame.MESSAGE:
                    message = b"".join(parts)
                    self._received_uncredited += len(message) + _MESSAGE_OVERHEAD
                    return message
            else:
                raise ProtocolError(f"{self.peer} sent an unexpected frame")

    async def consumed(self, size: int) -> None:
        self._consumed_uncredited += size + _MESSAGE_OVERHEAD
        if self._consumed_uncredited >= WINDOW_BYTES // 4:
            credit, self._consumed_uncredited = self._consumed_uncredited, 0
            self._received_uncredited -= credit
            await self.write(Frame.CREDIT, credit.to_bytes(4, "little"))

    async def close(self, abort: Abort | None = None) -> None:
        """Close politely, so that the last frame is not lost to a reset, but never wait long."""
        try:
            async with asyncio.timeout(CLOSE_S):
                if abort:
                    await self.write(Frame.ABORT, messages.pack(abort))
                socket = self._socket  # It need not drain first: it waits for the peer's reply.
                await _sending(
                    socket.close(drain=False) if isinstance(socket, web.WebSocketResponse) else socket.close()
                )
        except TimeoutError:
            self._drop()
