"""The normalised ids of a chunk of rows. Plain ASCII ids are handled in bulk, the others by `normal_form`."""

import polars as pl

from protocols.tables.ids.normal_form import EMPTY_IDS, lost_digits, normalise_part
from protocols.tables.parse.series import map_cells, text_of
from protocols.tables.read.chunks import Chunk, Reader
from protocols.tables.settings import DataSettings

_PLAIN = r"^(?:[0-9A-Za-z_-]+|[0-9A-Za-z._+-]+@[0-9A-Za-z.-]+)$"
_FLOAT32_LIMIT = 2.0**24


class Keys:
    def __init__(self, reader: Reader, settings: DataSettings, *, required: bool = True) -> None:
        self.positions = reader.header.find_ids(settings) if required or settings.id else []
        self.names = [reader.header.names[position] for position in self.positions]
        self._settings = settings
        self._float_limit = reader.float_limit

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
        text = text_of(column)
        if column.dtype.is_integer():
            return text
        plain = (text.str.contains(_PLAIN) & ~text.is_in(list(EMPTY_IDS))).fill_null(True)
        if plain.all():
            return self._folded(text)
        others = map_cells(
            text.set(plain, None), lambda cell: normalise_part(cell, self._settings), pl.String, chunk, name
        )
        return self._folded(text).zip_with(plain, others)

    def _folded(self, text: pl.Series) -> pl.Series:
        if self._settings.id_case == "email" and (emails := text.str.contains("@", literal=True)).any():
            return text.str.to_lowercase().zip_with(emails.fill_null(False), text)
        return text.str.to_lowercase() if self._settings.id_case == "fold" else text


class RowKeys(Keys):
    """What tells a table's rows apart: `data.id` or, where that is empty, a key of `data.by_provider`."""

    def __init__(self, reader: Reader, settings: DataSettings) -> None:
        super().__init__(reader, settings)
        self.other_positions = [
            reader.header.find(name, f"data.by_provider.{provider}.id")
            for provider, own in settings.by_provider.items()
            for name in own.id or ()
        ]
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
