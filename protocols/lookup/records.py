"""A provider's table as records: all rows of one id, padded to one length."""

import itertools
import os
from dataclasses import dataclass
from functools import partial
from typing import BinaryIO

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.arrays import Words
from protocols.blocks.sealed.copies import MAX_RECORD_WORDS
from protocols.crypto.sealing import CHECK_WORDS
from protocols.lookup import columns as codec
from protocols.lookup.settings import View
from protocols.lookup.steps import Column
from protocols.tables.encode.encoding import MisfitError
from protocols.tables.ids.distinct import distinct
from protocols.tables.ids.keys import join_ids
from protocols.tables.read.chunks import Starmap
from protocols.tables.read.headers import Header
from protocols.tables.read.sources import open_source
from protocols.tables.records import RecordBlock, map_records, read_records
from protocols.tables.settings import DataSettings, Source
from protocols.tables.summary import Summary
from runtime.errors import InputError, ProtocolError

_LENGTH_BYTES = 4
_HIDDEN = "not in lookup.columns"


@dataclass(frozen=True)
class Records:
    ids: pl.Series
    columns: list[Column]
    summary: Summary
    words: int
    """The length of each record, once sealed."""
    _file: BinaryIO
    _offsets: NDArray[np.int64]
    """Where each packed row starts in the file, and the last ends."""
    _rows: NDArray[np.int64]
    """The rows, record by record."""
    _starts: NDArray[np.int64]
    """Where each record starts among those, and the last ends."""

    def payloads(self, chunk: slice) -> Words:
        """For each record, its length, its rows and zeros."""
        starts = self._starts[chunk.start : chunk.stop + 1]
        rows = self._rows[starts[0] : starts[-1]]
        begins, ends = self._offsets[rows], self._offsets[rows + 1]
        lengths = np.add.reduceat(ends - begins, starts[:-1] - starts[0])
        breaks = np.flatnonzero(begins[1:] != ends[:-1])  # Neighbours in the file are read at once.
        runs = zip(begins[np.r_[0, breaks + 1]].tolist(), ends[np.r_[breaks, -1]].tolist(), strict=True)
        data = b"".join([os.pread(self._file.fileno(), end - begin, begin) for begin, end in runs])
        payloads = np.zeros((len(lengths), 8 * (self.words - CHECK_WORDS)), np.uint8)
        payloads.view("<u4")[:, 0] = lengths
        bodies = payloads[:, _LENGTH_BYTES:]
        bodies[_filled(bodies, lengths)] = np.frombuffer(data, np.uint8)
        return payloads.view(np.uint64)


def _filled(bodies: NDArray[np.uint8], lengths: NDArray[np.integer]) -> NDArray[np.bool_]:
    return np.arange(bodies.shape[1], dtype=np.uint32) < lengths.astype(np.uint32)[:, None]


def rows_of(payloads: Words, columns: list[Column]) -> pl.DataFrame:
    """A record with no rows marks a deletion."""
    lengths, bodies = payloads.view("<u4")[:, 0], payloads.view(np.uint8)[:, _LENGTH_BYTES:]
    if (lengths > bodies.shape[1]).any():
        raise ProtocolError("provider sent a record that is shorter than it says")
    return codec.unpack(bodies[_filled(bodies, lengths)].tobytes(), columns)


def _words_for(longest: int) -> int:
    """Rounded up to three significant bits, so that the longest record's own length does not show."""
    words = -(-(_LENGTH_BYTES + longest) // 8) + CHECK_WORDS
    step = 1 << max(1, words.bit_length() - 3)
    return -(-words // step) * step


def _shown(frame: pl.DataFrame, view: View, summary: Summary) -> list[Column]:
    if view != "all":
        header = Header(frame.columns, summary.source)
        named = {frame.columns[header.find(name, "lookup.columns")] for name in view}
        hidden = [name for name, use in summary.columns.items() if use != "id" and name not in named]
        summary.left_out |= dict.fromkeys(hidden, _HIDDEN)
        summary.columns = {name: use for name, use in summary.columns.items() if name not in hidden}
    columns = []
    for name, dtype in frame.schema.items():
        try:
            columns += codec.describe(name, dtype) if name in summary.columns else []
        except codec.UnknownTypeError:
            raise InputError(
                f'{summary.source}: column "{name}" has the type {dtype}, which a lookup cannot carry.',
                "convert it, or leave it out with data.drop.",
            ) from None
    return columns


def _packed(
    columns: list[Column], block: RecordBlock
) -> tuple[pl.Series, NDArray[np.int64], bytes, NDArray[np.int64]]:
    rows = codec.pack(block.frame, columns)
    return block.ids, block.lines, b"".join(rows), np.fromiter(map(len, rows), np.int64, len(rows))


def read(
    source: Source,
    settings: DataSettings,
    view: View,
    max_table_mb: int,
    file: BinaryIO,
    words: int | None = None,
    starmap: Starmap = itertools.starmap,
) -> Records:
    """Read the whole table. Its rows wait in the empty `file`. A delta must fit its base's `words`."""
    reader = open_source(source, settings)
    first = next(plain := read_records(reader, settings), None)
    columns = _shown(first.frame, view, plain.summary) if first else []
    blocks = map_records(partial(_packed, columns), reader, settings, starmap)
    blocks.summary.columns, blocks.summary.left_out = plain.summary.columns, plain.summary.left_out
    del first, plain
    id_runs, line_runs, length_runs = [], [], [np.zeros(1, np.int64)]
    for own_ids, own_lines, data, own_lengths in blocks:
        file.write(data)
        id_runs.append(own_ids)
        line_runs.append(own_lines)
        length_runs.append(own_lengths)
    name = blocks.summary.source
    if not columns and not words:
        raise InputError(f"{name}: the table has no row with an id.")
    file.flush()
    ids, offsets = join_ids(id_runs), np.concatenate(length_runs)
    del id_runs, length_runs
    ids, numbers = distinct(ids)

    lengths = np.bincount(numbers, offsets[1:])
    needed = _words_for(int(lengths.max(initial=0)))
    if words and needed > words:
        raise MisfitError(f"{name}: a record is longer than any of the base.")
    words = words or needed
    table_mb = 8 * words * len(ids) / 1e6
    if words > MAX_RECORD_WORDS or table_mb > max_table_mb:
        lines = np.concatenate(line_runs)[numbers == lengths.argmax()]
        others = f" and {len(lines) - 1:,} more with its id" if len(lines) > 1 else ""
        place = f"{name}, line {lines[0]}{others}: the record has {int(lengths.max()):,} bytes"
        if words > MAX_RECORD_WORDS:
            raise InputError(f"{place}, and the limit is {8 * MAX_RECORD_WORDS:,}.", "shorten it.")
        raise InputError(
            f"{place}. Padded to it, the table takes {table_mb:,.0f} MB; the limit is {max_table_mb:,}.",
            "shorten it, leave out its longest column, or raise lookup.max_table_mb.",
        )
    del line_runs, lengths
    starts = np.r_[0, np.cumsum(np.bincount(numbers))]
    rows = np.argsort(numbers, kind="stable")
    return Records(ids, columns, blocks.summary, words, file, np.cumsum(offsets, out=offsets), rows, starts)
