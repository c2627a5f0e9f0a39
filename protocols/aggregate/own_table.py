"""An owner's table: what it tells the authority of it, and how it fits it to the job's schema."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from protocols.aggregate import guards
from protocols.aggregate.design import Design, Floats
from protocols.aggregate.schema import MAX_FEATURES, Column, Schema, Support, by_key, count_features, misfits
from protocols.aggregate.steps import Profile
from protocols.tables.encode import encoding
from protocols.tables.encode.encoding import MIN_LEVEL_ROWS
from protocols.tables.encode.expanding import raw_features
from protocols.tables.loading import FREE_TEXT, too_many_classes
from protocols.tables.parse.cells import as_text, category
from protocols.tables.profile import positive_class, read_columns
from protocols.tables.read.headers import header_key
from protocols.tables.settings import DataSettings, Source
from runtime.errors import InputError

MIN_ROWS = 2 * MIN_LEVEL_ROWS
_BLOCK_CELLS = 1 << 17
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
        bounds=guards.coarse_bounds(guards.present_in(_numbers(cells))),
        levels=levels,
    )


def _codes(cells: pl.Series, column: encoding.Column) -> Floats:
    distinct = cells.unique()
    codes = [column.code(category(as_text(cell))) for cell in distinct]
    if len(codes) == 1:
        return np.full(len(cells), float(codes[0]))
    return cells.replace_strict(distinct, codes, return_dtype=pl.Float64).to_numpy()


def _changes(given: Floats, kept: Floats) -> int:
    return 0 if kept is given else int(((kept != given) & ~(np.isnan(kept) & np.isnan(given))).sum())


def _listed(names: list[str]) -> str:
    """Some names are a peer's, so they are quoted, and cut short."""
    return ", ".join(repr(name[:60]) for name in names[:_NAMES_SHOWN]) + " ..." * (len(names) > _NAMES_SHOWN)


@dataclass(frozen=True)
class Rows:
    """A table under a job's schema."""

    design: Design
    values: Floats
    """Of shape (columns, rows)."""
    labels: Floats
    altered: dict[str, int]
    """For each column, how many of its cells were clipped, pooled or filled in."""

    @property
    def class_rows(self) -> list[int]:
        """For a label that is a number: the rows at its usual value, and the others."""
        label = self.design.encoding.label
        if label and label.kind == "binary":
            positives = np.count_nonzero(self.labels)
            return [min(int(rows), MIN_LEVEL_ROWS) for rows in (len(self.labels) - positives, positives)]
        # A label that is constant here must vary elsewhere, or nothing can be fitted.
        return [MIN_LEVEL_ROWS, min(guards.usual_in(self.labels)[1], MIN_LEVEL_ROWS)]

    def blocks(self) -> Iterator[tuple[Floats, Floats]]:
        step = _BLOCK_CELLS // self.design.size
        for start in range(0, len(self.labels), step):
            raw = raw_features(self.values[:, start : start + step], self.design.encoding)
            yield self.design.scaled(raw), self.labels[start : start + step]


class OwnTable:
    """The table as read, and its profile. Its methods block: call them through the workers."""

    def __init__(self, source: Source, settings: DataSettings) -> None:
        if settings.label is None:
            raise InputError('the key "data.label" is missing', "name the column that is to be predicted.")
        frame, self.summary = read_columns(source, settings)
        *features, self._label = frame.get_columns()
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
        varied = [place for place, column in enumerate(columns) if len(set(column.bounds)) == 2]
        self.profile = Profile(
            columns=columns, varied=varied, label=self._own_label(settings), positive=settings.positive
        )

    def _own_label(self, settings: DataSettings) -> Column:
        cells = self._label
        classes = [category(as_text(value)) for value in cells.unique().sort().head(3)]
        declared = {header_key(name): kind for name, kind in settings.types.items()}
        numeric = declared.get(header_key(cells.name)) in ("number", "integer")
        if cells.dtype == pl.String and len(classes) > 2:
            raise too_many_classes(self.summary.source, cells.name)
        return Column(
            name=cells.name,
            kind="category" if cells.dtype == pl.String else "number",
            bounds=[] if cells.dtype == pl.String else guards.coarse_bounds(_numbers(cells)),
            levels=classes if len(classes) <= 2 and not numeric else [],
        )

    def digest(self) -> bytes:
        """Of the values as read, so that saving the file in another way changes nothing."""
        digest = hashlib.sha256(repr((self.summary.rows, self.profile.positive)).encode())
        for key, cells in [*sorted(self._cells.items()), ("", self._label)]:
            digest.update(repr((key, cells.dtype == pl.String)).encode())
            if cells.dtype == pl.String:
                digest.update(cells.rename("").to_frame().write_csv().encode())
            else:
                digest.update(np.ascontiguousarray(_numbers(cells)).data)
        return digest.digest()

    def conform(self, schema: Schema, assured: list[Support]) -> Rows:
        if faults := misfits(self.profile.columns, schema.columns):
            differences = "; ".join(f"{fault} {_listed(names)}" for fault, names in faults.items())
            raise InputError(
                f"{self.summary.source}: its columns are not those of the job: {differences}.",
                "rename columns, leave them out with data.drop, or set data.types.",
            )
        design, altered = Design(schema), {}
        values = np.empty((len(design.encoding.feature_columns), self.summary.rows))
        used = zip(values, design.encoding.feature_columns, strict=True)
        for (key, column), support in zip(by_key(schema.columns).items(), assured, strict=True):
            cells = self._cells[key]
            if not column.is_used:
                altered[cells.name] = cells.count()
                continue
            row, encoded = next(used)
            if column.kind == "category":
                given = _codes(cells, encoded)
                kept = guards.pool_rare_levels(given, encoded, support)
            else:
                given = _numbers(cells)
                clipped = self._clipped(given, cells.name, column, schema)
                kept = guards.hide_rare_numbers(clipped, column, support)
            row[:], altered[cells.name] = kept, _changes(given, kept)
        labels = self._labels(schema, design)
        if not schema.label.levels:
            given, name = labels, self._label.name
            clipped = self._clipped(given, name, schema.label, schema)
            # The authority gives no key unless ten labels of the set differ from their owners' usual ones.
            kept = guards.clip_outliers(clipped, schema.label.bounds, varied_elsewhere=True)
            labels, altered[name] = (kept - design.label.shift) / design.label.scale, _changes(given, kept)
        return Rows(design, values, labels, {name: count for name, count in altered.items() if count})

    def _clipped(self, values: Floats, name: str, column: Column, schema: Schema) -> Floats:
        """Agreed bounds only set the scale: the slots have room for a late owner's values beyond them."""
        if not schema.stated:
            return values
        (low, high), present = column.bounds, guards.present_in(values)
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
