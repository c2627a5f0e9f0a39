"""What a client asks the cloud for: one slot for each id, whether it is a hit or a miss."""

import numpy as np
from numpy.typing import NDArray

from protocols.blocks.oprf import FEW_IDS
from protocols.crypto.block_cipher import BlockCipher
from protocols.crypto.curve import Tags
from runtime.errors import ProtocolError
from runtime.protocol.messages import Message, Positions, Words
from runtime.session import Channel
from runtime.store.rowfile import RowFile

_STEP = bytes(16)  # The key of a public permutation. What it permutes, tags, the cloud never sees.
_FEW_WORDS = 1 << 13


def is_light(ids: int, words: int) -> bool:
    """Whether the work on so many records takes less time than handing it to a thread."""
    return ids <= FEW_IDS and ids * words <= _FEW_WORDS


def with_dummies(hits: NDArray[np.integer], misses: Tags, slots: int) -> Positions:
    """Distinct, sorted slots: those of the hits, and one more for each miss, or else all.

    A miss takes the first free slot of a sequence that its tag fixes. So it repeats as a hit does, is as
    uniform as a hit is, and, like a hit, never shares its slot with another id of the batch.
    """
    if len(hits) + len(misses) >= slots:
        return np.arange(slots, dtype=np.uint32)
    taken, draws = hits.astype(np.uint32), misses[np.argsort(misses[:, 0])]
    permute = BlockCipher(_STEP).permute
    while True:  # One round even with no miss, or the cloud could time a lone id.
        draws = permute(draws)
        if 8 * len(taken) < 7 * slots:
            wished = (draws[:, 0] % slots).astype(np.uint32)
        else:  # The last free slots would take very many draws to hit.
            free = np.delete(np.arange(slots, dtype=np.uint32), taken)
            wished = free[draws[:, 0] % len(free)]
        candidates, first = np.unique(wished, return_index=True)
        won = ~np.isin(candidates, taken, assume_unique=True)
        taken, draws = np.concatenate([taken, candidates[won]]), np.delete(draws, first[won], axis=0)
        if not len(draws):
            return np.sort(taken)


async def receive_ascending(peer: Channel, kind: type[Message], count: int, limit: int) -> Positions:
    numbers = await peer.receive_array(kind, (count,), np.uint32)
    if numbers[-1] >= limit or (numbers[1:] <= numbers[:-1]).any():
        raise ProtocolError(f"{kind.__name__} from {peer.peer} is not distinct, sorted and below {limit}")
    return numbers


def live_records(file: RowFile, superseded: Words, positions: Positions) -> Words:
    """With zeros for those that a delta supersedes, which the client's key for the base would still open."""
    records = file.take(positions)
    if len(superseded):
        places = np.searchsorted(superseded[:, 0], positions.astype(np.uint64)) % len(superseded)
        records[superseded[places, 0] == positions] = 0
    return records
