"""`data.duplicates`, applied to stored rows."""

import contextlib
import itertools
from pathlib import Path

import numpy as np
import polars as pl

from protocols.blocks.published.frames import NOWHERE, Positions, read_frames
from protocols.blocks.published.layout import ID, LINE, ORIGIN, Layout, chunks_of
from protocols.tables.ids.repeats import unique_rows
from protocols.tables.loading import Loading
from protocols.tables.read.chunks import Reader
from protocols.tables.settings import DataSettings
from protocols.tables.summary import NO_LABEL, Summary
from runtime.errors import InputError


class Repeats:
    """Rows are compared by value. The table's sample says how to parse them, in a delta as in the whole."""

    def __init__(self, layout: Layout, settings: DataSettings, sample: Reader, summary: Summary) -> None:
        self._layout, self._settings, self._summary = layout, settings, summary
        self._loading = Loading(sample, settings, with_ids=True)
        for chunk, parser in itertools.product(sample.chunks(), self._loading.parsers):
            with contextlib.suppress(InputError):  # Whoever parses the table reports a bad cell.
                parser.parse(chunk)  # From this it learns whether its column is free text.

    def surplus(self, folder: Path, name: str, suspects: Positions) -> Positions:
        """Which of the `suspects`, which hold all rows of their ids, are to be left out."""
        if not len(suspects):
            return NOWHERE
        rows = pl.concat(read_frames(folder, name, only=suspects, columns=[ID, LINE, ORIGIN]))
        rows = rows.with_columns(position=suspects)
        if label := self._loading.label:
            chunks = chunks_of(read_frames(folder, name, only=suspects))
            labelled = pl.lit(pl.Series(~np.isnan(np.concatenate(list(map(label.parse, chunks))))))
            rows = rows.with_columns(labelled=labelled)
            rows = rows.filter(pl.col("labelled") | ~pl.col("labelled").any().over(ID))
            self._summary.skip(NO_LABEL, len(suspects) - rows.height)
        # An id's rows all come from one file, and only within one do lines tell rows apart.
        next_file = (pl.col(LINE).diff() <= 0) | (pl.col(ORIGIN) != pl.col(ORIGIN).shift())
        files = rows.with_columns(file=next_file.fill_null(False).cum_sum()).partition_by("file")
        return np.setdiff1d(suspects, np.concatenate([self._kept(folder, name, own) for own in files]))

    def _kept(self, folder: Path, name: str, rows: pl.DataFrame) -> Positions:
        positions = rows["position"].to_numpy()
        reader = self._layout.reader(lambda: chunks_of(read_frames(folder, name, only=positions)))
        reader.name, reader.unit = rows[ORIGIN][0].rsplit(", ", 1)
        lines, parsers = rows[LINE].to_numpy(), self._loading.parsers
        return positions[unique_rows(rows[ID], lines, parsers, reader, self._settings, self._summary)]
