"""A table of any size under a binned encoding, block by block, with nothing in memory for each row."""

import itertools
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from protocols.arrays import Floats
from protocols.tables.encode.encoding import Encoding
from protocols.tables.encode.fitting import Fit
from protocols.tables.encode.spill import Spill
from protocols.tables.encode.tallies import Tallied
from protocols.tables.loading import Loading, Run
from protocols.tables.parse.parsers import Parser
from protocols.tables.read.chunks import Starmap
from protocols.tables.settings import DataSettings, Source
from protocols.tables.table import in_blocks

BLOCK_WORDS = 2**19
Runs = Iterator[tuple[pl.Series, Floats]]


def _tallied(run: Run, parsers: list[Parser]) -> tuple[bytes, Tallied]:
    packed = run.ids.to_frame().write_ipc(None, compat_level=pl.CompatLevel.oldest())
    return packed.getvalue(), Tallied.of(run.ids, run.values, parsers)


def _without_lines(run: Run, _parsers: list[Parser]) -> tuple[pl.Series, Floats]:
    return run.ids, run.values


class Encoded(AbstractContextManager["Encoded"]):
    def __init__(
        self,
        source: Source,
        settings: DataSettings,
        scratch: Path,
        encoding: Encoding | None = None,
        starmap: Starmap = itertools.starmap,
    ) -> None:
        """The source's ids must be unique. Its rows are parsed and tallied wherever `starmap` runs its calls.

        Without an `encoding`, the table is parsed now, and waits in unlinked files under `scratch`. With a
        frozen one, made under the same settings, `blocks` parses it; either may then raise `MisfitError`.
        """
        if encoding and not encoding.binned:
            raise ValueError("only a binned encoding can be frozen")
        self._loading = Loading(source, settings, with_ids=True, encoding=encoding)
        self.summary, self._fit, self._starmap = self._loading.summary, None, starmap
        self._skipped = dict(self.summary.skipped)
        with ExitStack() as files:
            if encoding is None:
                self._ids, self._values = Spill(scratch), Spill(scratch)
                files.callback(self._ids.close)
                files.callback(self._values.close)
                self._fit = Fit(self._loading, self._spilling(), settings, binned=True)
                encoding = self._fit.encoding
            else:
                self.summary.columns |= {column.name: column.kind for column in encoding.columns}
                self.summary.left_out |= encoding.left_out
            self.close = files.pop_all().close
        self.encoding = encoding

    @property
    def rows(self) -> int:
        """Under a frozen encoding, those read so far."""
        return self.summary.rows

    def _spilling(self) -> Iterator[Tallied]:
        for ids, run in self._loading.map(_tallied, self._starmap):
            self._ids.append(np.frombuffer(ids, np.uint8))
            self._values.append(run.values)
            yield run

    def _runs(self) -> Runs:
        if self._fit:
            for packed, values in zip(self._ids, self._values, strict=True):
                yield pl.read_ipc(packed.tobytes()).to_series(), self._fit.recode(values)
        else:
            self.summary.rows, self.summary.skipped = 0, dict(self._skipped)  # They are counted again.
            yield from self._loading.map(_without_lines, self._starmap)

    def blocks(self) -> Runs:
        """Ids, and values for `encode`, in the source's order and at most 4 MiB at a time."""
        for ids, values in self._runs():
            yield from in_blocks(ids, values, self.encoding, BLOCK_WORDS)

    def __exit__(self, *exception: object) -> None:
        self.close()
