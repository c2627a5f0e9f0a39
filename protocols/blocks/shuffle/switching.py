"""Permute and mask through a switching network: one correlated transfer of one row for each switch."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from protocols.blocks.oprf import rejecting_bad_points
from protocols.crypto import switches, transfers, waksman
from runtime.errors import ProtocolError
from runtime.protocol.messages import Message, Octets, Words, expect_shape
from runtime.protocol.steps import Group, Step, Together
from runtime.session import Channel
from runtime.store.spool import Spool, block_ranges
from runtime.tasks import drain, together

BATCH_TRANSFERS = 1 << 16
_BATCHES_AHEAD = 6
_MESSAGE_BYTES = 1 << 20
_PIECE_BYTES = 1 << 17  # The pads of one piece stay in the processor's cache.
_LEAF_WIRES = 1 << 13


class BaseOffers(Message):
    points: Octets


class BaseAnswer(Message):
    point: Octets


class Choices(Message):
    matrix: Words


class SwitchCorrections(Message):
    rows: Words


class MaskedShares(Message):
    rows: Words


def steps(holder: str, permuter: str) -> Group:
    return Group(
        "switching",
        Step(holder, permuter, BaseOffers),
        Step(permuter, holder, BaseAnswer),
        Together(
            "each switch",
            Step(permuter, holder, Choices, streamed=True),
            Step(holder, permuter, SwitchCorrections, streamed=True),
        ),
        Step(permuter, holder, MaskedShares, streamed=True),
    )


_Run = tuple[Words, Words, NDArray[np.int32]]


def _runs(spool: Spool, start: int, wires: int, loaded: Words | None = None) -> Iterator[_Run]:
    """The switches of a sub-network, in order: two arrays of rows, and the pairs of rows to switch in them.

    A sub-network that fits in memory is loaded once. Above that, each outer layer is one pass over the spool.
    """
    if loaded is None and wires <= spool.resident_rows:
        with spool.window(start, start + wires) as rows:
            yield from _runs(spool, 0, wires, rows)
        return
    if loaded is not None and wires <= _LEAF_WIRES:
        yield loaded[start:], loaded[start:], waksman.switch_wires(wires)
        return
    top, entering, leaving = waksman.split(wires)

    def layer(count: int) -> Iterator[_Run]:
        for low, high in block_ranges(count, spool.columns):
            pairs = np.arange(high - low, dtype=np.int32).repeat(2).reshape(-1, 2)
            low, high = start + low, start + high
            if loaded is None:
                with spool.window(low, high) as upper, spool.window(top + low, top + high) as lower:
                    yield upper, lower, pairs
            else:
                yield loaded[low:high], loaded[top + low : top + high], pairs

    yield from layer(entering)
    yield from _runs(spool, start, top, loaded)
    yield from _runs(spool, start + top, wires - top, loaded)
    yield from layer(leaving)


class _Network:
    """One side's shares of the wires, and its place among the switches."""

    def __init__(self, spool: Spool) -> None:
        self.switches = waksman.switch_count(spool.rows)
        self.done = 0
        self._piece = max(1, _PIECE_BYTES // (8 * spool.columns))
        self._runs = _runs(spool, 0, spool.rows)
        self._run: _Run | None = next(self._runs)

    def advance(self, count: int) -> Iterator[tuple[slice, int, _Run]]:
        """The next `count` switches in pieces, each with its part of `count` and its first number."""
        taken = 0
        while self._run:
            upper, lower, pairs = self._run
            size = min(len(pairs), self._piece, count - taken)
            if size:
                yield slice(taken, taken + size), self.done, (upper, lower, pairs[:size])
                self._run, self.done, taken = (upper, lower, pairs[size:]), self.done + size, taken + size
            elif len(pairs):
                return
            else:
                del upper, lower
                self._run = None  # So that a loaded block is freed before the next is read.
                self._run = next(self._runs, None)

    def batches(self) -> Iterator[tuple[int, int]]:
        return itertools.pairwise([*range(0, self.switches, BATCH_TRANSFERS), self.switches])


async def as_holder(channel: Channel, spool: Spool) -> None:
    workers, columns = channel.party.workers, spool.columns
    offer = await workers.run(transfers.Offer)
    await channel.send(BaseOffers(points=offer.points))
    answer = await channel.receive(BaseAnswer)
    expect_shape(answer.point, (1, 32), "the answer of the base transfers")
    with rejecting_bad_points(channel.peer):
        sender = await workers.run(transfers.Sender, offer, answer.point)
    network = await workers.run(_Network, spool)

    def switch(matrix: Words, count: int) -> Iterator[SwitchCorrections]:
        for_zero, for_one = sender.extend(matrix)
        for start, stop in block_ranges(count, columns, _MESSAGE_BYTES):
            corrections = np.empty((stop - start, columns), np.uint64)
            for piece, first, run in network.advance(stop - start):
                zero, one = for_zero[start:][piece], for_one[start:][piece]
                pads = (
                    zero,
                    sender.pads.outer(zero, first, columns),
                    one,
                    sender.pads.outer(one, first, columns),
                )
                switches.hold(*run, *pads, corrections[piece])
            yield SwitchCorrections(rows=corrections)

    async def corrections() -> AsyncIterator[SwitchCorrections]:
        batches = network.batches()
        with channel.party.progress("shuffling", network.switches) as advance:
            async for choices in channel.receive_stream(Choices):
                start, stop = next(batches, (0, -64))
                expect_shape(choices.matrix, transfers.matrix_shape(stop - start), "a matrix of choices")
                async for message in workers.iterate(switch(choices.matrix, stop - start)):
                    yield message
                advance(stop - start)
        if network.done < network.switches:
            raise ProtocolError(f"{channel.peer} sent too few choices")

    def add(start: int, shares: Words) -> None:
        with spool.window(start, start + len(shares)) as rows:
            rows += shares

    await channel.send_stream(SwitchCorrections, corrections())
    received = 0
    async for block in channel.receive_blocks(MaskedShares, (spool.rows, columns)):
        await workers.run(add, received, block)
        received += len(block)


async def as_permuter(
    channel: Channel,
    permutation: NDArray[np.int64],
    columns: int,
    masks: Callable[[NDArray[np.int64]], Words],
) -> None:
    workers = channel.party.workers
    routing = workers.start(waksman.route, permutation)
    offers = await channel.receive(BaseOffers)
    expect_shape(offers.points, (2, transfers.BASE_TRANSFERS, 32), "the offer of the base transfers")
    with rejecting_bad_points(channel.peer):
        chooser = await workers.run(transfers.Chooser, offers.points)
    await channel.send(BaseAnswer(point=chooser.answer))
    crossed, pads = await routing, transfers.Pads(chooser.answer)
    chosen_keys = asyncio.Queue[Words | None](_BATCHES_AHEAD)

    async def choices() -> AsyncIterator[Choices]:
        for start, stop in network.batches():
            matrix, keys = await workers.run(chooser.extend, crossed[start:stop])
            await chosen_keys.put(keys[: stop - start])
            yield Choices(matrix=matrix)
        await chosen_keys.put(None)

    def switch(keys: Words, corrections: Words) -> None:
        for piece, first, run in network.advance(len(corrections)):
            outer = pads.outer(keys[piece], first, columns)
            switches.permute(*run, keys[piece], outer, crossed[first:], corrections[piece])

    async def apply_corrections() -> None:
        batches, keys = drain(chosen_keys), np.empty((0, 2), np.uint64)
        async for block in channel.receive_blocks(SwitchCorrections, (network.switches, columns)):
            keys = keys if len(keys) else await anext(batches)
            if len(block) > len(keys):
                raise ProtocolError(f"{channel.peer} sent corrections across two batches")
            await workers.run(switch, keys, block)
            keys = keys[len(block) :]

    with Spool(len(permutation), columns, channel.party.store.scratch) as spool:
        network = await workers.run(_Network, spool)
        await together(channel.send_stream(Choices, choices()), apply_corrections())
        ranges = block_ranges(spool.rows, columns)
        masked = (spool.read(start, stop) - masks(np.arange(start, stop)) for start, stop in ranges)
        await channel.send_blocks(MaskedShares, workers.iterate(masked))
