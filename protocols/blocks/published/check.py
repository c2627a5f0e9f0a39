"""The check before switching: whether new data would break the models and clients that rely on the last.

Each test allows for sampling noise, so that a small table is not refused by chance. No finding holds a cell.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.tables.ids.periods import HANDFUL, Counts
from protocols.tables.parse import dates, numerals
from protocols.tables.parse.cells import category, is_missing_number
from protocols.tables.parse.parsers import MAX_LEVELS, CategoryParser, NumberParser, Parser
from protocols.tables.parse.series import map_cells, text_of
from protocols.tables.parse.survey import survey
from protocols.tables.read.chunks import Chunk, Reader
from protocols.tables.read.headers import declared_kind, header_key
from protocols.tables.settings import DataSettings
from protocols.tables.stability import Shift, between_samples
from runtime.errors import InputError

MAX_PSI = 0.25
MAX_MISSING_JUMP = 0.2
MANY_CHANGES = 100
_BINS = 10
_PERIODS_SHOWN = 3
_DEVIATIONS = 4
_POWERS = [power for power in range(-6, 7) if power]


class BreakError(InputError):
    """Data that is published only when its operator insists."""


@dataclass(frozen=True)
class Specimen:
    sample: Reader
    """It has one chunk."""
    settings: DataSettings
    rows: int


@dataclass(frozen=True)
class _Column:
    name: str
    kind: str
    text: pl.Series
    values: pl.Series
    """Numbers, or the names of categories, or any stand-in for dates and free text. Without missing ones."""

    @property
    def filled(self) -> float:
        return len(self.values) / max(1, len(self.text))


def check(old: Specimen, new: Specimen, changed: Reader | None = None, name: str | None = None) -> None:
    """`changed` has, in one chunk, the rows of a changes file that make `new` of `old`."""
    findings = []
    if old.settings.period == new.settings.period == "none" and _resized(old.rows, new.rows):
        findings.append(f"the number of ids went from {old.rows:,} to {new.rows:,}")
    old_parsers, new_parsers = _parsers(old, new.settings), _parsers(new, new.settings)
    old_chunk, new_chunk = next(old.sample.chunks()), next(new.sample.chunks())
    present = set(map(header_key, new.sample.header.names))
    chosen = None if new.settings.columns is None else set(map(header_key, new.settings.columns))
    for key, parser in old_parsers.items():
        found: list[str] = []
        if key in new_parsers:
            before = _column(parser, old_chunk)
            found += _column_findings(before, _column(new_parsers[key], new_chunk), old.rows)
            if changed and not found:
                found += _change_findings(before, _column(parser, next(changed.chunks())), old.rows)
        elif key[0] not in present and (chosen is None or key[0] in chosen):
            found.append("is gone, or renamed")
        findings += [f'column "{parser.name}" {finding}' for finding in found]
    _refuse(name or new.sample.name, findings)


def check_periods(name: str, old: Counts, new: Counts) -> None:
    """Old periods may go as new ones come."""
    findings = [
        f"the rows of the period from {start} went from {old[start]:,} to {rows:,}"
        for start, rows in new.items()
        if start in old and _resized(old[start], rows)
    ][:_PERIODS_SHOWN]
    if max(new) < max(old):
        findings.append(f"the newest period went back from {max(old)} to {max(new)}")
    if len(new) < 0.75 * len(old):
        findings.append(f"the number of periods went from {len(old):,} to {len(new):,}")
    _refuse(name, findings)


def _resized(old: int, new: int) -> bool:
    return abs(new - old) > HANDFUL and not 0.75 * old <= new <= 2 * old


def _refuse(name: str, findings: list[str]) -> None:
    if findings:
        raise BreakError(
            f"{name} differs too much from the published data: {'; '.join(findings)}.",
            "correct the file. If this is meant, run the same command with --force, and train models anew.",
        )


def _parsers(specimen: Specimen, declaring: DataSettings) -> dict[tuple[str, int], Parser]:
    """Of the used columns, by name and then order. Both tables are read under the newer `data.types`."""
    header, settings = specimen.sample.header, specimen.settings
    labels = [header.find(settings.label, "data.label")] if settings.label else []
    used = header.pick(settings, header.find_ids(settings) + labels)[0] + labels
    kinds = {place: declared_kind(header.names[place], declaring) for place in used}
    parsers: dict[tuple[str, int], Parser] = {}
    for parser in survey(specimen.sample, kinds, settings):
        key = header_key(parser.name)
        parsers[key, sum(key == other for other, _ in parsers)] = parser
    return parsers


def _column(parser: Parser, chunk: Chunk) -> _Column:
    """A bad cell counts as missing. It is for the job that parses the column to refuse it."""
    cells = chunk.columns[parser.position]
    if isinstance(parser, CategoryParser):
        text = text_of(cells)
        if text.n_unique() > MAX_LEVELS:
            return _Column(parser.name, "free text", text, _filled(text))
        names = map_cells(text, _category, pl.String, chunk, parser.name)
        return _Column(parser.name, "categories", text, names.drop_nulls())
    if not isinstance(parser, NumberParser):
        return _Column(parser.name, "dates", cells, _filled(cells))
    try:
        values = pl.Series(replace(parser).parse(chunk))
    except InputError:
        values = map_cells(text_of(cells), partial(_number, parser), pl.Float64, chunk, parser.name)
    return _Column(parser.name, "numbers", cells, values.filter(values.is_finite()))


def _number(parser: NumberParser, cell: str) -> float | None:
    found = numerals.readings(cell)
    return found.get(parser.mark or ".", next(iter(found.values()), None))


def _category(cell: str) -> str | None:
    try:
        name = category(cell)
    except InputError:
        return None
    return name and (name.casefold() if name.casefold() in ("true", "false", "yes", "no") else name)


def _filled(cells: pl.Series) -> pl.Series:
    cells = cells.drop_nulls()
    if cells.dtype != pl.String:
        return cells
    short = cells.filter(cells.str.strip_chars().str.len_chars() <= len("missing")).unique()
    return cells.filter(~cells.is_in([cell for cell in short if is_missing_number(cell)]))


def _column_findings(old: _Column, new: _Column, rows: int) -> Iterator[str]:
    if not len(old.values) or not len(new.text):
        return  # An empty column that fills is as good as a new one.
    if _kind_changed(old, new):
        yield f"held {old.kind}, and now holds {new.kind}"
        return
    if _missing_jumped(old, new):
        yield f"was missing in {1 - old.filled:.0%} of rows, and now is in {1 - new.filled:.0%}"
    if old.kind == new.kind and _has_distribution(old, rows):
        pairs = [(old.values, new.values)]
        if old.kind == "numbers" and (old.values == 0).any():  # Many zeros would hide a change of unit.
            pairs.append((_nonzero(old), _nonzero(new)))
        if found := shift(*pairs):
            yield f"is {found}"


def shift(*pairs: tuple[pl.Series, pl.Series]) -> str | None:
    """A finding, if any old and new values are distributed differently beyond doubt."""
    shifts = [psi for psi, noise in (_psi(*pair) for pair in pairs) if psi > MAX_PSI + noise]
    return (
        f"distributed differently (PSI {max(shifts):.2f}, against a limit of {MAX_PSI})" if shifts else None
    )


def _change_findings(table: _Column, changed: _Column, rows: int) -> Iterator[str]:
    """Changed rows may well be unusual, so only two mistakes of an export are looked for."""
    if len(changed.text) >= MANY_CHANGES and not len(changed.values) and table.filled > 0.5:
        yield f"is empty in all {len(changed.text):,} changed rows, but {table.filled:.0%} filled so far"
    if table.kind != "numbers" or not _has_distribution(table, rows):
        return
    usual, values = _nonzero(table), _nonzero(changed)
    if len(values) < MANY_CHANGES or usual.n_unique() < HANDFUL:
        return
    psi, noise = _psi(usual, values)
    if psi > 4 * MAX_PSI + noise:
        best, power = min((_psi(usual, values / 10.0**power)[0], power) for power in _POWERS)
        if best < MAX_PSI / 2 + noise:
            yield f"fits the table only if the changed rows are multiplied by {10.0**-power:g}"


def _nonzero(column: _Column) -> pl.Series:
    return column.values.filter(column.values != 0)


def _kind_changed(old: _Column, new: _Column) -> bool:
    """In most cells. A few would do to tip the kind of a column that mixes words and numbers."""
    if old.kind == new.kind or min(len(old.values), len(new.values)) < HANDFUL // 2:
        return False
    return any(abs(_share(old, kind) - _share(new, kind)) > 0.5 for kind in ("numbers", "dates"))


def _share(column: _Column, kind: str) -> float:
    """Of its cells that read as `numbers`, or as `dates`."""
    cells = _filled(text_of(column.text))
    cells = cells.gather_every(len(cells) // 200 + 1)
    fits = (numerals.readings(cell) if kind == "numbers" else dates.readings(cell, None) for cell in cells)
    return 1.0 if column.kind == kind == "dates" else sum(map(bool, fits)) / max(1, len(cells))


def _missing_jumped(old: _Column, new: _Column) -> bool:
    """By 20 points either way, or so that a sparse column lost over half of its values."""
    sizes = len(old.text), len(new.text)
    pooled = (len(old.values) + len(new.values)) / sum(sizes)
    noise = _DEVIATIONS * math.sqrt(pooled * (1 - pooled) * sum(1 / size for size in sizes))
    fall = old.filled - new.filled
    return abs(fall) > MAX_MISSING_JUMP + noise or fall > old.filled / 2 + noise


def _has_distribution(column: _Column, rows: int) -> bool:
    """Dates, running numbers and a constant such as the month of the export all move on by nature."""
    if column.kind not in ("numbers", "categories") or column.values.n_unique() < 2:
        return False
    if column.kind == "categories":
        return True
    values = column.values.to_numpy()
    if (values != np.rint(values)).any():
        return True
    running = column.values.n_unique() == len(values) and np.ptp(values) < 2 * rows
    return not (running or _months(values) or _months(values // 100))


def _months(values: Floats) -> bool:
    """Whether all are like 202401."""
    return bool(((values > 190000) & (values < 210000) & (values % 100 >= 1) & (values % 100 <= 12)).all())


def _psi(old: pl.Series, new: pl.Series) -> Shift:
    return between_samples(_counts(old, new)) if len(old) and len(new) else Shift(0.0, 0.0)


def _counts(old: pl.Series, new: pl.Series) -> NDArray[np.int64]:
    """Of both, in the old deciles; or in the commonest old categories and the rest."""
    if old.dtype == pl.String:
        tally = old.alias("level").value_counts().sort("count", "level", descending=True)
        levels = pl.Enum(tally["level"].head(2 * _BINS))
        bins = [
            own.cast(levels, strict=False).to_physical().fill_null(2 * _BINS).to_numpy() for own in (old, new)
        ]
        return np.array([np.bincount(own, minlength=2 * _BINS + 1) for own in bins])
    ordered = [np.sort(own.to_numpy()) for own in (old, new)]
    edges = np.append(np.unique(ordered[0][np.arange(1, _BINS) * len(old) // _BINS]), np.inf)
    return np.array([np.diff(np.searchsorted(own, edges, side="right"), prepend=0) for own in ordered])
