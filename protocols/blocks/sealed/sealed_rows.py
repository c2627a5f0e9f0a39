"""Sealing a provider's table, and opening a client's records, on all cores and in blocks."""

import contextlib
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from protocols.blocks import oprf
from protocols.blocks.oprf import FEW_IDS
from protocols.blocks.sealed import tag_index
from protocols.blocks.sealed.queries import Keyed
from protocols.crypto import sealing
from protocols.crypto.sealing import TAG_WORDS, BrokenSealError
from runtime.errors import BlindjoinError
from runtime.party import Party
from runtime.store.rowfile import RowFile, RowWriter
from runtime.store.spool import BLOCK_BYTES, Spool, Words

_SEAL_CPU_S, _OPEN_CPU_S = 1.2e-5, 3e-6  # Roughly, for one short row.
_SHORT_WORDS = 1024


@dataclass(frozen=True)
class Sorted:
    rows: Spool
    """Each a tag and a record, sorted by tag, so that nothing is left of the file's order."""
    order: NDArray[np.int64]
    """Row i was given as number `order[i]`."""


def _chunks(rows: int, words: int) -> Iterable[slice]:
    size = min(oprf.chunk_rows(rows), max(1, BLOCK_BYTES // (8 * words)))
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


@contextlib.asynccontextmanager
async def sealed(
    party: Party,
    read: Callable[[slice], tuple[list[bytes], Words]],
    rows: int,
    words: int,
    key: bytes,
    version: str,
) -> AsyncIterator[Sorted]:
    """Seal `rows` distinct ids with their payloads, which `read` gives, into records of `words` words."""
    workers, columns = party.workers, TAG_WORDS + words
    calls = ((*read(chunk), key, bytes.fromhex(version)) for chunk in _chunks(rows, words))
    heads = np.empty((rows, 1), np.uint64)
    with Spool(rows, columns, party.store.scratch) as spool:
        with party.store.shelf().draft() as scratch, party.progress("sealing rows", rows) as advance:
            with RowWriter(scratch.path / "unsorted.rows", np.uint64, columns) as writer:
                async for block in workers.map(sealing.seal, workers.iterate(calls), rows * _SEAL_CPU_S):
                    heads[writer.rows : writer.rows + len(block)] = block[:, :1]
                    await workers.run(writer.append, block)
                    advance(len(block))
            order = await workers.run(tag_index.sort_order, heads)
            with RowFile(scratch.path / "unsorted.rows") as unsorted:
                await workers.run(spool.fill, unsorted.blocks(), order)
        yield Sorted(spool, order)


async def opened(
    party: Party, hits: Keyed, read: Callable[[slice], Words], words: int, version: str
) -> AsyncIterator[Words]:
    """The payloads of the records that `read` gives for `hits`.

    Call it outside the session: its time, and its failure, would tell a peer about the hits.
    """
    workers, count, label = party.workers, len(hits.ids), bytes.fromhex(version)
    calls = (
        (hits.ids[chunk].to_list(), hits.points[chunk], hits.tags[chunk], read(chunk), label)
        for chunk in _chunks(count, words)
    )
    try:
        if count <= FEW_IDS and words <= _SHORT_WORDS:
            for call in calls:
                yield sealing.unseal(*call)
        else:
            async for payloads in workers.map(sealing.unseal, workers.iterate(calls), count * _OPEN_CPU_S):
                yield payloads
    except BrokenSealError:
        raise BlindjoinError(
            f"a record is damaged, or is not of version {version}",
            "run again; if it persists, the provider must publish a new version.",
        ) from None
