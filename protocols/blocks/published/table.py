"""Writing all rows to a table item, and finding how they differ from the last table's."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from protocols.arrays import Words
from protocols.blocks.published import digests
from protocols.blocks.published.digests import ENTRY_WORDS, POSITION
from protocols.blocks.published.frames import (
    NOWHERE,
    FrameWriter,
    Positions,
    packed,
    write_positions,
)
from protocols.blocks.published.sample import Sampler, sampled
from protocols.blocks.published.version import CELLS, REPEATED
from protocols.blocks.sealed.runs import Runs, RunWriter, ranges_by_tag
from protocols.blocks.sealed.tag_index import ROWS_FILE, TagIndex, sort_rows, write_index
from protocols.tables.encode.encoding import MAX_ROWS
from protocols.tables.read.chunks import CELL_CPU_S, Reader
from protocols.tables.read.limits import check_row_limit
from runtime.errors import BlindjoinError, InputError
from runtime.party import Party
from runtime.store.rowfile import read_blocks

_ENTRY_CPU_S = 2e-7  # Roughly, to sort and compare one.

Unread = Callable[[], tuple[pl.DataFrame, dict[str, int]]]
"""On any worker, it gives rows as they are stored, and how many it skipped for each reason."""


class _Digested(NamedTuple):
    data: bytes
    entries: Words
    sampled: pl.DataFrame
    skipped: dict[str, int]


def _digest(rows: Unread, seed: int, used: list[int], sample_limit: int, canary: int) -> _Digested:
    if digests.canary(seed) != canary:
        raise BlindjoinError(
            "a node of its Ray cluster hashes rows differently", "install the same polars on every node."
        )
    frame, skipped = rows()
    entries = digests.entries_of(frame, seed, used)
    return _Digested(packed(frame), entries, sampled(frame, seed, sample_limit), skipped)


def _entries(folder: Path) -> Runs:
    return Runs(folder, ENTRY_WORDS, MAX_ROWS)


async def write_cells(
    party: Party,
    folder: Path,
    source: Reader,
    runs: Iterable[Unread],
    seed: int,
    used: list[int],
    sampler: Sampler,
) -> Counter[str]:
    """Reading, hashing and writing overlap. Returns the skipped rows. `index_cells` completes the table."""

    def store(run: _Digested) -> None:
        run.entries[:, POSITION] += np.uint64(cells.rows)
        entries.append(run.entries)
        cells.append(run.data, len(run.entries))
        sampler.add(run.sampled)
        skipped.update(run.skipped)

    workers, skipped, canary = party.workers, Counter[str](), digests.canary(seed)
    calls = workers.iterate((run, seed, used, sampler.limit, canary) for run in runs)
    with FrameWriter(folder, CELLS) as cells, RunWriter(_entries(folder), scratch=True) as entries:
        async for digested in workers.map(_digest, calls, source.cells * CELL_CPU_S, frees_lock=True):
            await workers.run(store, digested)
            check_row_limit(source.name, cells.rows)
        await workers.run(entries.flush)
    if not cells.rows:
        raise InputError(f"{source.name}: the table has no usable row.", "it needs a row with an id.")
    return +skipped


@dataclass(frozen=True)
class Indexed:
    ids: int
    changed: Positions
    """The rows of the ids that the earlier table lacks, or has other rows for."""
    deleted: Positions
    """The earlier table's rows of the ids that this one lacks."""


def _index(entries: Words, old: Words | None) -> tuple[Words, Positions, Indexed]:
    """Of one range of ids: its entries in order, the rows whose id may repeat, and how it has changed."""
    entries = sort_rows(entries)
    later = ~digests.starts_of_ids(entries)
    repeated = positions_of(entries[later | np.roll(later, -1)])
    changed, deleted = (NOWHERE,) * 2 if old is None else map(positions_of, digests.differences(old, entries))
    return entries, repeated, Indexed(digests.count_ids(entries), changed, deleted)


def index_cells(party: Party, folder: Path, earlier: Path | None) -> Indexed:
    """Sort the entries into the index, and meanwhile compare them with those of an `earlier` table."""
    found: list[Indexed] = []

    def indexed(ranges: Iterable[Words]) -> Iterator[Words]:
        pairs = digests.side_by_side(ranges, read_blocks(earlier / ROWS_FILE) if earlier else ())
        calls = ((entries, old if earlier else None) for entries, old in pairs)
        for entries, rows, own in party.workers.starmap(_index, calls, len(repeated) * _ENTRY_CPU_S):
            repeated[rows] = True
            found.append(own)
            yield entries

    repeated = np.zeros(_entries(folder).count(), np.bool_)
    write_index(folder, indexed(ranges_by_tag(_entries(folder))), len(repeated), ENTRY_WORDS)
    _entries(folder).path.unlink()
    write_positions(folder, REPEATED, np.flatnonzero(repeated))
    return Indexed(
        sum(own.ids for own in found),
        np.sort(np.concatenate([own.changed for own in found])),
        np.sort(np.concatenate([own.deleted for own in found])),
    )


def find_entries(folder: Path, ids: pl.Series, seed: int) -> Words:
    """Those of some distinct ids. No other part of the table is read."""
    hashes = digests.id_hashes(ids, seed)
    found = TagIndex(folder).find(hashes)
    return np.column_stack([hashes[found.queries], found.rows])


def positions_of(entries: Words) -> Positions:
    return np.sort(entries[:, POSITION].view(np.int64))
