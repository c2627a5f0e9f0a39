"""SAS, Stata and SPSS files, through ReadStat. Their variables say what each number stands for."""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from protocols.tables.parse import numerals
from protocols.tables.parse.spelling import named_codes
from protocols.tables.read.chunks import Chunk, Reader, rows_per_chunk
from protocols.tables.read.headers import Header, declared_kind, header_key
from protocols.tables.read.isolated import library
from protocols.tables.read.limits import check_row_limit, most_unpacked, unpacks_too_far
from protocols.tables.settings import DataSettings
from runtime.errors import InputError

_DAY_MS = 86_400_000
_TRANSPORT_RECORD = 80
"""Such a file is whole records of so many bytes, and does not say how many rows it has."""
_FEW_UNLABELLED = 20
_FEW_CODES = 20
"""So few may be in alphabetical order by design, as a list of regions is."""
_CHUNKS_AT_ONCE = 4
"""Each call of the library passes over the rows before its first."""


@dataclass(frozen=True)
class Program:
    name: str
    function: str
    """That of pyreadstat."""
    epoch: date
    times: list[tuple[str, str, int]]
    """The start of a display format, what its numbers are, and their unit in milliseconds or months."""


_SAS_MOMENTS = (
    "DATETIME|DATEAMPM|MDYAMPM|(E|B|IS)8601(D[TZNX]|LX)|NLDATM[A-Z]*|EURDFDT|DT(DATE|MONYY|WKDATX|YEAR|YYQC)"
)
_SAS_DAYS = (
    "DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|(WEEK|WORD)DAT[EX]|JULIAN"
    "|NLDATE[A-Z]*|EURDF(D[DEN]|DWN|MY|WDX|WKX)|(E|B|IS)8601DA"
)
_SAS_CLOCKS = "TIME|TIMEAMPM|HHMM|MMSS|TOD|(E|B|IS)8601(T[MZX]|LZ)"
# Users name formats of their own, such as TIMEPT, so only a width may follow one of these names.
_SAS_TIMES = [
    (rf"(?i)({_SAS_MOMENTS})[0-9.]*$", "fine moment", 1000),
    (rf"(?i)({_SAS_DAYS})[0-9.]*$", "day", _DAY_MS),
    (rf"(?i)({_SAS_CLOCKS})[0-9.]*$", "clock", 1000),
]
_STATA_TIMES = [
    ("%-?t[cC](HH|Hh|hh)", "clock", 1),
    ("%-?t[cC]", "moment", 1),
    ("%-?t?d", "day", _DAY_MS),
    *((f"%-?t{letter}", "month", months) for letter, months in (("m", 1), ("q", 3), ("h", 6))),
]
_SPSS_TIMES = [
    ("DATETIME|YMDHMS", "moment", 1000),
    ("[AEJS]?DATE|MOYR|QYR|WKYR", "day", 1000),
    ("[DM]?TIME", "clock", 1000),
]
SAS = Program("SAS", "read_sas7bdat", date(1960, 1, 1), _SAS_TIMES)
SAS_TRANSPORT = Program("SAS transport", "read_xport", date(1960, 1, 1), _SAS_TIMES)
STATA = Program("Stata", "read_dta", date(1960, 1, 1), _STATA_TIMES)
SPSS = Program("SPSS", "read_sav", date(1582, 10, 14), _SPSS_TIMES)


@dataclass
class Variable:
    name: str
    storage: str
    display: str
    labels: dict[Any, str]
    missing: list[tuple[Any, Any]]
    """The ranges of SPSS's user-defined missing values."""


class _Column:
    """Turns a variable's cells into a series of one type, which its labels and the settings decide."""

    def __init__(self, variable: Variable, program: Program, settings: DataSettings) -> None:
        self._variable, self._epoch = variable, program.epoch
        self._is_text = variable.storage == "string"
        found = (time for start, *time in program.times if re.match(start, variable.display))
        self._time: list[Any] | None = None if self._is_text else next(found, None)
        codes = named_codes(variable.name, settings)
        self._tags = {code[1].lower(): code for code in codes if re.fullmatch(r"\.[a-zA-Z_]", code)}
        self._named = codes if self._is_text else [numerals.readings(code).get(".") for code in codes]
        self.name, self.may_be_scale, self._unlabelled = variable.name, False, set[float]()
        self._labels = self._chosen_labels(settings)

    def look_at(self, cells: list[Any]) -> None:
        """A few labels on a scale, such as "90 or older" on ages, leave it a scale."""
        self._unlabelled |= {cell for cell in set(cells) - self._labels.keys() if type(cell) in (int, float)}
        if len(self._unlabelled) > _FEW_UNLABELLED:
            self._labels, self.may_be_scale = {}, False

    def _chosen_labels(self, settings: DataSettings) -> dict[Any, str]:
        key = header_key(self._variable.name)
        labels = {
            code: label
            for code, label in self._variable.labels.items()
            if isinstance(code, str) == self._is_text
            and code not in self._named
            and not any(low <= code <= high for low, high in self._variable.missing)
        }
        if not labels or self._time or declared_kind(self.name, settings) not in (None, "category"):
            return {}
        if key in map(header_key, [*settings.id, *settings.other_ids]):
            return labels if _numbers_its_labels(labels) else {}
        if labels.get(0, "").casefold() in ("none", "nil") and 1 not in labels:
            del labels[0]  # On a count that is zero, but among numbers the word means "no value".
        if key == header_key(settings.label or ""):
            by_code = numerals.readings(settings.positive) if settings.positive else labels.keys() <= {0, 1}
            return {} if by_code else labels
        self.may_be_scale = bool(labels) and not self._is_text
        return labels

    def __call__(self, cells: list[Any]) -> pl.Series:
        if self._is_text:
            column = pl.Series(cells, dtype=pl.String).replace("", None)
        elif str in set(map(type, cells)):  # A special missing value, such as .a, comes as its letter.
            column = pl.Series([None if type(cell) is str else cell for cell in cells], dtype=pl.Float64)
        else:
            column = pl.Series(cells, dtype=pl.Float64)
        for low, high in self._variable.missing:
            declared = column.is_between(pl.lit(low), pl.lit(high)).fill_null(False)
            column = column.set(
                declared & ~column.is_in(pl.Series(self._named, dtype=column.dtype).implode()), None
            )
        if self._labels:
            codes = pl.Series(list(self._labels), dtype=column.dtype)
            spelled = column if self._is_text else column.cast(pl.String).str.strip_suffix(".0")
            labelled = column.replace_strict(codes, list(self._labels.values()), default=None)
            column = labelled.zip_with(labelled.is_not_null(), spelled)
        elif self._time:
            column = _timed(column, self._epoch, *self._time)
        elif not self._is_text:
            column = column.cast(
                {"double": pl.Float64, "float": pl.Float32}.get(self._variable.storage, pl.Int64)
            )
        if self._tags and not self._is_text:
            tags = pl.Series(
                [self._tags.get(cell.lower()) if type(cell) is str else None for cell in cells],
                dtype=pl.String,
            )
            column = tags.zip_with(tags.is_not_null(), column.cast(pl.String))
        return column.alias(self._variable.name)


def _numbers_its_labels(labels: dict[Any, str]) -> bool:
    """Stata's `encode` and SPSS's AUTORECODE number a file's own sorted texts: only the texts are ids."""
    texts = [labels.get(code, "") for code in range(1, len(labels) + 1)]
    return len(texts) > _FEW_CODES and all(
        first < second for first, second in itertools.pairwise(["", *texts])
    )


def _timed(numbers: pl.Series, epoch: date, kind: str, unit: int) -> pl.Series:
    if kind == "fine moment":  # SAS's seconds hold microseconds. SPSS counts from 1582, so its own do not.
        whole = _timed(numbers.floor(), epoch, "moment", unit).cast(pl.Datetime("us"), strict=False)
        return whole + (numbers % 1 * 1e6).round().cast(pl.Int64, strict=False).cast(pl.Duration("us"))
    amount = (pl.lit(numbers) * unit).round().cast(pl.Int64, strict=False)
    if kind == "month":
        result = pl.date((epoch.year + amount // 12).clip(1, 9999), amount % 12 + 1, 1)
    elif kind == "clock":
        seconds = amount.abs() // 1000
        parts = (
            part.cast(pl.String).str.zfill(2) for part in (seconds // 3600, seconds // 60 % 60, seconds % 60)
        )
        result = pl.when(amount < 0).then(pl.lit("-")).otherwise(pl.lit("")) + pl.concat_str(
            parts, separator=":"
        )
    else:
        since_1970 = amount + (epoch - date(1970, 1, 1)).days * _DAY_MS
        result = since_1970.cast(pl.Datetime("ms"), strict=False)
        result = result.cast(pl.Date) if kind == "day" else result
    return pl.select(result).to_series()


def _find_scales(columns: list[_Column], first: list[list[Any]], step: int, call: Callable[..., Any]) -> None:
    """All rows count, since a sorted file starts with few of a scale's values."""
    looked_at, cells, start, wanted = columns, first, 0, step
    while True:
        for column, own in zip(looked_at, cells, strict=True):
            if column.may_be_scale:
                column.look_at(own)
        looked_at = [column for column in looked_at if column.may_be_scale]
        if not looked_at or len(cells[0]) < wanted:
            return
        start, wanted = start + wanted, _CHUNKS_AT_ONCE * rows_per_chunk(len(looked_at))
        cells = call("columns", start, wanted, [column.name for column in looked_at])


def open_dataset(program: Program, path: Path, settings: DataSettings) -> Reader:
    def unreadable(reason: str) -> InputError:
        hint = "for a fault in its text, set data.encoding. Otherwise export it as CSV or Parquet."
        return InputError(f"{path.name}: the {program.name} file cannot be read: {reason}.", hint)

    if program is SAS_TRANSPORT and path.stat().st_size % _TRANSPORT_RECORD:
        raise InputError(f"{path.name}: the SAS transport file is damaged or cut short.")
    encoding = None if settings.encoding == "utf-8" else settings.encoding  # By default, the file's own.
    opening: list[object] = ["Dataset", bytes(path), program.function, encoding]
    opened = partial(library, path, opening, unreadable, unpacks_too_far(path.name))
    with opened() as call:
        rows, fields = call("describe")
        variables = [Variable(**own) for own in fields]
        header = Header([variable.name for variable in variables], path.name)
        check_row_limit(path.name, rows or 0)
        if 8 * (rows or 0) * len(variables) > most_unpacked(path.stat().st_size):
            raise unpacks_too_far(path.name)
        step = rows_per_chunk(len(variables))
        first = call("columns", 0, step)
        columns = [_Column(own, program, settings) for own in variables]
        _find_scales(columns, first, step, call)

    def chunk_of(cells: list[list[Any]], start: int) -> Chunk:
        series = [column(own) for column, own in zip(columns, cells, strict=True)]
        return Chunk(series, np.arange(len(cells[0]), dtype=np.int64) + start + 1, f"{path.name}, row")

    if not columns:
        raise InputError(f"{path.name}: the file is empty.")
    head = chunk_of(first, 0)

    def read() -> Iterator[Chunk]:
        yield head
        if len(head.lines) < step:
            return
        with opened() as call:
            for start in itertools.count(step, _CHUNKS_AT_ONCE * step):
                cells = call("columns", start, _CHUNKS_AT_ONCE * step)
                for offset in range(0, len(cells[0]), step):
                    yield chunk_of([own[offset : offset + step] for own in cells], start + offset)
                if len(cells[0]) < _CHUNKS_AT_ONCE * step:
                    return

    return Reader(path.name, "row", header, read, cells=(rows or 0) * len(columns))
