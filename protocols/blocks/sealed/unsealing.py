"""Opening the records that a client has found, on all cores and in blocks."""

from collections.abc import AsyncIterator, Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Words
from protocols.blocks import oprf
from protocols.blocks.sealed.copies import Offer
from protocols.blocks.sealed.queries import Keyed
from protocols.crypto import sealing
from protocols.crypto.sealing import BrokenSealError
from runtime.errors import BlindjoinError
from runtime.party import Party
from runtime.store.rowfile import BLOCK_BYTES

_OPEN_CPU_S = 3e-6  # Roughly, for one short row.
_SHORT_WORDS = 1024
_LEAST_CHUNK = 1024  # No peer waits for the first, so smaller ones would only add overhead.
Numbers = NDArray[np.int64]


async def opened(
    party: Party,
    keyed: Keyed,
    hits: Numbers,
    layers: Numbers,
    read: Callable[[Numbers], Words],
    offers: Sequence[Offer],
) -> AsyncIterator[Words]:
    """The payloads of the records that `read` gives for the ids numbered `hits`, from their `layers`.

    Call it outside the session: its time, and its failure, would tell a peer about the hits.
    """
    workers, count, words = party.workers, len(hits), offers[0].words
    versions, size = (
        [bytes.fromhex(offer.version) for offer in offers],
        min(max(oprf.chunk_rows(count), _LEAST_CHUNK), max(1, BLOCK_BYTES // (8 * words))),
    )

    def call(chunk: slice) -> tuple[list[bytes], NDArray[np.uint8], Words, Words, list[bytes]]:
        ids, own, places = keyed.ids, (hits[chunk], layers[chunk]), hits[chunk].tolist()
        return (
            [ids[place] for place in places] if isinstance(ids, list) else ids.gather(places).to_list(),
            keyed.points[own],
            keyed.tags[own],
            read(own[0]),
            [versions[layer] for layer in own[1].tolist()],
        )

    calls = (call(slice(start, start + size)) for start in range(0, count, size))
    try:
        if count <= oprf.FEW_IDS and words <= _SHORT_WORDS:
            for few in calls:
                yield sealing.unseal(*few)
        else:
            async for payloads in workers.map(sealing.unseal, workers.iterate(calls), count * _OPEN_CPU_S):
                yield payloads
    except BrokenSealError:
        raise BlindjoinError(
            f"a record is damaged, or is not of version {offers[-1].version}",
            "run again; if it persists, the provider must run publish --full.",
        ) from None
