"""Turns a column's cells into floats: numbers, days since 1970, or category codes. NaN is a missing value."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.tables.encode.encoding import Column
from protocols.tables.parse import dates, numerals
from protocols.tables.parse.cells import CellError, category, is_missing_number
from protocols.tables.parse.series import distinct, map_cells, text_of, without
from protocols.tables.parse.spelling import MissingCode
from protocols.tables.read.chunks import Chunk
from protocols.tables.settings import ColumnKind

MAX_LEVELS = 1000
"""A text column with more distinct values is free text, unless it is declared a category."""
MAX_DECLARED_LEVELS = 1_000_000
_FEW = 20
TRUTHS = frozenset({"true", "false", "yes", "no"})
"""Each program spells these in a letter case of its own."""
_TIMESTAMP = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9]{2}:[0-9]{2}:[0-5][0-9](?:\.[0-9]{1,6})?$"


def outnumber(values: int, others: int) -> bool:
    """Whether so many distinct numbers or dates are no mere category names, and the others are strays."""
    return values > max(_FEW, others) and others <= max(_FEW, values / 20)


@dataclass
class Parser:
    position: int
    name: str
    declared: ColumnKind | None = None
    missing: list[MissingCode] = field(default_factory=list, kw_only=True)

    def parse(self, chunk: Chunk) -> Floats:
        """A missing code that reads as a value, like -9999, is that value here. Any other is NaN."""
        raise NotImplementedError

    def marked(self, chunk: Chunk) -> Floats:
        """As `parse`, but with each missing code's marker in its place."""
        values, column = self.parse(chunk), chunk.columns[self.position]
        text = column.str.strip_chars() if self.missing and column.dtype == pl.String else None
        for code in self.missing:
            spelled = False if text is None else text.eq_missing(code.text).to_numpy()
            values = np.where(
                spelled | (code.value is not None and values == code.value), code.marker, values
            )
        return values

    def copy(self) -> Self:
        """One that goes on learning by itself."""
        return replace(self, **{name: copy.copy(value) for name, value in vars(self).items()})

    def spelling(self) -> dict[str, Any]:
        """Fields of `Column`."""
        return {"missing": [code.text for code in self.missing]}

    def _cells(self, chunk: Chunk) -> pl.Series:
        return without(
            chunk.columns[self.position], [code.text for code in self.missing if code.value is None]
        )

    def _map(self, text: pl.Series, rule: Callable[[str], float], chunk: Chunk) -> Floats:
        return map_cells(text, rule, pl.Float64, chunk, self.name).to_numpy()

    def refuse(self, faults: NDArray[np.bool_], error: CellError, chunk: Chunk) -> None:
        if faults.any():
            raise error.at(chunk.place(int(faults.argmax())), self.name)


@dataclass
class NumberParser(Parser):
    mark: str | None = None
    """The decimal mark, once known."""
    trust_point: bool = True
    inexact: bool = False
    """The table itself holds the column as floats, so whole values are not promised to be exact."""

    def spelling(self) -> dict[str, Any]:
        return super().spelling() | {"decimal": self.mark}

    def parse(self, chunk: Chunk) -> Floats:
        column = self._cells(chunk)
        if column.dtype.is_numeric() or column.dtype == pl.Boolean:
            values = column.cast(pl.Float64).to_numpy()
        else:
            values = self._parse_text(text_of(column), chunk)
        self.refuse(np.abs(values) > numerals.LARGEST, numerals.too_large(), chunk)
        if self.declared == "integer":
            error = CellError("the number is not whole.", "make the column a number in data.types.")
            self.refuse(np.abs(values - np.rint(values)) > 0, error, chunk)
        return values

    def _parse_text(self, text: pl.Series, chunk: Chunk) -> Floats:
        plain = self._cast(text)
        if plain.null_count() > text.null_count():
            plain = self._cast(self._ungrouped(text.str.strip_chars()))
        if plain.null_count() == text.null_count():
            return plain.to_numpy()
        others = text.set(plain.is_not_null(), None)
        if self.mark is None and not all(map(is_missing_number, distinct(others))):
            marked = text.filter(text.str.contains("[.,]"))
            self.mark = next(filter(None, map(numerals.evident_mark, distinct(marked))), None)
            if self.mark is not None:
                return self._parse_text(text, chunk)
        dressed = self._map(
            others, lambda cell: numerals.parse_number(cell, self.mark, trust_point=self.trust_point), chunk
        )
        values: Floats = np.where(plain.is_null().to_numpy(), dressed, plain.to_numpy())
        return values

    def _ungrouped(self, text: pl.Series) -> pl.Series:
        """Without well-placed thousands separators, which are too common to leave to the slow path."""
        if self.mark is None:
            return text
        group = "," if self.mark == "." else "."
        grouped = text.str.contains(rf"^-?[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{3}})+(?:[{self.mark}][0-9]+)?$")
        return text.str.replace_all(group, "", literal=True).zip_with(grouped.fill_null(False), text)

    def _cast(self, text: pl.Series) -> pl.Series:
        """The cells that need no more than a cast; null for the others."""
        if self.mark == "." or (self.mark is None and self.trust_point):
            return text.cast(pl.Float64, strict=False)
        text = text.set(text.str.contains(".", literal=True).fill_null(False), None)
        if self.mark == ",":
            text = text.str.replace(",", ".", literal=True)
        return text.cast(pl.Float64, strict=False)


@dataclass
class DateParser(Parser):
    order: str | None = None
    date_format: str | None = None

    def spelling(self) -> dict[str, Any]:
        return super().spelling() | {"date_order": self.order}

    def parse(self, chunk: Chunk) -> Floats:
        column = self._cells(chunk)
        if column.dtype == pl.Date:
            return column.to_physical().cast(pl.Float64).to_numpy()
        if column.dtype == pl.String and not self.date_format and column.str.contains(_TIMESTAMP).all():
            # Timestamps seldom repeat, so reading each distinct one in Python would be slow.
            moments = column.str.replace("T", " ").str.to_datetime("%F %T%.f", time_unit="us", strict=False)
            column = moments if moments.null_count() == column.null_count() else column
        if column.dtype == pl.Datetime:
            days: Floats = column.dt.epoch("us").cast(pl.Float64).to_numpy() / 86_400e6
            return days
        return self._map(
            text_of(column), lambda cell: dates.parse_date(cell, self.order, self.date_format), chunk
        )


@dataclass
class CategoryParser(Parser):
    """Gives each category the next code as it first appears."""

    fold_case: bool = False
    categories: list[str] = field(default_factory=list)
    free_text: bool = False
    _codes: dict[str, int] = field(default_factory=dict)
    _numbers: int = 0
    _first_text: str | None = None

    def parse(self, chunk: Chunk) -> Floats:
        if self.free_text:
            return np.full(len(chunk.lines), np.nan)
        text = text_of(self._cells(chunk))
        # This spares a look at each value of free text. Numbers must still get to the check below.
        if text.n_unique() > 4 * self._limit and not self._are_numbers(text):
            self.free_text = True
            return self.parse(chunk)
        codes = self._map(text, self._code, chunk)
        if self.declared is None:
            self._check_for_numbers(text, chunk)
        self.free_text = len(self.categories) > self._limit
        return codes

    @property
    def _limit(self) -> int:
        return MAX_DECLARED_LEVELS if self.declared else MAX_LEVELS

    @staticmethod
    def _are_numbers(text: pl.Series) -> bool:
        cells = distinct(text.tail(MAX_LEVELS))
        numbers = sum(bool(numerals.readings(cell)) for cell in cells)
        return outnumber(numbers, len(cells) - numbers)

    def _code(self, cell: str) -> float:
        name = category(cell)
        if name is None:
            return math.nan
        folded = name.casefold()
        key = folded if self.fold_case or folded in TRUTHS else name
        code = self._codes.setdefault(key, len(self.categories))
        if code == len(self.categories):
            self.categories.append(name)
            self._numbers += bool(numerals.readings(name))
        self.categories[code] = max(self.categories[code], name)  # Whatever the order of the rows.
        return float(code)

    def _check_for_numbers(self, text: pl.Series, chunk: Chunk) -> None:
        """A column may start with text and turn out to hold numbers."""
        if self._first_text is None:
            texts = (
                cell for cell in distinct(text) if not (is_missing_number(cell) or numerals.readings(cell))
            )
            if (first := next(texts, None)) is not None:
                self._first_text = chunk.place(text.index_of(first) or 0)
        if self._first_text and outnumber(self._numbers, len(self.categories) - self._numbers):
            raise numerals.not_a_number().at(self._first_text, self.name)


@dataclass(kw_only=True)
class KnownCategoryParser(Parser):
    """Gives each category its code in an encoding that was fixed earlier."""

    column: Column

    def parse(self, chunk: Chunk) -> Floats:
        text = text_of(chunk.columns[self.position]).fill_null("")
        return self._map(text, lambda cell: float(self.column.code(category(cell))), chunk)


def parse_chunk(parsers: list[Parser], chunk: Chunk) -> Floats:
    """One row of the result for each parser."""
    values = np.empty((len(parsers), len(chunk.lines)))
    for row, parser in zip(values, parsers, strict=True):
        row[:] = parser.marked(chunk)
    return values
