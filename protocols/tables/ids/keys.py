"""The normalised ids of a chunk of rows. Plain ASCII ids are handled in bulk, the others by `normal_form`."""

import math

import polars as pl

from protocols.tables.ids.normal_form import (
    CASELESS,
    CASELESS_LENGTH,
    EMPTY_IDS,
    PartRules,
    lost_digits,
    normalise_part,
)
from protocols.tables.parse.cells import CellError
from protocols.tables.parse.series import map_cells, text_of
from protocols.tables.parse.survey import survey
from protocols.tables.read.chunks import Chunk, Reader
from protocols.tables.settings import DataSettings

_PLAIN = r"^(?:[0-9A-Za-z_-]+|[0-9A-Za-z._+-]+@[0-9A-Za-z.-]+)$"
_FLOAT32_LIMIT = 2.0**24
_ZEROED_EVIDENCE = 20


class Keys:
    def __init__(self, reader: Reader, settings: DataSettings, *, required: bool = True) -> None:
        self.positions = reader.header.find_ids(settings) if required or settings.id else []
        self.names = [reader.header.names[position] for position in self.positions]
        self._settings = settings
        self._rules = {place: PartRules.of(reader.header.names[place], settings) for place in self.positions}
        self._float_limit = reader.float_limit
        dated = {place: rules.kind for place, rules in self._rules.items() if rules.kind == "date"}
        for parser in survey(reader, dated, settings):
            order = parser.spelling()["date_order"]
            self._rules[parser.position] = self._rules[parser.position]._replace(date_order=order)

    def typed(self, chunk: Chunk) -> pl.DataFrame:
        """The id columns as the table has them."""
        pairs = zip(self.names, self.positions, strict=True)
        return pl.DataFrame({name: chunk.columns[position] for name, position in pairs})

    def normalised(self, chunk: Chunk) -> pl.Series:
        """Binary, and null for an empty id."""
        if chunk.ids is not None:
            return chunk.ids
        parts = [self._part(chunk, *column) for column in zip(self.positions, self.names, strict=True)]
        if not parts:
            return pl.repeat(None, len(chunk.lines), dtype=pl.Binary, eager=True).alias("id")
        if len(parts) > 1:
            framed = [part.str.len_bytes().cast(pl.String) + ":" + part for part in parts]
            parts = [sum(framed[1:], framed[0])]
        return parts[0].cast(pl.Binary).alias("id")

    def _part(self, chunk: Chunk, position: int, name: str) -> pl.Series:
        column = chunk.columns[position]
        if column.dtype.is_float():
            limit = self._float_limit if column.dtype == pl.Float64 else _FLOAT32_LIMIT
            column = column.fill_nan(None)
            if (rounded := (column.abs() >= limit).arg_true()).len():
                raise lost_digits().at(chunk.place(rounded[0]), name)
        elif isinstance(column.dtype, pl.Datetime) and column.dtype.time_unit == "ns":
            # Python's own times end at microseconds.
            column = column.dt.to_string("%F %T%.f" + "%:z" * bool(column.dtype.time_zone))
        text, rules = text_of(column), self._rules[position]
        if rules.kind == "date":
            plain = text.is_null()
        elif column.dtype.is_integer():
            plain = pl.Series([True])
        else:
            plain = (text.str.contains(_PLAIN) & ~text.is_in(list(EMPTY_IDS))).fill_null(True)
        longest = text.str.len_bytes().max()
        is_long = isinstance(longest, int) and longest >= CASELESS_LENGTH
        if is_long and rules.kind != "category" and (row := _first_zeroed(text)) is not None:
            raise _zeroed().at(chunk.place(row), name)
        normal = _folded(_padded(text, rules), rules, is_long)
        if plain.all():
            return normal
        others = map_cells(
            text.set(plain, None), lambda cell: normalise_part(cell, rules), pl.String, chunk, name
        )
        return normal.zip_with(plain, others)


def _padded(text: pl.Series, rules: PartRules) -> pl.Series:
    if not rules.width and rules.kind not in ("integer", "number"):
        return text
    digits = text.str.strip_chars_start("0") if rules.kind in ("integer", "number") else text
    return digits.str.zfill(rules.width or 1).zip_with(text.str.contains("^[0-9]+$").fill_null(False), text)


def _folded(text: pl.Series, rules: PartRules, is_long: bool) -> pl.Series:
    if rules.case == "fold":
        return text.str.to_lowercase()
    if rules.case == "keep" or not text.str.contains("[A-Z]").any():
        return text
    caseless = text.str.contains("@", literal=True)
    if is_long:
        caseless |= text.str.contains(f"^(?:{CASELESS})$")
    return text.str.to_lowercase().zip_with(caseless.fill_null(False), text) if caseless.any() else text


def _long_numbers(text: pl.Series) -> pl.Series:
    return text.filter(text.str.contains("^[1-9][0-9]{15,}$")).unique()


def _first_zeroed(text: pl.Series) -> int | None:
    """A spreadsheet keeps 15 digits of a number. Some longer ids end in zeros by chance, but not a third."""
    zeroed = text.str.contains("^[1-9][0-9]{14}0+$").fill_null(False)
    found = text.filter(zeroed).n_unique()
    # Mostly the first rows show enough other ids, and spare a pass over all.
    if not found or len(_long_numbers(text.head(4 * found))) > 3 * found:
        return None
    numbers = _long_numbers(text)
    expected = (0.1 ** (numbers.str.len_bytes().to_numpy() - 15)).sum()
    # By Chernoff's bound, chance gives so many with a probability under exp(-evidence).
    evidence = found * math.log(found / max(expected, 1e-300)) - found + expected
    return zeroed.arg_true()[0] if 3 * found >= len(numbers) and evidence > _ZEROED_EVIDENCE else None


def _zeroed() -> CellError:
    return CellError(
        "long ids end in zeros after 15 digits, as a spreadsheet leaves them, so their last digits are gone.",
        f"{lost_digits().hint} If the zeros are real, make the column a category in data.types.",
    )


class RowKeys(Keys):
    """What tells a table's rows apart: `data.id` or, where that is empty, a key of `data.by_provider`."""

    def __init__(self, reader: Reader, settings: DataSettings) -> None:
        super().__init__(reader, settings)
        self.other_positions = [reader.header.find(*pair) for pair in settings.other_ids.items()]
        self._others = [Keys(reader, settings.towards(name)) for name in sorted(settings.by_provider)]

    def normalised(self, chunk: Chunk) -> pl.Series:
        ids = super().normalised(chunk)
        for number, keys in enumerate(self._others):
            if ids.has_nulls():
                ids = pl.select(
                    pl.coalesce(ids, pl.lit(bytes([0, number])) + keys.normalised(chunk))
                ).to_series()
        return ids


def join_ids(parts: list[pl.Series]) -> pl.Series:
    return pl.concat(parts, rechunk=True) if parts else pl.Series("id", [], pl.Binary)
