"""A table as `join` needs it: unique ids, and rows of fixed-point words."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.tables.encode.encoding import Encoding
from protocols.tables.encode.expanding import Floats, encoded_cells
from protocols.tables.encode.fitting import Fit
from protocols.tables.encode.spill import Spill
from protocols.tables.ids.keys import join_ids
from protocols.tables.ids.repeats import unique_rows
from protocols.tables.loading import Loading
from protocols.tables.settings import DataSettings, Source

BLOCK_WORDS = 2**21


def in_blocks(
    ids: pl.Series, values: Floats, encoding: Encoding, words: int
) -> Iterator[tuple[pl.Series, Floats]]:
    """Runs of rows that take at most so many words once they are encoded."""
    step = words // max(len(encoding.words), 1)
    for start in range(0, len(ids), step):
        yield ids.slice(start, step), values[:, start : start + step]


class Table(AbstractContextManager["Table"]):
    def __init__(
        self, source: Source, settings: DataSettings, scratch: Path, *, binned: bool = False
    ) -> None:
        """Read and check a whole table. The cells of a large one wait in an unlinked file under `scratch`."""
        loading, self._spill = Loading(source, settings, with_ids=True), Spill(scratch)
        self.summary, self.close = loading.summary, self._spill.close
        with ExitStack() as on_failure:
            on_failure.push(self)
            self._load(loading, settings)
            self.rows = self.summary.rows = len(self.ids)
            self._fit = Fit(loading, self._runs(), settings, binned=binned)
            on_failure.pop_all()
        self.encoding = self._fit.encoding

    def _load(self, loading: Loading, settings: DataSettings) -> None:
        id_runs, line_runs = [], []
        for ids, lines, values in loading.rows():
            id_runs.append(ids)
            line_runs.append(lines)
            self._spill.append(values)
        ids, lines = join_ids(id_runs), np.concatenate(line_runs)
        del id_runs, line_runs
        self._keep = unique_rows(ids, lines, loading.parsers, loading.reader, settings, self.summary)
        self.ids = ids if self._keep.all() else ids.filter(self._keep)

    def _runs(self) -> Iterator[tuple[pl.Series, Floats]]:
        """Ids and parsed values, less the rows that repeat an id."""
        keep, done = self._keep, 0
        for values in self._spill:
            kept, keep = np.split(keep, [values.shape[1]])
            if rows := int(kept.sum()):
                yield self.ids.slice(done, rows), values if kept.all() else values.compress(kept, axis=1)
                done += rows

    def values(self) -> Iterator[Floats]:
        """The rows in the order of `ids`, in blocks for `encode`."""
        for ids, parsed in self._runs():
            yield from (
                part for _, part in in_blocks(ids, self._fit.recode(parsed), self.encoding, BLOCK_WORDS)
            )

    def blocks(self) -> Iterator[NDArray[np.uint64]]:
        """The same rows, encoded: C-contiguous (rows, words) blocks of at most 16 MiB."""
        return (encoded_cells(values, self.encoding) for values in self.values())

    def __exit__(self, *exception: object) -> None:
        self.close()


read_table = Table
