"""Chooses the encoding of a table from its owner's rows."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.tables import screening
from protocols.tables.encode import scaling
from protocols.tables.encode.edges import edges
from protocols.tables.encode.encoding import (
    LARGEST_INTEGER,
    MAX_BINS,
    MAX_COLUMNS,
    MIN_LEVEL_ROWS,
    OTHER,
    WIDEST_DEVIATION,
    WIDEST_RANGE,
    Column,
    EncodedColumn,
    EncodedKind,
    Encoding,
    Label,
)
from protocols.tables.encode.expanding import is_missing
from protocols.tables.encode.tallies import NumberTally, Sample, Tallied, slots
from protocols.tables.loading import FREE_TEXT, Loading, too_many_classes
from protocols.tables.parse.labels import positive_class
from protocols.tables.parse.parsers import CategoryParser, DateParser, NumberParser, Parser
from protocols.tables.settings import DataSettings
from protocols.tables.summary import EMPTY, count
from runtime.errors import InputError

_CODE_SCALE = 2.0**20
"""More than a category has levels. A code is no feature, so its scale need not follow the data."""
Recoder = Callable[[Floats], NDArray[Any]]
"""From a column as its parser gives it, to the encoding's codes."""


class Fit:
    """Takes at least one run, and notes in the summary what became of each column."""

    def __init__(
        self,
        loading: Loading,
        runs: Iterable[Tallied],
        settings: DataSettings,
        *,
        binned: bool,
    ) -> None:
        self._summary, self._positive, self._binned = loading.summary, settings.positive, binned
        self._columns: list[Column] = []
        self._recoders: dict[str, Recoder] = {}
        self._features: list[EncodedColumn] = []
        self._extras: list[EncodedColumn] = []
        self._label: Label | None = None
        self._left_out: dict[str, str] = {}
        self._rows = {parser.name: row for row, parser in enumerate(loading.parsers)}
        self._names = set(self._rows)
        tallies, sample = list[Any](), Sample(len(loading.parsers))
        for run in runs:
            for tally, more in zip(tallies, run.tallies, strict=False):
                tally.add(more)
            tallies = tallies or run.tallies
            sample.add(run.id_hashes, run.values)
        for parser, tally, own in zip(loading.parsers, tallies, sample.values(), strict=True):
            own = own[~is_missing(own)]
            if isinstance(parser, CategoryParser):
                counts = tally.counts(len(parser.categories))
                if parser is loading.label:
                    if np.count_nonzero(counts) > 2:
                        screening.require_two_classes(loading, parser, own)
                    self._add_text_label(parser, counts)
                else:
                    screening.require_levels(loading, parser, counts[:-1])
                    self._add_category(parser, counts)
            elif parser is loading.label:
                if tally.few is None:
                    screening.require_two_classes(loading, parser, own)
                self._add_number_label(parser, tally, own)
            elif screening.numbers_the_rows(loading, parser, own, settings):
                self._left_out[parser.name] = screening.ROW_NUMBER
            else:
                screening.point_out_far_values(loading, parser, own)
                self._add_number(parser, tally, own)
            if len(self._features) + len(self._extras) > MAX_COLUMNS:
                raise InputError(
                    f'{self._summary.source}: with "{parser.name}", the encoded table has more than the '
                    f"limit of {MAX_COLUMNS:,} columns.",
                    "use data.columns or data.drop. Each common category takes a column.",
                )
        self._summary.left_out |= self._left_out
        self.encoding = Encoding(
            words=self._features + self._extras,
            features=len(self._features),
            label=self._label,
            columns=self._columns,
            binned=binned,
            left_out=self._left_out,
        )

    def recode(self, parsed: Floats) -> Floats:
        """From a row for each parser to one for each of the encoding's columns, in its codes."""
        values = np.empty((len(self._columns), parsed.shape[1]))
        for own, (name, recoder) in zip(values, self._recoders.items(), strict=True):
            own[:] = recoder(parsed[self._rows[name]])
        return values

    def _keep(self, column: Column, outcome: str, recoder: Recoder = np.asarray) -> None:
        self._columns.append(column)
        self._recoders[column.name], self._summary.columns[column.name] = recoder, outcome

    def _add_number(self, parser: Parser, tally: NumberTally, sample: Floats) -> None:
        name = parser.name
        if not tally.present:
            self._left_out[name] = EMPTY
            return
        kind = self._number_kind(parser, tally)
        self._features.append(self._standardised(name, kind, tally, sample))
        outcome = f"{kind}, constant" if tally.low == tally.high else kind
        if missing := self._summary.rows - tally.present:
            outcome += f", {missing:,} missing"
        if missing >= (MIN_LEVEL_ROWS if self._binned else 1):
            self._add_indicator(f"{name}:missing", missing, source=name, kind="missing")
        column = Column(name=name, kind=kind, usual=scaling.usual_range(tally), **parser.spelling())
        cuts = edges(sample, MAX_BINS - column.first_interval) if self._binned else []
        self._keep(column.model_copy(update={"edges": cuts}), outcome)

    def _add_category(self, parser: CategoryParser, counts: NDArray[np.int64]) -> None:
        name = parser.name
        if parser.free_text or not counts[:-1].any():
            self._left_out[name] = FREE_TEXT if parser.free_text else EMPTY
            return
        names: list[str | None] = [*parser.categories, None]
        # Sorted by name, so that the order of the rows leaves no trace in the encoding.
        used = sorted(np.flatnonzero(counts).tolist(), key=lambda slot: (names[slot] is None, names[slot]))
        rare = [slot for slot in used if counts[slot] < MIN_LEVEL_ROWS]
        if len(rare) == len(used) <= 2 and not self._binned:
            rare = []  # Pooling would leave nothing.
        common = [slot for slot in used if not rare or counts[slot] >= MIN_LEVEL_ROWS]
        outcome = f"category, {count(len(used), 'level')}" + (
            f", {len(rare):,} pooled as rare" if rare else ""
        )
        if self._binned and not counts[-1]:
            rare.append(len(names) - 1)  # So that a missing value fits later.
        codes = np.zeros(len(names))
        codes[common + rare] = np.arange(len(common + rare))
        by_rows = np.argsort(-counts[common], kind="stable").tolist()
        named = [code for code in by_rows if names[common[code]] is not None]
        column = Column(
            name=name,
            kind="category",
            categories=[names[slot] for slot in common + rare],
            pooled=len(rare),
            # Without a host, the level indicators together would single out the few pooled rows.
            host=by_rows[0] if self._binned and common and counts[rare].sum() < MIN_LEVEL_ROWS else None,
            binned_levels=sorted(named[: MAX_BINS - OTHER - 1]) if self._binned else [],
        )
        self._add_levels(column, counts[common + rare])
        self._keep(column, outcome, lambda own: codes[slots(own)])

    def _add_levels(self, column: Column, counts: NDArray[np.int64]) -> None:
        """`counts` has the rows of each of the column's categories."""
        name, pooled = column.name, int(counts[column.first_pooled :].sum())
        has_other = bool(column.pooled) and column.host is None
        for code, level in enumerate(column.categories[: column.first_pooled]):
            if code or column.first_pooled + has_other != 2:  # Of two groups, the first needs no indicator.
                title = f"{name}:missing" if level is None else f"{name}={level}"
                ones = int(counts[code]) + (pooled if code == column.host else 0)
                self._add_indicator(title, ones, source=name, kind="level", code=code)
        if has_other:
            self._add_indicator(f"{name}:other", pooled, source=name, kind="pooled")
        if pooled >= MIN_LEVEL_ROWS if self._binned else column.pooled > 1:
            codes, mean, scale = np.arange(len(counts)), 0.0, _CODE_SCALE
            if not self._binned:
                mean = float(np.average(codes, weights=counts))
                scale = math.sqrt(np.average((codes - mean) ** 2, weights=counts))
            title = self._unique(f"{name}:code")
            self._extras.append(EncodedColumn(name=title, source=name, kind="code", shift=mean, scale=scale))

    def _add_number_label(self, parser: Parser, tally: NumberTally, sample: Floats) -> None:
        name = parser.name
        column = Column(name=name, kind=self._number_kind(parser, tally), **parser.spelling())
        if tally.few and (len(tally.few) == 1 or parser.declared is None or self._positive is not None):
            self._add_classes(
                column, {str(int(value) if tally.whole else value): value for value in tally.few}
            )
        elif self._positive is not None:
            raise too_many_classes(self._summary.source, name)
        else:
            self._label = Label(name=name, kind="number")
            self._extras.append(self._standardised(name, "label", tally, sample))
            self._keep(column, "label, a number")

    def _add_text_label(self, parser: CategoryParser, counts: NDArray[np.int64]) -> None:
        classes = {parser.categories[slot]: float(slot) for slot in np.flatnonzero(counts)}
        self._add_classes(Column(name=parser.name, kind="category", **parser.spelling()), classes)

    def _add_classes(self, column: Column, classes: dict[str, float]) -> None:
        """A binary label. `classes` has the parsed value of each."""
        name = column.name
        if len(classes) == 1:
            raise InputError(
                f'{self._summary.source}: the label "{name}" has the same value in every row.',
                "a model needs rows of both classes. Check data.label.",
            )
        if len(classes) > 2:
            raise too_many_classes(self._summary.source, name)
        first, second = classes
        try:
            positive = self._summary.positive = positive_class(first, second, self._positive)
        except InputError as error:
            raise InputError(
                f'{self._summary.source}, column "{name}": {error.message}', error.hint
            ) from None
        negative = second if first == positive else first
        self._label = Label(name=name, kind="binary", positive=positive, negative=negative)
        self._extras.append(
            EncodedColumn(
                name=name, source=name, kind="label", shift=0, scale=1, indicator=True, levels=(0, 1)
            )
        )
        self._keep(column, "label, two classes", lambda own: own == classes[positive])

    def _number_kind(self, parser: Parser, tally: NumberTally) -> Literal["number", "integer", "date"]:
        if isinstance(parser, DateParser):
            return "date"
        if parser.declared == "number" or not tally.whole:
            return "number"
        if (
            max(-tally.low, tally.high) < LARGEST_INTEGER
            and tally.high - tally.low < WIDEST_RANGE
            and scaling.deviation(tally, self._summary.rows) < WIDEST_DEVIATION
        ):
            return "integer"
        if isinstance(parser, NumberParser) and parser.inexact and parser.declared is None:
            return "number"
        raise InputError(
            f'{self._summary.source}: the integers in column "{parser.name}" are too wide to keep exactly.',
            "list it in data.drop, or make it a number in data.types if rounding does no harm.",
        )

    def _standardised(
        self, name: str, kind: EncodedKind, tally: NumberTally, sample: Floats
    ) -> EncodedColumn:
        rows = self._summary.rows
        fields = scaling.coarse(tally, rows, sample) if self._binned else scaling.exact(tally, rows)
        return EncodedColumn(name=name, source=name, kind=kind, **fields)

    def _add_indicator(self, name: str, ones: int, **fields: Any) -> None:
        standard = scaling.indicator(ones, self._summary.rows, binned=self._binned)
        self._features.append(EncodedColumn(name=self._unique(name), **fields, **standard))

    def _unique(self, name: str) -> str:
        while name in self._names:
            name += "'"
        self._names.add(name)
        return name
