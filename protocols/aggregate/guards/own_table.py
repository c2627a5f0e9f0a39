"""An owner's table: what it tells the authority of it, and how it fits it to the job's schema."""

import hashlib
import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import polars as pl

from protocols.aggregate.design import Design, Mask
from protocols.aggregate.guards import leverage, small_groups, vouching
from protocols.aggregate.guards.rows import MIN_ROWS, Rows
from protocols.aggregate.schema import (
    MAX_FEATURES,
    NO_SUPPORT,
    Column,
    Schema,
    Support,
    by_key,
    count_features,
    misfits,
)
from protocols.aggregate.settings import OwnerSettings
from protocols.aggregate.steps import Profile
from protocols.arrays import Floats
from protocols.tables.encode import encoding
from protocols.tables.encode.encoding import MIN_LEVEL_ROWS
from protocols.tables.loading import FREE_TEXT, too_many_classes
from protocols.tables.parse.cells import as_text, category
from protocols.tables.parse.labels import positive_class
from protocols.tables.profile import read_columns
from protocols.tables.read.headers import declared_kind, header_key
from protocols.tables.settings import DataSettings, Source
from protocols.tables.summary import count
from runtime.errors import InputError

_NARROWEST_SPREAD = 1e-4
_NAMES_SHOWN = 20


def _numbers(cells: pl.Series) -> Floats:
    return cells.cast(pl.Float64).to_numpy()


def _describe(cells: pl.Series, outcome: str) -> Column:
    levels: list[str | None] = [None] * (cells.null_count() >= MIN_LEVEL_ROWS)
    if cells.dtype == pl.String:
        counts = cells.rename("level").drop_nulls().value_counts()
        common = sorted(level for level, rows in counts.rows() if rows >= MIN_LEVEL_ROWS)
        return Column.model_construct(name=cells.name, kind="category", bounds=[], levels=common + levels)
    return Column(
        name=cells.name,
        kind="empty" if cells.dtype == pl.Null else "date" if outcome.startswith("date") else "number",
        bounds=small_groups.coarse_bounds(small_groups.present_in(_numbers(cells))),
        levels=levels,
    )


def _codes(cells: pl.Series, column: encoding.Column) -> Floats:
    distinct = cells.unique()
    codes = [column.code(category(as_text(cell))) for cell in distinct]
    if len(codes) == 1:
        return np.full(len(cells), float(codes[0]))
    return cells.replace_strict(distinct, codes, return_dtype=pl.Float64).to_numpy()


def _unaided(cells: pl.Series, column: Column) -> vouching.Cells:
    """With all small groups hidden."""
    if column.kind != "category":
        return small_groups.hide_rare_numbers(_numbers(cells), column, NO_SUPPORT), False
    encoded = encoding.Column(name=column.name, kind="category", categories=column.levels)
    return small_groups.pool_rare_levels(_codes(cells, encoded), encoded, NO_SUPPORT), True


def _changes(given: Floats, kept: Floats) -> int:
    return 0 if kept is given else int(((kept != given) & ~(np.isnan(kept) & np.isnan(given))).sum())


def _listed(names: list[str]) -> str:
    """Some names are a peer's, so they are quoted, and cut short."""
    return ", ".join(repr(name[:60]) for name in names[:_NAMES_SHOWN]) + " ..." * (len(names) > _NAMES_SHOWN)


def _standing_out(rows: Rows) -> Mask:
    """The label counts as a column, and so does an exposure, since a row weighs in proportion to it."""
    extras = np.array([rows.scaled_labels, *([] if rows.offsets is None else [np.exp(rows.offsets)])])

    def blocks() -> Iterator[Floats]:
        return (np.vstack([block, extras[:, run]]) for run, block in rows.blocks())

    products = rows.moments if len(extras) == 1 else sum(block @ block.T for block in blocks())
    covered = np.pad(rows.thin, ((0, 0), (0, len(extras))))
    # The authority gives no key unless ten labels of the set differ from their owners' usual ones.
    if min(rows.class_rows) < MIN_LEVEL_ROWS:
        covered = np.vstack([covered, np.eye(1, covered.shape[1], rows.design.size)])
    return leverage.standing_out(blocks, np.asarray(products), covered)


def _reading(settings: DataSettings, own: OwnerSettings) -> DataSettings:
    """With the column of exposures or times, and the label beside an exposure, as numbers."""
    if (aside := own.exposure or own.offset or own.time) is None:
        return settings
    numbers = [aside] if own.time else [aside, settings.label]
    columns = None if settings.columns is None else [*settings.columns, aside]
    types = dict.fromkeys(numbers, "number") | settings.types
    return settings.model_copy(update={"columns": columns, "types": types})


class OwnTable:
    """The table as read, and its profile. Its methods block: call them through the workers."""

    def __init__(self, source: Source, settings: DataSettings, own: OwnerSettings) -> None:
        if settings.label is None:
            raise InputError('the key "data.label" is missing', "name the column that is to be predicted.")
        settings = _reading(settings, own)
        frame, self.summary = read_columns(source, settings)
        *features, self._label = frame.get_columns()
        self._offsets = self._set_aside(features, own.offset, "offset")
        if (exposures := self._set_aside(features, own.exposure, "exposure")) is not None:
            self._offsets = np.log(exposures)
        self._times = self._set_aside(features, own.time, "time")
        # Text that is free here may be a category elsewhere, so the column counts as one of this table's.
        free = [name for name, reason in self.summary.left_out.items() if reason == FREE_TEXT]
        features += [pl.repeat(None, frame.height, eager=True).alias(name) for name in free]
        if frame.height < (least := max(MIN_ROWS, len(features))):
            raise InputError(
                f"{self.summary.source}: {frame.height} rows are too few, as they would show in the sums.",
                f"an owner needs at least {least} rows with these columns.",
            )
        columns = [_describe(cells, self.summary.columns.get(cells.name, "")) for cells in features]
        if max(count_features(columns), len(columns)) > MAX_FEATURES:
            raise InputError(
                f"{self.summary.source}: its columns and levels are more than {MAX_FEATURES}, the limit.",
                "use data.columns or data.drop.",
            )
        self._cells = dict(zip(by_key(columns), features, strict=True))
        label = self._own_label(settings)
        labels = _numbers(self._label == label.levels[0] if label.kind == "category" else self._label)
        independent = vouching.independent([*map(_unaided, features, columns), (labels, False)])
        vouched = [place for place in independent if place < len(columns)]
        self.profile = Profile(columns=columns, vouched=vouched, label=label, positive=settings.positive)

    def _set_aside(self, features: list[pl.Series], name: str | None, use: str) -> Floats | None:
        """Takes the column of this name out of the features."""
        if name is None:
            return None
        keys, where = [header_key(cells.name) for cells in features], f'{self.summary.source}: "{name}"'
        if header_key(name) not in keys:
            raise InputError(f"{where} is aggregate.{use}, so it cannot be the label, an id or dropped.")
        cells = features.pop(keys.index(header_key(name)))
        self.summary.columns[cells.name] = use
        numbers = np.full(len(cells), np.nan) if cells.dtype == pl.String else _numbers(cells)
        wanted, usable = {
            "exposure": ("above 0", numbers > 0),
            "offset": ("from -100 to 100", np.abs(numbers) <= 100),
            "time": ("of 0 or more", numbers >= 0),
        }[use]
        if not usable.all():
            raise InputError(
                f"{where} (aggregate.{use}) lacks a number {wanted} in {count((~usable).sum(), 'row')}.",
                "mend or remove them.",
            )
        return numbers

    def _own_label(self, settings: DataSettings) -> Column:
        cells = self._label
        classes = [category(as_text(value)) for value in cells.unique().sort().head(3)]
        numeric = declared_kind(cells.name, settings) in ("number", "integer")
        if cells.dtype == pl.String and len(classes) > 2:
            raise too_many_classes(self.summary.source, cells.name)
        return Column(
            name=cells.name,
            kind="category" if cells.dtype == pl.String else "number",
            bounds=[] if cells.dtype == pl.String else small_groups.coarse_bounds(_numbers(cells)),
            levels=classes if len(classes) <= 2 and not numeric else [],
        )

    @cached_property
    def digest(self) -> bytes:
        """Of the values as read, so that saving the file in another way changes nothing."""
        digest = hashlib.sha256(repr((self.summary.rows, self.profile.positive)).encode())
        for key, cells in [*sorted(self._cells.items()), ("", self._label)]:
            digest.update(repr((key, cells.dtype == pl.String)).encode())
            if cells.dtype == pl.String:
                digest.update(cells.rename("").to_frame().write_csv().encode())
            else:
                digest.update(np.ascontiguousarray(_numbers(cells)).data)
        for use, numbers in (("offset", self._offsets), ("time", self._times)):
            digest.update(b"" if numbers is None else use.encode() + numbers.tobytes())
        return digest.digest()

    def conform(self, schema: Schema, assured: list[Support], kept: Mask | None = None) -> Rows:
        """The `kept` rows, by default all, as the guards leave them."""
        if faults := misfits(self.profile.columns, schema.columns):
            differences = "; ".join(f"{fault} {_listed(names)}" for fault, names in faults.items())
            raise InputError(
                f"{self.summary.source}: its columns are not those of the job: {differences}.",
                "rename columns, leave them out with data.drop, or set data.types.",
            )
        kept = np.ones(self.summary.rows, bool) if kept is None else kept.copy()
        while kept.sum() >= MIN_ROWS:
            rows = self._without_small_groups(schema, assured, kept)
            try:
                found = _standing_out(rows)
            except leverage.TooFewRowsError:
                break
            if not found.any():
                return rows
            kept[rows.positions[found]] = False  # Others may now stand out, or be a small group.
        raise InputError(
            f"{self.summary.source}: its rows are too few for its columns, so they would show in the sums.",
            f"an owner needs {MIN_LEVEL_ROWS} rows more than columns and levels, beside any that stand out.",
        )

    def _without_small_groups(self, schema: Schema, assured: list[Support], kept: Mask) -> Rows:
        design, altered, chosen = Design(schema), {}, slice(None) if kept.all() else kept
        values, used = [], iter(design.encoding.feature_columns)
        for (key, column), support in zip(by_key(schema.columns).items(), assured, strict=True):
            cells = self._cells[key]
            if not column.is_used:
                altered[column.name] = cells.count()
                continue
            encoded = next(used)
            if column.kind == "category":
                given = _codes(cells, encoded)[chosen]
                hidden = small_groups.pool_rare_levels(given, encoded, support)
                if not schema.stated:  # A level that the schema lacks has become `other`: a change too.
                    given = np.where(given == len(encoded.categories), -1, given)
            else:
                given = _numbers(cells)[chosen]
                clipped = self._clipped(given, cells.name, column, schema)
                hidden = small_groups.hide_rare_numbers(clipped, column, support)
            values.append(hidden)
            altered[column.name] = _changes(given, hidden)
        labels = given = self._labels(schema, design)[chosen]
        if not schema.label.levels:
            labels = self._within_reach(self._clipped(given, self._label.name, schema.label, schema), schema)
            altered[schema.label.name] = _changes(given, labels)
        offsets, times = (None if own is None else own[chosen] for own in (self._offsets, self._times))
        altered = {name: cells for name, cells in altered.items() if cells}
        return Rows(design, values, labels, offsets, times, np.flatnonzero(kept), int((~kept).sum()), altered)

    def _within_reach(self, labels: Floats, schema: Schema) -> Floats:
        """A few labels beside a constant are kept, as the authority gives no key unless the set has ten.

        None may dwarf the other owners', so they keep to the job's bounds, or to those of small counts.
        """
        usual, others = small_groups.usual_in(labels)
        if not 0 < others < MIN_LEVEL_ROWS:
            return labels
        (low, high), few = schema.label.bounds, labels[labels != usual]
        are_counts = usual == 0 and few.min() > 0 and not (few % 1).any()
        if are_counts and (high >= 1 or (high == 0 and np.median(few) <= small_groups.SMALL_COUNT)):
            high = max(math.ceil(high), small_groups.SMALL_COUNT)
        if low == high:
            raise InputError(
                f'{self.summary.source}: the label "{self._label.name}" has no bounds, as it varies in under '
                "ten rows at each owner that agreed the schema.",
                "state the schema at the authority, with aggregate.columns and aggregate.label.",
            )
        return np.clip(labels, min(low, usual), max(high, usual))

    def has_label_of(self, schema: Schema) -> bool:
        try:
            self._labels(schema, Design(schema))
        except InputError:
            return False
        return True

    def _clipped(self, values: Floats, name: str, column: Column, schema: Schema) -> Floats:
        """Agreed bounds only set the scale: the slots have room for a late owner's values beyond them."""
        if not schema.stated:
            return values
        (low, high), present = column.bounds, small_groups.present_in(values)
        if len(present) and 0 < np.ptp(present) < _NARROWEST_SPREAD * (high - low):
            raise InputError(
                f'{self.summary.source}: the stated bounds of "{name}" are far too wide for its values.',
                "check the column's unit, or narrow aggregate.columns at the authority.",
            )
        return np.clip(values, low, high)

    def _labels(self, schema: Schema, design: Design) -> Floats:
        cells, classes, wanted = self._label, schema.label.levels, self.profile.positive
        where = f'{self.summary.source}: the label "{cells.name}"'
        if classes:
            if (
                not self.profile.label.levels
                or (labels := _codes(cells, design.encoding.columns[-1])).max() > 1
            ):
                raise InputError(
                    f"{where} has a value that is neither of the job's two classes.", "spell them alike."
                )
            if wanted is not None and positive_class(classes[0], classes[1], wanted) != classes[1]:
                raise InputError(
                    f"{where} has another positive class in this job.", "agree on data.positive."
                )
            return labels
        if cells.dtype == pl.String or wanted is not None:
            raise InputError(f"{where} is a number in this job, and has no classes.", "check data.label.")
        return _numbers(cells)
