"""What a role's code sees of a session: typed sends and receives, checked by the state machine."""

import math
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from runtime import messages
from runtime.errors import ProtocolError
from runtime.exchange import Exchange
from runtime.machine import END
from runtime.messages import M, Message
from runtime.report import StepRecord
from runtime.tasks import as_async

if TYPE_CHECKING:
    from runtime.party import Party

CHUNK_BYTES = 1 << 20
N = TypeVar("N", bound=Message)
S = TypeVar("S", bound=np.generic)


@dataclass(frozen=True)
class Session:
    party: "Party"
    id: str
    """Chosen by the party that opened the session: a label, and no source of randomness."""
    peers: dict[str, str]
    """For each other role, that peer's name in this party's config."""
    record: StepRecord
    exchange: Exchange

    def with_(self, role: str) -> "Channel":
        return Channel(self, role)

    async def send(self, role: str, message: Message) -> None:
        await self.exchange.put(role, type(message).__name__, self.exchange.next_round, message.__dict__)

    @overload
    async def receive(self, role: str, kind: type[M], /) -> M: ...
    @overload
    async def receive(self, role: str, kind: type[M], other: type[N], /) -> M | N: ...
    async def receive(self, role: str, *kinds: type[Message]) -> Message:
        named = {kind.__name__: kind for kind in kinds}
        envelope = await self.exchange.take(role, named.__contains__)
        return messages.validate(named[envelope.name], envelope.fields)

    async def finish(self) -> None:
        """Return once every party has done its part. Runs by itself when a role's code returns."""
        await self.exchange.finish()


@dataclass(frozen=True)
class Channel:
    """A session as seen with one peer. Two-party blocks are written against this."""

    session: Session
    peer: str

    @property
    def party(self) -> "Party":
        return self.session.party

    async def send(self, message: Message) -> None:
        await self.session.send(self.peer, message)

    async def receive(self, kind: type[M]) -> M:
        return await self.session.receive(self.peer, kind)

    async def send_stream(self, kind: type[M], stream: Iterable[M] | AsyncIterable[M]) -> None:
        """Waits whenever the peer is a window behind. A whole stream counts as one round."""
        exchange = self.session.exchange
        round_number = 0
        async for message in as_async(stream):
            round_number = round_number or exchange.next_round
            await exchange.put(self.peer, kind.__name__, round_number, message.__dict__)
        await exchange.put(self.peer, kind.__name__ + END, round_number or exchange.next_round, {})

    async def receive_stream(self, kind: type[M]) -> AsyncIterator[M]:
        names = {kind.__name__, kind.__name__ + END}
        while (
            envelope := await self.session.exchange.take(self.peer, names.__contains__)
        ).name == kind.__name__:
            yield messages.validate(kind, envelope.fields)

    async def send_blocks(
        self, kind: type[Message], blocks: Iterable[NDArray[Any]] | AsyncIterable[NDArray[Any]]
    ) -> None:
        """Stream the rows of `blocks`, in chunks, as a message type whose one field is an array."""
        [field] = kind.model_fields

        async def chunks() -> AsyncIterator[Message]:
            async for block in as_async(blocks):
                rows = max(1, CHUNK_BYTES // max(1, block.itemsize * math.prod(block.shape[1:])))
                for start in range(0, len(block), rows):
                    yield kind(**{field: block[start : start + rows]})

        await self.send_stream(kind, chunks())

    async def receive_blocks(
        self, kind: type[Message], shape: tuple[int, ...]
    ) -> AsyncIterator[NDArray[Any]]:
        """The chunks of a stream that must add up to exactly `shape`."""
        [field] = kind.model_fields
        misfit = ProtocolError(f"{kind.__name__} from {self.peer} does not add up to shape {shape}")
        left = shape[0]
        async for message in self.receive_stream(kind):
            block: NDArray[Any] = getattr(message, field)
            if block.shape[1:] != shape[1:] or not 0 < len(block) <= left:
                raise misfit
            left -= len(block)
            yield block
        if left:
            raise misfit

    async def send_array(self, kind: type[Message], array: NDArray[Any]) -> None:
        await self.send_blocks(kind, [array])

    async def receive_array(self, kind: type[Message], shape: tuple[int, ...], dtype: type[S]) -> NDArray[S]:
        """Memory grows with what has arrived, never with what was announced."""
        received = bytearray()
        async for block in self.receive_blocks(kind, shape):
            received += block.reshape(-1).view(np.uint8).data
        return np.frombuffer(received, dtype).reshape(shape)
