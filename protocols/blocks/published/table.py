"""Writing all rows to a table item, and finding how they differ from the last table's."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from protocols.blocks.published import digests
from protocols.blocks.published.digests import ENTRY_WORDS, POSITION
from protocols.blocks.published.frames import NOWHERE, FrameWriter, Positions, packed, write_positions
from protocols.blocks.published.sample import Sampler
from protocols.blocks.published.version import CELLS, REPEATED
from protocols.blocks.sealed.tag_index import ROWS_FILE, TagIndex, sorted_by_tag, write_index
from protocols.crypto.masks import Words
from protocols.tables.read.sources import check_row_limit
from runtime.errors import InputError
from runtime.party import Party
from runtime.store.rowfile import RowFile, RowWriter, read_blocks

T = TypeVar("T")
_UNSORTED = "unsorted.rows"


async def write_cells(
    party: Party,
    folder: Path,
    name: str,
    runs: Iterable[T],
    as_frame: Callable[[T], pl.DataFrame],
    seed: int,
    used: list[int],
    sampler: Sampler,
) -> int:
    """Reading, hashing and writing overlap. Returns the rows. `index_cells` then completes the table."""

    def encode(run: T) -> tuple[pl.DataFrame, bytes, Words]:
        frame = as_frame(run)
        return frame, packed(frame), digests.entries_of(frame, seed, used)

    def store(frame: pl.DataFrame, data: bytes, entries: Words) -> None:
        entries[:, POSITION] += np.uint64(cells.rows)
        unsorted.append(entries)
        cells.append(data, frame.height)
        sampler.add(frame)

    workers = party.workers
    with (
        FrameWriter(folder, CELLS) as cells,
        RowWriter(folder / _UNSORTED, np.uint64, ENTRY_WORDS, scratch=True) as unsorted,
    ):
        async for encoded in workers.map(encode, workers.iterate((run,) for run in runs), cost_s=0):
            await workers.run(store, *encoded)
            check_row_limit(name, cells.rows)
    if not cells.rows:
        raise InputError(f"{name}: the table has no usable row.", "it needs a row with an id.")
    return cells.rows


@dataclass(frozen=True)
class Indexed:
    ids: int
    changed: Positions
    """The rows of the ids that the earlier table lacks, or has other rows for."""
    deleted: Positions
    """The earlier table's rows of the ids that this one lacks."""


def index_cells(folder: Path, scratch: Path, earlier: Path | None) -> Indexed:
    """Sort the entries into the index, and meanwhile compare them with those of an `earlier` table."""
    ids, changed, deleted = 0, [NOWHERE], [NOWHERE]

    def compared(blocks: Iterable[Words]) -> Iterator[Words]:
        nonlocal ids
        for block, old in digests.side_by_side(blocks, read_blocks(earlier / ROWS_FILE) if earlier else ()):
            ids += digests.count_ids(block)
            later = ~digests.starts_of_ids(block)
            repeated[block[later | np.roll(later, -1), POSITION]] = True
            if earlier:
                for runs, entries in zip((changed, deleted), digests.differences(old, block), strict=True):
                    runs.append(positions_of(entries))
            yield block

    with RowFile(folder / _UNSORTED) as unsorted:
        repeated = np.zeros(unsorted.rows, np.bool_)
        write_index(folder, compared(sorted_by_tag(unsorted.blocks(), scratch)), unsorted.rows, ENTRY_WORDS)
    (folder / _UNSORTED).unlink()
    write_positions(folder, REPEATED, np.flatnonzero(repeated))
    return Indexed(ids, np.sort(np.concatenate(changed)), np.sort(np.concatenate(deleted)))


def find_entries(folder: Path, ids: pl.Series, seed: int) -> Words:
    """Those of some distinct ids. No other part of the table is read."""
    hashes = digests.id_hashes(ids, seed)
    found = TagIndex(folder).find(hashes)
    return np.column_stack([hashes[found.queries], found.rows])


def positions_of(entries: Words) -> Positions:
    return np.sort(entries[:, POSITION].view(np.int64))
