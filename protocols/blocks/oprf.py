"""The OPRF, by double blinding: H(id)^r from the client, to the provider's k, and 1/r leaves H(id)^k."""

import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import NDArray

from protocols.crypto import curve, x25519
from protocols.crypto.intel import LANES
from protocols.crypto.x25519 import POINT_BYTES, BadPointError, Points
from runtime.errors import ProtocolError
from runtime.party import Party
from runtime.protocol.messages import Message, Octets
from runtime.session import Channel

if TYPE_CHECKING:
    from polars import Series

T = TypeVar("T")
FEW_IDS = 32
"""Work on so few takes a millisecond or two, and a thread would only add to that."""
POINT_CPU_S = {"ipp-crypto": 1e-5, "cryptography": 4.3e-5}[x25519.backend()]  # For one point.


class BlindedIds(Message):
    points: Octets


class TwiceBlindedIds(Message):
    points: Octets


@contextlib.contextmanager
def rejecting_bad_points(peer: str) -> Iterator[None]:
    try:
        yield
    except BadPointError:
        raise ProtocolError(f"{peer} sent a point that is off the curve or of low order") from None


def chunk_rows(count: int) -> int:
    """Small batches go in small chunks, so that each party starts while the one before still works."""
    return min(max(-(-count // (8 * LANES)) * LANES, 256), 8192)


async def map_ids(
    party: Party,
    function: Callable[[list[bytes], bytes], T],
    ids: "Series",
    scalar: bytes,
    order: NDArray[np.int64] | None = None,
    answers: int = 0,
) -> AsyncIterator[T]:
    """`function(chunk, scalar)` on all cores, over `ids` or `ids[order]`.

    `answers` is how many points this party will unblind for each id. The same processes do that, so it
    counts towards whether they are worth starting.
    """
    count, size = len(ids), chunk_rows(len(ids))
    cost_s = count * (1 + answers) * POINT_CPU_S

    def calls() -> Iterator[tuple[list[bytes], bytes]]:
        for start in range(0, count, size):
            chunk = slice(start, start + size)
            # Places go to polars as a list: the first array makes it import numpy.ma, which takes 5 ms.
            yield (ids[chunk] if order is None else ids.gather(order[chunk].tolist())).to_list(), scalar

    with party.progress("blinding ids", count) as advance:
        async for result in party.workers.map(function, party.workers.iterate(calls()), cost_s):
            advance(size)
            yield result


async def map_points(
    channel: Channel,
    kind: type[Message],
    count: int,
    function: Callable[[Points, bytes], T],
    scalar: bytes,
    keys: int = 1,
) -> AsyncIterator[T]:
    """`function(chunk, scalar)` on all cores, over a peer's stream of points, `keys` to a row."""
    size = chunk_rows(count)

    async def calls(blocks: AsyncIterable[Points]) -> AsyncIterator[tuple[Points, bytes]]:
        async for block in blocks:
            for start in range(0, len(block), size):
                yield block[start : start + size], scalar

    blocks = channel.receive_blocks(kind, (count, keys * POINT_BYTES))
    with rejecting_bad_points(channel.peer), channel.party.progress("blinding points", count) as advance:
        if count <= FEW_IDS:
            async for block in blocks:
                yield function(block, scalar)
            return
        async for result in channel.party.workers.map(function, calls(blocks), keys * count * POINT_CPU_S):
            advance(size)
            yield result


async def answer(client: Channel, count: int, keys: Sequence[bytes]) -> None:
    """A query is blinded once, and answered under the key of every layer."""
    await client.send_blocks(
        TwiceBlindedIds, map_points(client, BlindedIds, count, curve.blind_under, b"".join(keys))
    )


async def receive_answer(
    provider: Channel, count: int, keys: int, unblinder: bytes
) -> tuple[Points, curve.Tags]:
    """H(id)^k and its tag, for each id and key."""
    chunks = map_points(provider, TwiceBlindedIds, count, curve.unblind, unblinder, keys)
    points, tags = zip(*[chunk async for chunk in chunks], strict=True)
    return np.concatenate(points), np.concatenate(tags)
