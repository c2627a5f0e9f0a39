"""Hashes of ids and of rows, by which two tables are compared without reading their cells.

An *entry* stands for one row: two words of its id's hash, the digest of its cells, and its position.
"""

from collections.abc import Iterable, Iterator
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.arrays import Words
from protocols.blocks.published.layout import ID
from protocols.tables.parse.series import text_of

ENTRY_WORDS = 4
DIGEST, POSITION = 2, 3
NO_ENTRIES: Words = np.empty((0, ENTRY_WORDS), np.uint64)


def id_hashes(ids: pl.Series, seed: int) -> Words:
    return np.column_stack([ids.hash(seed + word).to_numpy() for word in range(2)])


def _digests(columns: Iterable[pl.Series], rows: int, seed: int) -> Words:
    digests = np.zeros(rows, np.uint64)
    for own_seed, column in enumerate(columns, seed + 2):
        digests += (text_of(column) if column.dtype.is_nested() else column).hash(own_seed).to_numpy()
    return digests


def entries_of(frame: pl.DataFrame, seed: int, used: list[int]) -> Words:
    """Only the `used` columns count, or a dropped time of export would change every row, every day."""
    digests = _digests((frame[str(position)] for position in used), frame.height, seed)
    return np.column_stack([id_hashes(frame[ID], seed), digests, np.arange(frame.height, dtype=np.uint64)])


def canary(seed: int) -> int:
    """Polars may hash differently after an upgrade. If so, this changes too."""
    values = (
        b"id",
        "cell",
        "a longer cell " * 20,
        1,
        0.5,
        True,
        date(2000, 1, 1),
        datetime(2000, 1, 1),
        Decimal(1),
    )
    return int(_digests((pl.Series([value, None]) for value in values), 2, seed).sum())


def starts_of_ids(entries: Words) -> NDArray[np.bool_]:
    """Where the first word changes, in sorted entries. Two ids that share it pass for one, which is safe."""
    starts = np.ones(len(entries), np.bool_)
    starts[1:] = entries[1:, 0] != entries[:-1, 0]
    return starts


def count_ids(entries: Words) -> int:
    """Exactly, by both words."""
    starts = starts_of_ids(entries)
    if (~starts[1:] & (entries[1:, 1] != entries[:-1, 1])).any():
        return len(np.unique(entries[:, :2], axis=0))
    return int(starts.sum())


def _by_id(entries: Words) -> tuple[Words, Words]:
    """Each id's first word, and one digest of all its rows in their order."""
    starts = starts_of_ids(entries)
    digests = entries[:, DIGEST] ^ entries[:, 1]
    if starts.all():
        return entries[:, 0], digests
    firsts = np.flatnonzero(starts)
    ranks = np.arange(len(entries)) - firsts[np.cumsum(starts) - 1]
    later = np.flatnonzero(ranks)
    digests[later] = pl.Series(digests[later] + ranks[later].astype(np.uint64)).hash().to_numpy()
    return entries[firsts, 0], np.add.reduceat(digests, firsts)


def _unmatched(entries: Words, others: Words) -> Words:
    if not len(entries) or not len(others):
        return entries
    (ids, digests), (other_ids, other_digests) = _by_id(entries), _by_id(others)
    places = np.minimum(np.searchsorted(other_ids, ids), len(other_ids) - 1)
    differs = (other_ids[places] != ids) | (other_digests[places] != digests)
    unmatched: Words = entries[differs[np.cumsum(starts_of_ids(entries)) - 1]]
    return unmatched


def differences(old: Words, new: Words) -> tuple[Words, Words]:
    """Of sorted entries: the new ones whose id was added or changed, and the old ones whose id is gone."""
    changed = _unmatched(new, old)
    left, stayed = (pl.from_numpy(own, orient="row") for own in (_unmatched(old, new), changed))
    return changed, left.join(stayed, on=left.columns[:2], how="anti").to_numpy(order="c")


def side_by_side(blocks: Iterable[Words], others: Iterable[Words]) -> Iterator[tuple[Words, Words]]:
    """Ascending ranges of entries, and sorted `others` cut at the same ids. No range may split an id."""
    rest, held = iter(others), NO_ENTRIES
    for block in blocks:
        last, pieces = block[:, 0].max(), [held]
        while (not len(pieces[-1]) or pieces[-1][-1, 0] <= last) and (more := next(rest, None)) is not None:
            pieces.append(more)
        held = np.concatenate(pieces)
        cut = np.searchsorted(held[:, 0], last, side="right")
        yield block, held[:cut]
        held = held[cut:]
    yield NO_ENTRIES, np.concatenate([held, *rest])
