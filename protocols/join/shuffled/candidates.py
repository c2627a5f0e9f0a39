"""Unblinding and Bloom filtering, which the cloud or the client runs."""

import numpy as np
from numpy.typing import NDArray

from protocols.blocks.oprf import TwiceBlindedIds, map_points
from protocols.crypto import bloom, curve
from runtime.errors import ProtocolError
from runtime.protocol.messages import Words
from runtime.session import Channel

FILTER_FILE = "filter.rows"


async def receive_candidates(provider: Channel, rows: int, unblinder: bytes, filter_words: Words) -> Words:
    """For each tag that passes the filter, its two words and its query position."""
    kept, done = [], 0
    async for tags in map_points(provider, TwiceBlindedIds, rows, curve.tag_blinded, unblinder):
        passed = np.flatnonzero(bloom.may_hold(filter_words, tags))
        kept.append(np.column_stack([tags[passed], (done + passed).astype(np.uint64)]))
        done += len(tags)
    return np.concatenate(kept)


def require_below(positions: NDArray[np.integer], limit: int, peer: str) -> None:
    if positions.size and positions.max() >= limit:
        raise ProtocolError(f"{peer} sent a position outside the table")


def require_version(found: str, due: str, peer: str) -> None:
    """Shares of two versions would add up to noise without any error."""
    if found != due:
        raise ProtocolError(f"{peer} is on version {found}, and the session on {due}")
