"""A table as `join` needs it: unique ids, and rows of fixed-point words."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.tables.encode.encoding import Encoding
from protocols.tables.encode.expanding import encoded_cells
from protocols.tables.encode.fitting import Feed, fit
from protocols.tables.encode.spill import Spill
from protocols.tables.ids.keys import join_ids
from protocols.tables.ids.repeats import unique_rows
from protocols.tables.loading import Loading
from protocols.tables.settings import DataSettings, Source
from protocols.tables.summary import Summary

BLOCK_WORDS = 2**21


class Table:
    def __init__(
        self,
        ids: pl.Series,
        encoding: Encoding,
        summary: Summary,
        spill: Spill,
        keep: NDArray[np.bool_],
        feeds: list[Feed],
    ) -> None:
        self.rows = len(ids)
        self.ids = ids
        self.encoding = encoding
        self.summary = summary
        self._spill, self._keep, self._feeds = spill, keep, feeds

    def blocks(self) -> Iterator[NDArray[np.uint64]]:
        """The encoded rows in the order of `ids`, as C-contiguous (rows, words) blocks of at most 16 MiB."""
        step = BLOCK_WORDS // max(len(self.encoding.words), 1)
        for run in self._spill.runs(self._keep):
            for start in range(0, run.shape[1], step):
                values = run[:, start : start + step]
                yield encoded_cells([feed(values) for feed in self._feeds], values.shape[1], self.encoding)

    def close(self) -> None:
        self._spill.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def read_table(source: Source, settings: DataSettings, scratch: Path) -> Table:
    """Read and check a whole table. The cells of a large one wait in an unlinked file under `scratch`."""
    loading = Loading(source, settings, with_ids=True)
    spill = Spill(scratch)
    try:
        ids, keep = _load(loading, spill, settings)
        loading.summary.rows = len(ids)
        encoding, feeds = fit(loading, spill.runs(keep), settings)
    except BaseException:
        spill.close()
        raise
    return Table(ids, encoding, loading.summary, spill, keep, feeds)


def _load(loading: Loading, spill: Spill, settings: DataSettings) -> tuple[pl.Series, NDArray[np.bool_]]:
    """Spill the usable rows. Returns the unique ids, and which spilled rows are theirs."""
    id_runs, line_runs = [], []
    for ids, lines, values in loading.rows():
        id_runs.append(ids)
        line_runs.append(lines)
        spill.append(values)
    ids, lines = join_ids(id_runs), np.concatenate(line_runs)
    del id_runs, line_runs
    keep = unique_rows(ids, lines, loading.parsers, loading.reader, settings, loading.summary)
    return (ids if keep.all() else ids.filter(keep)), keep
