"""Parquet files. Polars reads the rows, once pyarrow has read what the file says of them."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from protocols.tables.parse.dates import END_DAY, FIRST_DAY
from protocols.tables.read.chunks import Reader
from protocols.tables.read.frames import open_frame
from protocols.tables.read.headers import header_key
from protocols.tables.read.limits import check_row_limit, most_unpacked, unpacks_too_far
from protocols.tables.settings import DataSettings
from runtime.errors import InputError

MAGIC = b"PAR1"
_PER_DAY = {"ms": 86_400 * 10**3, "us": 86_400 * 10**6, "ns": 86_400 * 10**9}
_SHARED_TEXT = 16
"""A dictionary's entry is held once, however many cells name it, so such text counts for less."""


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        pl.exceptions.PolarsError,
        pl.exceptions.PanicException,
        OSError,
        ValueError,
        NotImplementedError,
    ) as error:
        with path.open("rb") as file:
            file.seek(-len(MAGIC), 2)
            if file.read() != MAGIC:
                raise InputError(f"{path.name}: the Parquet file is damaged or cut short.") from None
        reason = (str(error).splitlines() or [type(error).__name__])[0].removeprefix("parquet: ").rstrip(". ")
        hint = "save it again with the writer's default options, or as CSV."
        raise InputError(f"{path.name}: the Parquet file cannot be read: {reason}.", hint) from None


def _inspect(path: Path) -> tuple[int, int, set[str]]:
    """Its rows, about how many bytes they unpack to, and the columns of Spark's and Hive's timestamps."""
    from pyarrow.parquet import read_metadata

    with path.open("rb") as file:
        file.seek(-8, 2)
        length = int.from_bytes(file.read(4), "little")
        file.seek(-8 - length, 2)
        # Polars notes its own types under this key, and pyarrow refuses those that it lacks.
        facts = read_metadata(io.BytesIO(MAGIC + file.read().replace(b"ARROW:schema", b"other:schema")))
    rows = unpacked = 0
    for group in map(facts.row_group, range(facts.num_row_groups)):
        rows += group.num_rows
        for column in map(group.column, range(group.num_columns)):
            # A run of equal values takes no room in a page, and one cell may be a list of any length.
            in_lists = max(column.num_values - group.num_rows, 0)
            unpacked += column.total_uncompressed_size + 8 * in_lists + group.num_rows // 8
    leaves = map(facts.schema.column, range(facts.num_columns))
    return rows, unpacked + 8 * rows, {leaf.path for leaf in leaves if leaf.physical_type == "INT96"}


def open_parquet(path: Path, settings: DataSettings) -> Reader:
    most = most_unpacked(path.stat().st_size)
    with _reading(path):
        rows, unpacked, int96 = _inspect(path)
        check_row_limit(path.name, rows)
        if unpacked > most:
            raise unpacks_too_far(path.name)
        schema = pl.scan_parquet(path, glob=False, hive_partitioning=False).collect_schema()
        # In nanoseconds, which is the default, they would end in the year 2262.
        wider = schema | dict.fromkeys(int96 & schema.keys(), pl.Datetime("us")) if int96 else None
        scan = pl.scan_parquet(path, glob=False, hive_partitioning=False, schema=wider)
    dropped, share = set(map(header_key, settings.drop)), _SHARED_TEXT * most / max(rows, 1)

    def fetch(start: int, count: int) -> pl.DataFrame:
        with _reading(path):
            frame = scan.slice(start, count).collect()
        text_bytes = 0
        for column in frame:
            leaves = list(_leaves(column))
            text_bytes += sum(map(_text_bytes, leaves))
            if any(map(_has_far_dates, leaves)):
                if header_key(column.name) not in dropped:
                    raise InputError(
                        f'{path.name}: column "{column.name}" has a date outside the years 1 to 9999.',
                        "correct it, which may mean its unit, or list the column in data.drop.",
                    )
                frame = frame.with_columns(column.clear(len(column)))
        if text_bytes > share * max(frame.height, rows // 16):
            raise unpacks_too_far(path.name)
        return frame

    return open_frame(path.name, schema.names(), rows, fetch)


def _leaves(column: pl.Series) -> Iterator[pl.Series]:
    if column.dtype == pl.Struct:
        for field in column.struct.unnest():
            yield from _leaves(field)
    elif column.dtype.is_nested():
        yield from _leaves(column.explode())
    else:
        yield column


def _text_bytes(column: pl.Series) -> int:
    if column.dtype == pl.Binary:
        return int(column.bin.size().cast(pl.UInt64).sum())
    if column.dtype in (pl.String, pl.Categorical, pl.Enum):
        return int(column.cast(pl.String).str.len_bytes().cast(pl.UInt64).sum())
    return 0


def _has_far_dates(column: pl.Series) -> bool:
    """Python has no such date. One in nanoseconds that overflowed is at the very end of its range."""
    if column.dtype not in (pl.Date, pl.Datetime):
        return False
    per_day = _PER_DAY[column.dtype.time_unit] if isinstance(column.dtype, pl.Datetime) else 1
    ticks = column.to_physical().cast(pl.Int64)
    overflowed = ticks.is_in([-(2**63), 2**63 - 1])
    return (overflowed | ~(ticks // per_day).is_between(FIRST_DAY, END_DAY, "left")).any()
