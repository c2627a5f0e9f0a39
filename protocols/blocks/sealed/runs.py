"""An external sort by tag: rows go to disk in sorted runs, and come back in ascending ranges of tags."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from protocols.arrays import Words
from protocols.blocks.sealed.tag_index import sort_order
from runtime.store.rowfile import RowFile, RowWriter
from runtime.store.spool import block_ranges

RUN_BYTES = 24 << 20
_FEWEST_RUNS = 32  # An interrupted writer loses one.
_SHORTEST_RUN = 1024
_SHORTEST_READ_BYTES = 32 << 10


@dataclass(frozen=True)
class Runs:
    """A file in `folder`, for about so many `rows`."""

    folder: Path
    columns: int
    rows: int

    @property
    def length(self) -> int:
        """Of each run but the last."""
        return min(max(1, RUN_BYTES // (8 * self.columns)), max(_SHORTEST_RUN, self.rows // _FEWEST_RUNS))

    @property
    def path(self) -> Path:
        return self.folder / f"runs-of-{self.length}.rows"

    def count(self) -> int:
        """The rows that were written."""
        with RowFile(self.path) as file:
            return file.rows


class RunWriter:
    """Calls block."""

    def __init__(self, runs: Runs, *, scratch: bool = False) -> None:
        """It goes on after an interrupted writer. Give it the same rows again, less the first `rows`."""
        self._file = RowWriter(runs.path, np.uint64, runs.columns, resume=True, scratch=scratch)
        self._run, self._held = np.empty((runs.length, runs.columns), np.uint64), 0
        self.rows = self._file.rows - self._file.rows % runs.length

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_details: object) -> None:
        self._file.__exit__(kind)

    def append(self, rows: Words) -> None:
        while len(rows):
            taken, rows = np.split(rows, [len(self._run) - self._held])
            self._run[self._held :][: len(taken)] = taken
            self._held += len(taken)
            self.rows += len(taken)
            if self._held == len(self._run):
                self.flush()

    def flush(self) -> None:
        """Call it after the last rows."""
        written = self._file.rows - (self.rows - self._held)  # Of this run, before an interruption.
        order = sort_order(self._run[: self._held])[written:]
        for start, stop in block_ranges(len(order), self._file.columns):
            self._file.append(self._run.take(order[start:stop], axis=0))
        self._held = 0


def _cut(file: RowFile, start: int, stop: int, ranges: int) -> Iterator[Words]:
    """One run's share of each range. Tags are uniform, so little is read ahead of its turn."""
    held = np.empty((0, file.columns), np.uint64)
    step = max((stop - start) // ranges, _SHORTEST_READ_BYTES // (8 * file.columns)) + 1
    for number in range(1, ranges + 1):
        last = np.uint64((number << 64) // ranges - 1)
        while start < stop and (not len(held) or held[-1, 0] <= last):
            more = file.read(start, min(start + step, stop))
            held, start = np.concatenate([held, more]), start + len(more)
        cut = held[:, 0].searchsorted(last, side="right")
        yield held[:cut]
        held = held[cut:]


def ranges_by_tag(*sources: Runs) -> Iterator[Words]:
    """A range fits in memory, and is unsorted. Rows with equal tags keep their order."""
    with contextlib.ExitStack() as exits:
        files = [exits.enter_context(RowFile(runs.path)) for runs in sources]
        ranges = 1 + sum(8 * file.rows * file.columns for file in files) // (RUN_BYTES // 2)
        cuts = [
            _cut(file, start, min(start + runs.length, file.rows), ranges)
            for runs, file in zip(sources, files, strict=True)
            for start in range(0, file.rows, runs.length)
        ]
        yield from filter(len, map(np.concatenate, zip(*cuts, strict=True)))
