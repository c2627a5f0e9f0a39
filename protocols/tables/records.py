"""Tables as `lookup` needs them: ids normalised, and everything else as it is."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.tables.ids.keys import Keys, join_ids
from protocols.tables.read.chunks import Piece, Reader, Starmap
from protocols.tables.read.limits import check_row_limit
from protocols.tables.read.sources import open_source
from protocols.tables.settings import DataSettings, Source
from protocols.tables.summary import EMPTY_ID, Stream, Summary

T = TypeVar("T")


@dataclass(frozen=True)
class RecordBlock:
    ids: pl.Series
    lines: NDArray[np.int64]
    frame: pl.DataFrame
    """The id columns and the picked ones, in the table's order. An empty CSV cell is null."""


class Query(NamedTuple):
    ids: pl.Series
    """Null for an empty id."""
    typed_ids: pl.DataFrame
    summary: Summary


def start_summary(reader: Reader, keys: Keys) -> Summary:
    return Summary(
        source=reader.name,
        skipped=reader.skipped,
        title_lines=reader.title_lines,
        columns=dict.fromkeys(keys.names, "id"),
    )


def _applied(
    function: Callable[[RecordBlock], T], keys: Keys, columns: dict[str, int], piece: Piece
) -> list[tuple[int, dict[str, int], T]]:
    """For each chunk: its rows, those skipped, and its result."""
    results = []
    for chunk in piece():
        ids = keys.normalised(chunk)
        kept = chunk.filter(ids.is_not_null().to_numpy())
        frame = pl.DataFrame({name: kept.columns[place] for name, place in columns.items()})
        result = function(RecordBlock(ids.drop_nulls(), kept.lines, frame))
        results.append((len(kept.lines), {**chunk.skipped, EMPTY_ID: ids.null_count()}, result))
    return results


def read_records(source: Source, settings: DataSettings) -> Stream[RecordBlock]:
    """A provider's rows. Those with an empty id are left out; those that share an id are all kept."""
    return map_records(lambda block: block, source, settings, itertools.starmap)


def map_records(
    function: Callable[[RecordBlock], T], source: Source, settings: DataSettings, starmap: Starmap
) -> Stream[T]:
    """`function` of each block of `read_records`, computed by `starmap`."""
    reader = open_source(source, settings)
    keys, names = Keys(reader, settings), reader.header.names
    summary = start_summary(reader, keys)
    picked, summary.left_out = reader.header.pick(settings, keys.positions)
    summary.columns |= {names[position]: "unchanged" for position in picked}
    columns = {names[place]: place for place in sorted(keys.positions + picked)}

    def blocks() -> Iterator[T]:
        results = starmap(_applied, ((function, keys, columns, piece) for piece in reader.pieces()))
        for rows, skipped, result in itertools.chain.from_iterable(results):
            summary.skip_all(skipped)
            summary.rows += rows
            check_row_limit(reader.name, summary.rows)
            if rows:
                yield result

    return Stream(blocks(), summary)


def read_query(source: Source, settings: DataSettings) -> Query:
    """A client's ids, one for each row and in their order. Other columns are ignored."""
    reader = open_source(source, settings)
    keys = Keys(reader, settings)
    summary = start_summary(reader, keys)
    id_runs, typed = [], []
    for chunk in reader.chunks():
        id_runs.append(keys.normalised(chunk))
        typed.append(keys.typed(chunk))
        summary.skip_all(chunk.skipped)
    ids = join_ids(id_runs)
    summary.rows, summary.empty_ids = len(ids), ids.null_count()
    return Query(
        ids, pl.concat(typed or [pl.DataFrame(schema=dict.fromkeys(keys.names, pl.String))]), summary
    )
