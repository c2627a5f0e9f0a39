"""Tables as `lookup` needs them: ids normalised, and everything else as it is."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.tables.ids.keys import Keys, join_ids
from protocols.tables.read.chunks import Reader
from protocols.tables.read.limits import check_row_limit
from protocols.tables.read.sources import open_source
from protocols.tables.settings import DataSettings, Source
from protocols.tables.summary import EMPTY_ID, Stream, Summary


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


def read_records(source: Source, settings: DataSettings) -> Stream[RecordBlock]:
    """A provider's rows. Those with an empty id are left out; those that share an id are all kept."""
    reader = open_source(source, settings)
    keys, names = Keys(reader, settings), reader.header.names
    summary = start_summary(reader, keys)
    picked, summary.left_out = reader.header.pick(settings, keys.positions)
    summary.columns |= {names[position]: "unchanged" for position in picked}

    def blocks() -> Iterator[RecordBlock]:
        for chunk in reader.chunks():
            ids = keys.normalised(chunk)
            summary.skip_all(chunk.skipped)
            summary.skip(EMPTY_ID, ids.null_count())
            kept = chunk.filter(ids.is_not_null().to_numpy())
            summary.rows += len(kept.lines)
            check_row_limit(reader.name, summary.rows)
            if len(kept.lines):
                columns = {names[place]: kept.columns[place] for place in sorted(keys.positions + picked)}
                yield RecordBlock(ids.drop_nulls(), kept.lines, pl.DataFrame(columns))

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
