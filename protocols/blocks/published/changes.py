"""Reading a changes file and a deletions file, and bringing the rows to the published table's columns."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import polars as pl

from protocols.blocks.published.check import BreakError
from protocols.blocks.published.layout import ID, LINE, ORIGIN, chunk_of, frame_of
from protocols.blocks.published.table import find_entries
from protocols.blocks.published.version import Data, read_sample, sample_reader
from protocols.tables.ids.forms import padded_widths
from protocols.tables.ids.keys import Keys, join_ids
from protocols.tables.ids.periods import DatedKeys, in_period, people_of, row_keys
from protocols.tables.parse.cells import CellError, is_missing_number, trim
from protocols.tables.parse.parsers import DateParser, NumberParser, Parser
from protocols.tables.parse.series import map_cells, text_of
from protocols.tables.parse.spelling import named_codes
from protocols.tables.parse.survey import survey
from protocols.tables.read.chunks import Chunk, Reader
from protocols.tables.read.headers import Header, header_key
from protocols.tables.read.sources import open_source
from protocols.tables.settings import ColumnKind, DataSettings
from runtime.errors import InputError

_TRUTHS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_LOOKED_UP = 100
_WHOLE_FILE = "correct it, or publish the whole file."


@dataclass(frozen=True)
class Edits:
    name: str
    rows: pl.DataFrame
    """As the table stores them."""
    deleted: pl.Series
    """Distinct ids."""
    empty_ids: int
    in_every_period: bool
    """The deletions file named people, and no dates."""


def read_edits(data: Data, changes: Path | None, deletions: Path | None, checked: bool) -> Edits:
    sample = read_sample(data.head)
    frames, deleted, empty_ids, undated = [sample.clear()], [], 0, False
    if changes:
        reader = open_source(changes, data.settings)
        conformer = _Conformer(reader, data, sample)
        for chunk in _with_ids(reader, conformer.keys, data, checked):
            frames.append(conformer.frame(chunk))
            empty_ids += len(chunk.lines) - frames[-1].height
    rows = pl.concat(frames)
    if deletions:
        reader = open_source(deletions, data.settings)
        keys = Keys(reader, data.settings)
        undated = bool(data.facts.periods) and _names_only_people(reader.header, keys, data.settings)
        keys = keys if undated else row_keys(keys, reader, data.settings)
        changed = people_of(rows[ID]) if undated else rows[ID]
        for chunk in _with_ids(reader, keys, data, checked):
            ids = keys.normalised(chunk)
            if len(both := ids.is_in(changed.implode()).arg_true()):
                other = rows.row(changed.index_of(ids[both[0]]) or 0, named=True)
                raise InputError(
                    f"{chunk.place(both[0])}: the id to delete is also in {other[ORIGIN]} {other[LINE]}.",
                    "remove it from one of the two files.",
                )
            named = ids.drop_nulls()
            deleted += [in_period(named, period) for period in data.facts.periods] if undated else [named]
            empty_ids += ids.null_count()
    name = " and ".join(path.name for path in (changes, deletions) if path)
    return Edits(name, rows, join_ids(deleted).unique(maintain_order=True), empty_ids, undated)


def _names_only_people(header: Header, keys: Keys, settings: DataSettings) -> bool:
    """Any other column may be the date under another name, and then one period was meant and not all."""
    others = [name for place, name in enumerate(header.names) if name and place not in keys.positions]
    if others and header_key(settings.date or "") not in map(header_key, others):
        raise InputError(
            f'{header.place}: it has "{others[0]}" beside the ids, but not the date, "{settings.date}".',
            "to delete rows of some periods, give the date that name. "
            "To delete people from every period, give the id columns alone.",
        )
    return not others


def _with_ids(reader: Reader, keys: Keys, data: Data, checked: bool) -> Iterator[Chunk]:
    widths = padded_widths(data.facts.id_form, data.settings.id) if checked else {}
    filled = Keys(reader, data.settings.model_copy(update={"id_width": widths})) if widths else None
    for chunk in reader.chunks():
        ids = keys.normalised(chunk)
        if filled:
            people = people_of(ids) if isinstance(keys, DatedKeys) else ids
            _require_leading_zeros(data, chunk, people, filled.normalised(chunk))
        yield replace(chunk, ids=ids)


def _require_leading_zeros(data: Data, chunk: Chunk, given: pl.Series, padded: pl.Series) -> None:
    """Without them, a deletion would be passed over, and a change would leave the old row in place."""

    def held(people: pl.Series) -> int:
        ids = join_ids([in_period(people, period) for period in data.facts.periods] or [people])
        return len(find_entries(data.table.path, ids.unique(), data.facts.seed))

    short = (given != padded).arg_true()[:_LOOKED_UP]
    if len(short) and held(padded[short]) > held(given[short]):
        raise BreakError(
            f"{chunk.place(short[0])}: ids seem to have lost their leading zeros. "
            "The published table holds them with zeros, and not as they are here.",
            "export the file again, with the ids as text. If they are other people, use --force.",
        )


def _labels(names: list[str], ambiguous: set[str]) -> dict[tuple[str, int], int]:
    """Position by name. Names that are almost the same go by their exact spelling, and then by order."""
    seen, labels = Counter[str](), {}
    for position, name in enumerate(names):
        if name:
            label = name if header_key(name) in ambiguous else header_key(name)
            labels[label, seen[label]] = position
            seen[label] += 1
    return labels


def _pair_columns(header: Header, table: list[str]) -> dict[int, int]:
    """For each named column of the table, its position in `header`."""
    ambiguous = {key for key, times in Counter(map(header_key, table)).items() if times > 1}
    wanted, given = _labels(table, ambiguous), _labels(header.names, ambiguous)
    faults = [f'lacks "{table[place]}"' for label, place in wanted.items() if label not in given]
    faults += [f'adds "{header.names[place]}"' for label, place in given.items() if label not in wanted]
    if faults:
        raise InputError(
            f"{header.place}: the columns are not the published table's: the file {', '.join(faults)}.",
            "give whole rows. To change the columns, publish the whole file.",
        )
    return {place: given[label] for label, place in wanted.items()}


class _Conformer:
    """Respells or retypes cells, so that in the table they mean what they do in their own file."""

    def __init__(self, reader: Reader, data: Data, sample: pl.DataFrame) -> None:
        self._reader, self._settings, self._schema = reader, data.settings, sample.schema
        self._table = sample_reader(data.facts.layout, sample)
        self.keys = row_keys(Keys(reader, data.settings), reader, data.settings)
        self._table_keys = Keys(self._table, data.settings)
        self._places = _pair_columns(reader.header, self._table.header.names)

    @cached_property
    def _parsers(self) -> dict[int, tuple[Parser, Parser]]:
        """For each column of numbers or dates: how the table spells them, and how this file does."""
        declared = self._table.header.declared(self._settings)
        wanted = {
            place: declared.get(place) for place in self._places if place not in self._table_keys.positions
        }
        parsers = survey(self._table, wanted, self._settings)
        parsers = [parser for parser in parsers if isinstance(parser, NumberParser | DateParser)]
        kinds: dict[int, ColumnKind | None] = {
            self._places[parser.position]: "date" if isinstance(parser, DateParser) else "number"
            for parser in parsers
        }
        own = survey(self._reader, kinds, self._settings)
        return {pair[0].position: pair for pair in zip(parsers, own, strict=True)}

    def frame(self, chunk: Chunk) -> pl.DataFrame:
        own = frame_of(chunk, self._reader.header, self.keys)
        chunk = chunk_of(own, chunk.origin)
        columns = {
            str(place): self._column(place, chunk)
            if name
            else pl.repeat(None, own.height, dtype=pl.String, eager=True)
            for place, name in enumerate(self._table.header.names)
        }
        frame = pl.DataFrame(columns).hstack(own.select(ID, LINE, ORIGIN))
        retyped = self._table_keys.normalised(replace(chunk_of(frame, chunk.origin), ids=None))
        people = own[ID] if self._settings.period == "none" else people_of(own[ID])
        self._require(retyped.eq_missing(people), self._table_keys.positions[0], chunk)
        return frame

    def _require(self, fits: pl.Series, place: int, chunk: Chunk) -> None:
        if len(misfits := (~fits).arg_true()):
            message = (
                f"the cell does not fit the published column, which is of type {self._schema[str(place)]}."
            )
            raise CellError(message, _WHOLE_FILE).at(chunk.place(misfits[0]), self._table.header.names[place])

    def _column(self, place: int, chunk: Chunk) -> pl.Series:
        column, dtype = chunk.columns[self._places[place]], self._schema[str(place)]
        if dtype == pl.String:
            text, codes = text_of(column), named_codes(self._table.header.names[place], self._settings)
            is_code = text.str.strip_chars().is_in(codes).fill_null(False)  # Respelling would lose its bin.
            return text.zip_with(is_code, self._spelled(place, chunk))
        if column.dtype == dtype:
            return column
        name, text = self._table.header.names[place], text_of(column)
        missing = map_cells(text, is_missing_number, pl.Boolean, chunk, name).fill_null(True)
        typed = pl.repeat(None, len(text), dtype=dtype, eager=True)
        if dtype == pl.Boolean:
            typed = map_cells(text, lambda cell: _TRUTHS.get(trim(cell).lower()), pl.Boolean, chunk, name)
        elif dtype.is_numeric():
            typed = self._numbers(place, text, dtype, chunk)
        elif dtype in (pl.Date, pl.Datetime) and place in self._parsers:
            days = pl.Series(self._parsers[place][1].parse(chunk), nan_to_null=True)
            moments = (days * 86_400e6).round().cast(pl.Int64).cast(pl.Datetime("us"))
            typed = moments.cast(dtype)
            typed = typed.set(typed.cast(moments.dtype).ne_missing(moments), None)
        elif dtype == pl.Binary:
            typed = text.cast(pl.Binary)
        self._require(typed.is_not_null() | missing, place, chunk)
        return typed

    def _numbers(self, place: int, text: pl.Series, dtype: pl.DataType, chunk: Chunk) -> pl.Series:
        """Null where a number would not stay the same."""
        text = text.str.strip_chars()
        values = text.cast(pl.Float64, strict=False)
        if place in self._parsers:
            values = pl.Series(self._parsers[place][1].parse(chunk), nan_to_null=True)

        def faithful(typed: pl.Series) -> pl.Series:
            return typed.set(typed.cast(pl.String).cast(pl.Float64).ne_missing(values), None)

        # The text itself comes first, since a long integer or decimal has more digits than a float.
        direct = faithful(text.cast(dtype, strict=False))
        exact = values if dtype.is_float() else values.set((values.abs() >= 2**53).fill_null(False), None)
        return direct.zip_with(direct.is_not_null(), faithful(exact.cast(dtype, strict=False)))

    def _spelled(self, place: int, chunk: Chunk) -> pl.Series:
        """For a column that the table holds as text."""
        column = chunk.columns[self._places[place]]
        text, (theirs, own) = text_of(column), self._parsers.get(place, (None, None))
        if isinstance(theirs, DateParser) and isinstance(own, DateParser):
            if theirs.order and own.order and theirs.order != own.order:
                raise InputError(
                    f'{self._reader.name}, column "{own.name}": the dates have their {own.order} first, '
                    f"and the published table's their {theirs.order}.",
                    "write them as the table does, or as 2024-01-31.",
                )
            if own.order and not theirs.order:  # The table would not know which comes first.
                return text_of(
                    pl.Series(own.parse(chunk) * 86_400e3, nan_to_null=True)
                    .round()
                    .cast(pl.Int64)
                    .cast(pl.Datetime("ms"))
                )
        if not (isinstance(theirs, NumberParser) and isinstance(own, NumberParser)):
            return text
        mark = theirs.mark or ("." if theirs.trust_point else ",")
        if column.dtype == pl.String:
            if own.mark == mark or (own.mark is None and self._reader.trust_point == self._table.trust_point):
                return text
            plain = pl.Series(own.parse(chunk), nan_to_null=True).cast(pl.String)
            text = plain.zip_with(text.str.contains("[.,]").fill_null(False), text)
        return text.str.replace(".", mark, literal=True)
