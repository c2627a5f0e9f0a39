"""A table as `join` needs it: unique ids, and rows of fixed-point words."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from protocols.tables.encode.expanding import Floats, encoded_cells
from protocols.tables.encode.fitting import Fit
from protocols.tables.encode.spill import Spill
from protocols.tables.ids.keys import join_ids
from protocols.tables.ids.repeats import unique_rows
from protocols.tables.loading import Loading
from protocols.tables.settings import DataSettings, Source

BLOCK_WORDS = 2**21


class Table(AbstractContextManager["Table"]):
    def __init__(self, source: Source, settings: DataSettings, scratch: Path) -> None:
        """Read and check a whole table. The cells of a large one wait in an unlinked file under `scratch`."""
        loading, self._spill = Loading(source, settings, with_ids=True), Spill(scratch)
        self.summary, self.close = loading.summary, self._spill.close
        with ExitStack() as on_failure:
            on_failure.push(self)
            self._load(loading, settings)
            self.rows = self.summary.rows = len(self.ids)
            self._fit = Fit(loading, self._runs(), settings)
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

    def _runs(self) -> Iterator[Floats]:
        """The parsed values, as (columns, rows), less the rows that repeat an id."""
        keep = self._keep
        for values in self._spill:
            kept, keep = np.split(keep, [values.shape[1]])
            if kept.any():
                yield values if kept.all() else values.compress(kept, axis=1)

    def blocks(self) -> Iterator[NDArray[np.uint64]]:
        """The encoded rows in the order of `ids`, as C-contiguous (rows, words) blocks of at most 16 MiB."""
        step = BLOCK_WORDS // max(len(self.encoding.words), 1)
        for run in map(self._fit.recode, self._runs()):
            for start in range(0, run.shape[1], step):
                yield encoded_cells(run[:, start : start + step], self.encoding)

    def __exit__(self, *exception: object) -> None:
        self.close()


read_table = Table
