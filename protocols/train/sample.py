"""What each party brings to a training, and the rows in shares as every kind of model reads them."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Floats, Integers
from protocols.blocks.marks import LOT, MOST_MARKS
from protocols.blocks.shares import StoredJoin
from protocols.models import holdout
from protocols.models.evaluation.estimates import Evaluation
from protocols.models.evaluation.scores import Scores
from protocols.models.holdout import Split
from protocols.models.model import Part
from protocols.mpc.bins import shared_bins, width_for
from protocols.mpc.comparing import Bits, below
from protocols.mpc.engine import Engine
from protocols.mpc.fixed import Fixed
from protocols.roles import CLIENT
from protocols.tables.encode.encoding import FRACTION_BITS, MAX_SCALED, Encoding
from protocols.train.shape import MAX_COLUMNS, Columns, Shape, Task
from runtime.errors import ProtocolError, RefusedError
from runtime.protocol.messages import Count, Message
from runtime.store.rowfile import RowFile

LABEL_BITS, SCORE_BITS, _MAX_SCORE = 22, 18, 2**15
T = TypeVar("T")


class Choice(Message):
    """Where one side's chosen columns lie in the stored join. All sides know it."""

    words: list[Count]
    columns: list[Count]

    @classmethod
    def of(cls, encoding: Encoding, names: Collection[str]) -> "Choice":
        return cls(
            words=[at for at, word in enumerate(encoding.words[: encoding.features]) if word.source in names],
            columns=[at for at, column in enumerate(encoding.feature_columns) if column.name in names],
        )

    def require_fits(self, columns: Columns) -> None:
        places, count = (
            (self.columns, len(columns.widths)) if columns.widths else (self.words, columns.features)
        )
        if len(places) != count or len(set(places)) != count:
            raise ProtocolError("the chosen columns do not fit the shape")


def columns_of(encoding: Encoding, binned: bool) -> Columns:
    if binned and len(encoding.feature_columns) > MAX_COLUMNS:
        raise RefusedError(f"training takes {MAX_COLUMNS:,} columns at most; choose some in train.columns")
    widths = [width_for(len(column.bins)) for column in encoding.feature_columns] if binned else []
    return Columns.model_validate({"features": 0 if binned else encoding.features, "widths": widths})


@dataclass(frozen=True)
class Own:
    """What a side knows beside the shape."""

    join: StoredJoin
    encoding: Encoding
    """Of its chosen columns."""
    choices: Mapping[str, Choice]
    directions: Mapping[str, int]
    """For `train.monotone`."""
    label_scale: float
    cut: int = 0
    """At the client, where the held-out rows begin."""


@dataclass(frozen=True)
class OwnTable:
    """The client's whole table, matched or not, in the clear."""

    own: Own
    task: Task
    exact: bool

    def values(self) -> Iterator[Floats]:
        """Blocks of shape (columns, rows): the chosen columns, then the label."""
        with self.own.join.own_values() as file:
            for block in file.blocks():
                yield block.T[[*self.own.choices[CLIENT].columns, -1]]

    @cached_property
    def _marks(self) -> NDArray[np.int64]:
        return self.own.join.own_marks()

    @cached_property
    def weights(self) -> Floats:
        """In training: zero for a held-out row."""
        return holdout.in_the_clear(self.task.holdout, self.own.cut, self._marks, exact=self.exact).training

    @cached_property
    def order(self) -> NDArray[np.intp]:
        """The training rows, in an order that is random but the same in every run."""
        # The training rows have the lowest lots. A multiple mod a prime spreads those over the whole range.
        order = np.argsort(self._marks[:, LOT] * 40_503 % 65_521, kind="stable")
        return order[self.weights[order] > 0]

    @cached_property
    def labels(self) -> Floats:
        """In the encoding's units."""
        word = self.own.encoding.words[-1]
        return np.concatenate([(values[-1] - word.shift) / word.scale for values in self.values()])


def _read(file: RowFile | None, places: list[int], start: int = 0, stop: int | None = None) -> Integers:
    if file is None or not all(-file.columns <= place < file.columns for place in places):
        raise ProtocolError("the chosen columns do not fit the stored join")
    with file:
        stop = file.rows if stop is None else stop
        blocks = (
            file.read(first, min(first + file.block_rows, stop))[:, places]
            for first in range(start, stop, file.block_rows)
        )
        return np.concatenate([*blocks])


class _Once(Generic[T]):
    """`cached_property` without its lock, which all instances share in Python 3.11.

    Under that lock, a session that waits for its peer would hold up every other session of the service.
    """

    def __init__(self, method: Callable[["Sample"], T]) -> None:
        self._method = method

    def __get__(self, sample: "Sample", _owner: type) -> T:
        value = vars(sample)[self._method.__name__] = self._method(sample)
        return value


@dataclass(frozen=True)
class Sample:
    """One party's end of the join's rows. A property talks at its first use, so all must use it alike."""

    engine: Engine
    shape: Shape
    own: Own | None = None
    """None at the dealer."""
    baseline: Floats | None = None
    """At the client of a sealed join: the client-only model's score for each row of its table."""

    def cells(self, start: int, stop: int) -> Integers:
        """Shares of a range of rows, with a row of the result for each feature, then the label."""
        sides, first = self.shape.sides, 0
        count = sum(own.features + self.shape.learns_absence(side) for side, own in sides.items())
        cells = np.zeros((count + 1, stop - start), np.uint64)
        for side, columns in sides.items():
            last = first + columns.features + (side == CLIENT)
            if self.own:
                words = self.own.choices[side].words + [-1] * (side == CLIENT)
                cells[first:last] = _read(self.own.join.columns_of(side), words, start, stop).T
            if self.shape.learns_absence(side):
                cells[last] = (-self.found(side)[start:stop] + 1).rounded(FRACTION_BITS).own
            first = last + self.shape.learns_absence(side)
        return cells

    @_Once
    def _found(self) -> dict[str, Integers]:
        if self.own and self.own.join.sealed:
            return {seat: _read(self.own.join.present_of(seat), [0])[:, 0] for seat in self.engine.providers}
        return dict.fromkeys(self.engine.providers, np.zeros(self.shape.rows, np.uint64))

    def found(self, provider: str) -> Fixed:
        """Of a sealed join: 1 for each row of which the provider has a record. It never talks."""
        return Fixed(self.engine, self._found[provider], fraction=0, bound=1)

    def alone(self, rows: Integers | slice = slice(None), centre: float = 0, unit: float = 1) -> Fixed:
        """The baseline's scores of some rows of the join, less the client's `centre` and over its `unit`."""
        scores, places = np.zeros(self.shape.task.slots), np.zeros(self.shape.rows, np.int64)
        if self.own and self.baseline is not None:
            scores[: len(self.baseline)] = ((self.baseline - centre) / unit).clip(-_MAX_SCORE, _MAX_SCORE)
            scores = scores[self.own.join.slots()]
        elif self.own and self.engine.seat == self.engine.providers[0]:
            places = self.own.join.slots()
            if places.max() >= len(scores):
                raise ProtocolError("the number of slots does not fit the stored join")
        return Fixed.gathered(self.engine, scores, places[rows], SCORE_BITS, _MAX_SCORE)

    def bins(self, side: str) -> Fixed:
        """(rows, that side's chosen columns)."""
        if self.own is None:
            share = np.zeros((self.shape.rows, len(self.shape.sides[side].widths)), np.uint8)
        else:
            share = _read(self.own.join.bins_of(side), self.own.choices[side].columns)
        return shared_bins(self.engine, share)

    @_Once
    def labels(self) -> Fixed:
        """Exactly 0 or 1, or a number in the encoding's units."""
        share = np.zeros(self.shape.rows, np.uint64)
        if self.own:
            share = _read(self.own.join.columns_of(CLIENT), [-1])[:, 0]
        labels = Fixed(self.engine, share, fraction=FRACTION_BITS, bound=MAX_SCALED)
        if not self.shape.task.logistic:
            return labels.rounded(LABEL_BITS)
        positive: Bits = ~below(labels.within(2).narrowed(3, 6), (0.5,))[0]
        return positive.counted()

    @_Once
    def marks(self) -> tuple[Integers, Integers]:
        """Shares of each row's marks, and of 1 if it is one of the client's."""
        rows = self.shape.rows
        if not self.shape.task.slots:
            return holdout.drawn_marks(self.engine, rows)
        if self.own:
            return self.own.join.marks(), _read(self.own.join.present_of(CLIENT), [0])
        return np.zeros((rows, MOST_MARKS), np.uint64), np.zeros((rows, 1), np.uint64)

    @_Once
    def weights(self) -> Split[Fixed]:
        cut, exact = self.own.cut if self.own else 0, self.shape.level.exact
        return holdout.in_shares(self.engine, self.shape.task.holdout, cut, *self.marks, exact=exact)


@dataclass(frozen=True)
class Fitted:
    """What a kind leaves at one party."""

    part: Part | None
    """None at the dealer."""
    scores: Scores | None = None
    """None if the kind has measured itself."""
    evaluation: Evaluation | None = None
    """At the client."""
    rows: tuple[int, int] | None = None
    """How many trained and how many were held out, where that was opened."""
    notes: dict[str, object] = field(default_factory=dict)
    """For this party's report."""
