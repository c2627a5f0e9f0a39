"""Permute and mask under Paillier: the holder's rows go out encrypted, and come back shuffled and masked."""

from collections.abc import AsyncIterator, Callable
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from protocols.blocks.paillier_keys import POWER_S, accept_key, fresh_key, rejecting_bad_ciphertexts
from protocols.blocks.shuffle.settings import PaillierSettings
from protocols.crypto import packed_rows
from protocols.crypto.packed_rows import Layout
from protocols.crypto.paillier import KEY_BITS, Ciphertexts, PrivateKey, PublicKey
from runtime.party import Party
from runtime.protocol.messages import Message, Words
from runtime.protocol.steps import Group, Step
from runtime.session import Channel
from runtime.store.spool import Spool

_BATCH_CIPHERTEXTS = 16  # Whole sets of lanes, and short enough to keep all cores busy on a small table.


class PaillierKey(Message):
    modulus: Annotated[bytes, Field(max_length=KEY_BITS // 8)]


class EncryptedRows(Message):
    ciphertexts: Words


class ShuffledRows(Message):
    ciphertexts: Words


def steps(holder: str, permuter: str) -> Group:
    return Group(
        "paillier",
        Step(holder, permuter, PaillierKey),
        Step(holder, permuter, EncryptedRows, streamed=True),
        Step(permuter, holder, ShuffledRows, streamed=True),
    )


def _key_bits(party: Party) -> int:
    return party.config.section(PaillierSettings).key_bits if party.config.has(PaillierSettings) else KEY_BITS


def _batches(rows: int, layout: Layout, multiple: int = 1) -> list[tuple[int, int]]:
    step = multiple * max(1, _BATCH_CIPHERTEXTS // layout.pieces)
    return [(start, min(start + step, rows)) for start in range(0, rows, step)]


async def as_holder(channel: Channel, spool: Spool) -> None:
    party, workers = channel.party, channel.party.workers
    key = await fresh_key(party, _key_bits(party))
    if key.public.bits < KEY_BITS:
        party.log.warning("the Paillier key is below the 128-bit level", setting="paillier.key_bits")
    await channel.send(PaillierKey(modulus=key.public.to_bytes()))
    layout = Layout.of(spool.rows, spool.columns, key.public.bits)
    cost_s = spool.rows * layout.pieces * POWER_S / 4

    calls = ((key, layout, spool.read(start, stop)) for start, stop in _batches(spool.rows, layout))
    await channel.send_blocks(EncryptedRows, workers.map(packed_rows.encrypt, workers.iterate(calls), cost_s))

    async def returned() -> AsyncIterator[tuple[PrivateKey, Layout, Ciphertexts]]:
        shape = -(-spool.rows // layout.merged), layout.pieces, key.public.words
        async for groups in channel.receive_blocks(ShuffledRows, shape):
            yield key, layout, groups

    done = 0
    with rejecting_bad_ciphertexts(channel.peer), party.progress("shuffling", spool.rows) as advance:
        async for decrypted in workers.map(packed_rows.decrypt, returned(), cost_s):
            rows = decrypted[: spool.rows - done]
            await workers.run(spool.write, done, rows)
            done += len(rows)
            advance(len(rows))


async def as_permuter(
    channel: Channel,
    permutation: NDArray[np.int64],
    columns: int,
    masks: Callable[[NDArray[np.int64]], Words],
) -> None:
    party, workers, rows = channel.party, channel.party.workers, len(permutation)
    key = accept_key((await channel.receive(PaillierKey)).modulus, _key_bits(party), channel.peer)
    layout = Layout.of(rows, columns, key.bits)

    with Spool(rows, layout.pieces * key.words, party.store.scratch) as spool:
        await spool.receive(
            channel.receive_blocks(EncryptedRows, (rows, layout.pieces, key.words)), workers.run
        )

        def call(start: int, stop: int) -> tuple[PublicKey, Layout, Ciphertexts, Words]:
            permuted = spool.take(permutation[start:stop]).reshape(-1, layout.pieces, key.words)
            return key, layout, permuted, masks(np.arange(start, stop))

        calls = workers.iterate(call(*batch) for batch in _batches(rows, layout, layout.merged))
        cost_s = rows * layout.pieces / layout.merged * POWER_S
        with rejecting_bad_ciphertexts(channel.peer):
            await channel.send_blocks(ShuffledRows, workers.map(packed_rows.subtract_masks, calls, cost_s))
