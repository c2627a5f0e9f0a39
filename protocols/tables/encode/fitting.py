"""Chooses the encoding of a table from its owner's rows."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from protocols.tables.encode.encoding import (
    MAX_COLUMNS,
    MIN_LEVEL_ROWS,
    Column,
    EncodedColumn,
    Encoding,
    Label,
)
from protocols.tables.encode.expanding import Floats
from protocols.tables.encode.tallies import Tally
from protocols.tables.loading import FREE_TEXT, Loading, too_many_classes
from protocols.tables.parse.labels import positive_class
from protocols.tables.parse.parsers import CategoryParser, DateParser, NumberParser, Parser
from protocols.tables.settings import DataSettings
from protocols.tables.summary import count
from runtime.errors import InputError

# Within these, neither a unit of error in a cell nor float rounding moves an integer by a half.
_LARGEST_INTEGER, _WIDEST_RANGE, _WIDEST_DEVIATION = 2.0**50, 2.0**48, 2.0**43
Recoder = Callable[[Floats], NDArray[Any]]
"""From a column as its parser gives it, to the encoding's codes."""


def _slots(codes: Floats, categories: int) -> NDArray[np.intp]:
    """A parser's codes as indices, with missing values after the last category."""
    return np.fmin(codes, categories).astype(np.intp)


class Fit:
    """Notes in the summary what became of each column."""

    def __init__(self, loading: Loading, runs: Iterable[Floats], settings: DataSettings) -> None:
        self._summary, self._positive = loading.summary, settings.positive
        self._columns: list[Column] = []
        self._recoders: dict[str, Recoder] = {}
        self._features: list[EncodedColumn] = []
        self._extras: list[EncodedColumn] = []
        self._label: Label | None = None
        self._rows = {parser.name: row for row, parser in enumerate(loading.parsers)}
        self._names = set(self._rows)
        tallies = [
            np.zeros(len(parser.categories) + 1, np.int64) if isinstance(parser, CategoryParser) else Tally()
            for parser in loading.parsers
        ]
        for values in runs:
            for tally, own in zip(tallies, values, strict=True):
                if isinstance(tally, Tally):
                    tally.add(own)
                else:
                    tally += np.bincount(_slots(own, len(tally) - 1), minlength=len(tally))
        for parser, tally in zip(loading.parsers, tallies, strict=True):
            if isinstance(tally, Tally):
                (self._add_number_label if parser is loading.label else self._add_number)(parser, tally)
            elif isinstance(parser, CategoryParser):
                (self._add_text_label if parser is loading.label else self._add_category)(parser, tally)
            if len(self._features) + len(self._extras) > MAX_COLUMNS:
                raise InputError(
                    f'{self._summary.source}: with "{parser.name}", the encoded table has more than the '
                    f"limit of {MAX_COLUMNS:,} columns.",
                    "use data.columns or data.drop. Each common category takes a column.",
                )
        words, features = self._features + self._extras, len(self._features)
        self.encoding = Encoding(words=words, features=features, label=self._label, columns=self._columns)

    def recode(self, parsed: Floats) -> Floats:
        """From a row for each parser to one for each of the encoding's columns, in its codes."""
        values = np.empty((len(self._columns), parsed.shape[1]))
        for own, (name, recoder) in zip(values, self._recoders.items(), strict=True):
            own[:] = recoder(parsed[self._rows[name]])
        return values

    def _keep(self, column: Column, outcome: str, recoder: Recoder = np.asarray) -> None:
        self._columns.append(column)
        self._recoders[column.name], self._summary.columns[column.name] = recoder, outcome

    def _add_number(self, parser: Parser, tally: Tally) -> None:
        name = parser.name
        if not tally.present:
            self._summary.left_out[name] = "empty"
            return
        kind = self._number_kind(parser, tally)
        self._features.append(EncodedColumn(name=name, source=name, kind=kind, **self._scaling(tally)))
        outcome = f"{kind}, constant" if tally.low == tally.high else kind
        if missing := self._summary.rows - tally.present:
            self._add_indicator(f"{name}:missing", missing, source=name, kind="missing")
            outcome += f", {missing:,} missing"
        self._keep(Column(name=name, kind=kind), outcome)

    def _add_category(self, parser: CategoryParser, counts: NDArray[np.int64]) -> None:
        name = parser.name
        if parser.free_text or not counts[:-1].any():
            self._summary.left_out[name] = FREE_TEXT if parser.free_text else "empty"
            return
        names: list[str | None] = [*parser.categories, None]
        # Sorted by name, so that the order of the rows leaves no trace in the encoding.
        used = sorted(np.flatnonzero(counts), key=lambda slot: (names[slot] is None, names[slot]))
        rare = [slot for slot in used if counts[slot] < MIN_LEVEL_ROWS]
        if len(rare) == len(used) <= 2:
            rare = []  # Pooling would leave nothing.
        common = [slot for slot in used if not rare or counts[slot] >= MIN_LEVEL_ROWS]
        for code, slot in enumerate(common):
            if code or len(common) + bool(rare) != 2:  # Of two groups, the first needs no indicator.
                title = f"{name}:missing" if names[slot] is None else f"{name}={names[slot]}"
                self._add_indicator(title, int(counts[slot]), source=name, kind="level", code=code)
        if rare:
            self._add_indicator(f"{name}:other", int(counts[rare].sum()), source=name, kind="pooled")
        codes = np.zeros(len(names))
        codes[common + rare] = np.arange(len(used))
        if len(rare) > 1:
            mean = float(np.average(codes, weights=counts))
            scale = math.sqrt(np.average((codes - mean) ** 2, weights=counts))
            title = self._unique(f"{name}:code")
            self._extras.append(EncodedColumn(name=title, source=name, kind="code", shift=mean, scale=scale))
        categories = [names[slot] for slot in common + rare]
        column = Column(name=name, kind="category", categories=categories, pooled=len(rare))
        pooled = f", {len(rare):,} pooled as rare" if rare else ""
        outcome = f"category, {count(len(used), 'level')}{pooled}"
        self._keep(column, outcome, lambda own: codes[_slots(own, len(codes) - 1)])

    def _add_number_label(self, parser: Parser, tally: Tally) -> None:
        name = parser.name
        column = Column(name=name, kind=self._number_kind(parser, tally))
        if tally.few and (len(tally.few) == 1 or parser.declared is None or self._positive is not None):
            self._add_classes(
                column, {str(int(value) if tally.whole else value): value for value in tally.few}
            )
        elif self._positive is not None:
            raise too_many_classes(self._summary.source, name)
        else:
            self._label = Label(name=name, kind="number")
            self._extras.append(EncodedColumn(name=name, source=name, kind="label", **self._scaling(tally)))
            self._keep(column, "label, a number")

    def _add_text_label(self, parser: CategoryParser, counts: NDArray[np.int64]) -> None:
        classes = {parser.categories[slot]: float(slot) for slot in np.flatnonzero(counts)}
        self._add_classes(Column(name=parser.name, kind="category"), classes)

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
        positive = self._summary.positive = positive_class(first, second, self._positive)
        negative = second if first == positive else first
        self._label = Label(name=name, kind="binary", positive=positive, negative=negative)
        scaling: dict[str, Any] = {"shift": 0, "scale": 1, "indicator": True, "levels": (0, 1)}
        self._extras.append(EncodedColumn(name=name, source=name, kind="label", **scaling))
        self._keep(column, "label, two classes", lambda own: own == classes[positive])

    def _number_kind(self, parser: Parser, tally: Tally) -> Literal["number", "integer", "date"]:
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

    def _deviation(self, tally: Tally) -> float:
        """With missing values at the mean."""
        return math.sqrt(tally.squares / self._summary.rows) or tally.high - tally.low

    def _scaling(self, tally: Tally) -> dict[str, Any]:
        """The fields of `EncodedColumn` that standardise a column."""
        if tally.low == tally.high:
            return {"shift": tally.low, "scale": 1}
        if not tally.few:
            return {"shift": tally.mean, "scale": self._deviation(tally)}
        # Missing values count as the lower of the two, so that training still guards it as an indicator.
        highs = (tally.mean - tally.low) / (tally.high - tally.low) * tally.present
        return self._two_valued(tally.low, tally.high, highs)

    def _two_valued(self, low: float, high: float, highs: float) -> dict[str, Any]:
        share, width = highs / self._summary.rows, high - low
        scale = width * math.sqrt(share * (1 - share)) or width
        return {"shift": low + share * width, "scale": scale, "indicator": True, "levels": (low, high)}

    def _add_indicator(self, name: str, ones: int, **fields: Any) -> None:
        scaling = self._two_valued(0, 1, ones) if ones < self._summary.rows else {"shift": 1, "scale": 1}
        self._features.append(EncodedColumn(name=self._unique(name), **fields, **scaling))

    def _unique(self, name: str) -> str:
        while name in self._names:
            name += "'"
        self._names.add(name)
        return name
