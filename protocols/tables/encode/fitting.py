"""Chooses the encoding of a table from its owner's rows."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from protocols.tables.encode.encoding import (
    MAX_COLUMNS,
    MIN_LEVEL_ROWS,
    Column,
    EncodedColumn,
    EncodedKind,
    Encoding,
    Label,
)
from protocols.tables.encode.expanding import Floats
from protocols.tables.encode.tallies import CategoryTally, NumberTally
from protocols.tables.loading import FREE_TEXT, Loading, too_many_classes
from protocols.tables.parse.labels import positive_class
from protocols.tables.parse.parsers import CategoryParser, DateParser, NumberParser, Parser
from protocols.tables.settings import ColumnKind, DataSettings
from protocols.tables.summary import count
from runtime.errors import InputError

# Within these, neither a unit of error in a cell nor float rounding moves an integer by a half.
_LARGEST_INTEGER, _WIDEST_RANGE, _WIDEST_DEVIATION = 2.0**50, 2.0**48, 2.0**43


@dataclass(frozen=True)
class Feed:
    """Where an encoding's column is among the parsed values."""

    row: int
    tally: CategoryTally | None = None
    codes: Floats | None = None
    """For categories: the parser's code -> the encoding's."""
    positive: float | None = None
    """For a label of two numbers: the positive one."""

    def __call__(self, values: Floats) -> Floats:
        own: Floats = values[self.row]
        if self.tally is not None and self.codes is not None:
            return self.codes[self.tally.slots(own)]
        return own if self.positive is None else np.equal(own, self.positive).astype(np.float64)


def fit(loading: Loading, runs: Iterable[Floats], settings: DataSettings) -> tuple[Encoding, list[Feed]]:
    """The encoding, and a feed for each of its columns. Notes in the summary what became of each."""
    tallies = [
        CategoryTally(len(parser.categories)) if isinstance(parser, CategoryParser) else NumberTally()
        for parser in loading.parsers
    ]
    for values in runs:
        for tally, own in zip(tallies, values, strict=True):
            tally.add(own)
    fitter = _Fitter(loading, settings)
    for row, (parser, tally) in enumerate(zip(loading.parsers, tallies, strict=True)):
        fitter.add(row, parser, tally)
    return fitter.encoding(), fitter.feeds


class _Fitter:
    def __init__(self, loading: Loading, settings: DataSettings) -> None:
        self.feeds: list[Feed] = []
        self._loading, self._summary, self._settings = loading, loading.summary, settings
        self._columns: list[Column] = []
        self._features: list[EncodedColumn] = []
        self._extras: list[EncodedColumn] = []
        self._label: Label | None = None
        self._names = {parser.name for parser in loading.parsers}

    def encoding(self) -> Encoding:
        words = self._features + self._extras
        return Encoding(words=words, features=len(self._features), label=self._label, columns=self._columns)

    def add(self, row: int, parser: Parser, tally: NumberTally | CategoryTally) -> None:
        is_label = parser is self._loading.label
        if isinstance(tally, NumberTally):
            (self._add_number_label if is_label else self._add_number)(row, parser, tally)
        elif isinstance(parser, CategoryParser):
            (self._add_word_label if is_label else self._add_category)(row, parser, tally)
        if len(self._features) + len(self._extras) > MAX_COLUMNS:
            raise InputError(
                f'{self._summary.source}: with "{parser.name}", the encoded table has more than the limit '
                f"of {MAX_COLUMNS:,} columns.",
                "use data.columns or data.drop. Each common category takes a column.",
            )

    def _add_number(self, row: int, parser: Parser, tally: NumberTally) -> None:
        name = parser.name
        if not tally.present:
            self._summary.left_out[name] = "empty"
            return
        kind = self._number_kind(parser, tally)
        self._features.append(self._number_word(name, "number" if kind == "category" else kind, tally))
        outcome = f"{kind}, constant" if tally.low == tally.high else kind
        if tally.missing:
            self._add_indicator(f"{name}:missing", name, "missing", tally.missing)
            outcome += f", {tally.missing:,} missing"
        self._keep(Column(name=name, kind=kind), Feed(row), outcome)

    def _add_category(self, row: int, parser: CategoryParser, tally: CategoryTally) -> None:
        name = parser.name
        if parser.free_text or not tally.counts[:-1].any():
            self._summary.left_out[name] = FREE_TEXT if parser.free_text else "empty"
            return
        names: list[str | None] = [*parser.categories, None]
        counts: list[int] = tally.counts.tolist()
        # Sorted by name, so that the order of the rows leaves no trace in the encoding.
        used = sorted(np.flatnonzero(tally.counts), key=lambda slot: (names[slot] is None, names[slot]))
        rare = [slot for slot in used if counts[slot] < MIN_LEVEL_ROWS]
        if len(rare) == len(used) <= 2:
            rare = []  # Pooling would leave nothing.
        common = [slot for slot in used if not rare or counts[slot] >= MIN_LEVEL_ROWS]
        for code, slot in enumerate(common):
            if code or len(common) + bool(rare) != 2:  # Of two groups, the second says it all.
                title = f"{name}:missing" if names[slot] is None else f"{name}={names[slot]}"
                self._add_indicator(title, name, "level", counts[slot], code)
        if rare:
            self._add_indicator(f"{name}:other", name, "pooled", sum(counts[slot] for slot in rare))
        codes = np.zeros(len(names))
        codes[common + rare] = np.arange(len(used))
        if len(rare) > 1:
            mean = float(np.average(codes, weights=counts))
            scale = math.sqrt(np.average((codes - mean) ** 2, weights=counts))
            title = self._unique(f"{name}:code")
            self._extras.append(EncodedColumn(name=title, source=name, kind="code", shift=mean, scale=scale))
        categories = [names[slot] for slot in common + rare]
        outcome = f"category, {count(len(used), 'level')}" + (
            f", {len(rare):,} pooled as rare" if rare else ""
        )
        column = Column(name=name, kind="category", categories=categories, pooled=len(rare))
        self._keep(column, Feed(row, tally, codes), outcome)

    def _add_number_label(self, row: int, parser: Parser, tally: NumberTally) -> None:
        name = parser.name
        if tally.low == tally.high:
            raise self._one_class(name)
        column = Column(name=name, kind=self._number_kind(parser, tally))
        if tally.few and (parser.declared is None or self._settings.positive is not None):
            classes = {str(int(value) if tally.whole else value): value for value in tally.few}
            positive = self._add_binary_label(name, list(classes))
            self._keep(column, Feed(row, positive=classes[positive]), "label, two classes")
        elif self._settings.positive is not None:
            raise too_many_classes(self._summary.source, name)
        else:
            self._label = Label(name=name, kind="number")
            self._extras.append(self._number_word(name, "label", tally))
            self._keep(column, Feed(row), "label, a number")

    def _add_word_label(self, row: int, parser: CategoryParser, tally: CategoryTally) -> None:
        classes = [parser.categories[slot] for slot in np.flatnonzero(tally.counts)]
        if len(classes) == 1:
            raise self._one_class(parser.name)
        if len(classes) > 2:
            raise too_many_classes(self._summary.source, parser.name)
        codes = np.zeros(len(tally.counts))
        codes[parser.categories.index(self._add_binary_label(parser.name, classes))] = 1
        self._keep(Column(name=parser.name, kind="category"), Feed(row, tally, codes), "label, two classes")

    def _add_binary_label(self, name: str, classes: list[str]) -> str:
        positive = self._summary.positive = positive_class(classes[0], classes[1], self._settings.positive)
        negative = classes[classes[0] == positive]
        self._label = Label(name=name, kind="binary", positive=positive, negative=negative)
        self._extras.append(
            EncodedColumn(
                name=name, source=name, kind="label", shift=0, scale=1, indicator=True, levels=(0, 1)
            )
        )
        return positive

    def _one_class(self, name: str) -> InputError:
        return InputError(
            f'{self._summary.source}: the label "{name}" has the same value in every row.',
            "a model needs rows of both classes. Check data.label.",
        )

    def _number_kind(self, parser: Parser, tally: NumberTally) -> ColumnKind:
        if isinstance(parser, DateParser):
            return "date"
        if parser.declared == "number" or not tally.whole:
            return "number"
        if (
            max(-tally.low, tally.high) < _LARGEST_INTEGER
            and tally.high - tally.low < _WIDEST_RANGE
            and self._deviation(tally) < _WIDEST_DEVIATION
        ):
            return "integer"
        if isinstance(parser, NumberParser) and parser.inexact and parser.declared is None:
            return "number"
        raise InputError(
            f'{self._summary.source}: the integers in column "{parser.name}" are too wide to keep exactly.',
            "list it in data.drop, or make it a number in data.types if rounding does no harm.",
        )

    def _deviation(self, tally: NumberTally) -> float:
        """With missing values at the mean."""
        return math.sqrt(tally.squares / self._summary.rows) or tally.high - tally.low

    def _number_word(self, name: str, kind: EncodedKind, tally: NumberTally) -> EncodedColumn:
        if tally.low == tally.high:
            return EncodedColumn(name=name, source=name, kind=kind, shift=tally.low, scale=1)
        if not tally.few:
            return EncodedColumn(
                name=name, source=name, kind=kind, shift=tally.mean, scale=self._deviation(tally)
            )
        # Missing values count as the lower of the two, so that training still guards it as an indicator.
        width = tally.high - tally.low
        share = (tally.mean - tally.low) / width * tally.present / self._summary.rows
        return EncodedColumn(
            name=name,
            source=name,
            kind=kind,
            shift=tally.low + share * width,
            scale=width * math.sqrt(share * (1 - share)) or width,
            indicator=True,
            levels=(tally.low, tally.high),
        )

    def _add_indicator(
        self, name: str, source: str, kind: EncodedKind, ones: int, code: int | None = None
    ) -> None:
        share = ones / self._summary.rows
        word = EncodedColumn(
            name=self._unique(name),
            source=source,
            kind=kind,
            shift=share,
            scale=math.sqrt(share * (1 - share)) or 1,
            indicator=share < 1,
            levels=(0, 1) if share < 1 else None,
            code=code,
        )
        self._features.append(word)

    def _unique(self, name: str) -> str:
        while name in self._names:
            name += "'"
        self._names.add(name)
        return name

    def _keep(self, column: Column, feed: Feed, outcome: str) -> None:
        self._columns.append(column)
        self.feeds.append(feed)
        self._summary.columns[column.name] = outcome
