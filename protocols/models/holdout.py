"""Each row's weight in training and among the held-out rows: in shares, and on the client's own table.

A row is held out if its lot, or its day, is at least a cut that only the client knows. So a row's part
follows from its own marks, and is the same in every run and for every kind of model.
"""

import math
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Generic, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from protocols.arrays import Floats, Integers
from protocols.blocks.marks import CAPPED_WEIGHT, DAY, EXACT_WEIGHT, LOT, LOT_BITS, WEIGHT_BITS
from protocols.blocks.shares import StoredJoin
from protocols.mpc.comparing import Bits, below
from protocols.mpc.engine import Engine
from protocols.mpc.fixed import Fixed
from protocols.roles import CLIENT
from runtime.errors import InputError
from runtime.protocol.messages import Message

_KEY_BOUND, _KEY_RING = 2**23, 26  # Days reach to the year 9999.
EPOCH = date(1970, 1, 1)
Weights = TypeVar("Weights")


class Holdout(Message):
    """What all parties know of it."""

    by: Literal["lot", "date"] = "lot"
    part: Annotated[float, Field(ge=0, lt=1)]
    """About so much of the client's table is held out. With 0, nothing is."""
    weighted: bool = False

    @property
    def key(self) -> int:
        return LOT if self.by == "lot" else DAY


@dataclass(frozen=True)
class Split(Generic[Weights]):
    """Each row's weights, from 0 to 1. One of the two is 0, and both are for a filler."""

    training: Weights
    held_out: Weights


def lot_cut(part: float) -> int:
    return math.ceil(math.ldexp(1 - part, LOT_BITS))


def latest_cut(days: NDArray[np.int64], part: float) -> int:
    """The day from which on the rows are closest to this part of all. It is never the first of several."""
    distinct, counts = np.unique(days, return_counts=True)
    later = len(days) - counts.cumsum()[:-1]
    return int(distinct[1 + np.abs(later - part * len(days)).argmin()] if len(later) else distinct[0])


def choose(join: StoredJoin, part: float, by: str | None, first_day: date | None) -> tuple[Holdout, int]:
    """A hold-out and its cut, from `train.holdout`, `.holdout_by` and `.holdout_from`. It blocks."""
    weighted = EXACT_WEIGHT in join.carried
    if first_day is None and (by != "date" or not part):
        return Holdout(part=part, weighted=weighted), lot_cut(part)
    if by == "lot":
        raise InputError("train.holdout_from needs train.holdout_by: date", "remove one of the two.")
    if DAY not in join.carried:
        raise InputError(
            "the join has no dates to hold rows out by", "set data.date, and join again by the sealed flow."
        )
    days = join.own_marks()[:, DAY]
    cut = latest_cut(days, part) if first_day is None else (first_day - EPOCH).days
    if not days.min() < cut <= days.max():
        first, last = np.array([days.min(), days.max()], "datetime64[D]")
        raise InputError(
            f"the hold-out by date leaves no rows on one side: data.date runs from {first} to {last}",
            "set train.holdout_from to a day after the first, and no later than the last.",
        )
    # The others learn the part, which is coarse so that it shows no single row.
    part = min(max(round(20 * float((days >= cut).mean())), 1), 19) / 20
    return Holdout(by="date", part=part, weighted=weighted), cut


def drawn_marks(engine: Engine, rows: int) -> tuple[Integers, Integers]:
    """Shares of marks and of presence for a join that has none: each row draws a fresh, public lot."""
    lots = engine.common.words(rows, 1) >> np.uint64(64 - LOT_BITS)
    return engine.public(lots), engine.public(np.ones_like(lots))


def is_held_out(engine: Engine, holdout: Holdout, cut: int, marks: Integers) -> Bits:
    """`marks` is this party's share, with zeros at the dealer. Only the client's `cut` counts."""
    keys = Fixed(engine, marks[:, holdout.key], fraction=0, bound=_KEY_BOUND)
    return ~below((keys - Fixed.private(engine, CLIENT, [cut], 0, _KEY_BOUND)).narrowed(0, _KEY_RING))[0]


def in_shares(
    engine: Engine, holdout: Holdout, cut: int, marks: Integers, present: Integers, *, exact: bool
) -> Split[Fixed]:
    """`present` is the share of 1 for each of the client's rows. Unweighted, no weight has fraction bits."""
    if holdout.weighted:
        column = marks[:, EXACT_WEIGHT if exact else CAPPED_WEIGHT]
        weights = Fixed(engine, np.ascontiguousarray(column), fraction=WEIGHT_BITS, bound=1)
    else:
        weights = Fixed(engine, present.reshape(-1), fraction=0, bound=1)
    held_out = is_held_out(engine, holdout, cut, marks) * weights if holdout.part else weights * 0
    return Split((weights - held_out).within(1), held_out.within(1))


def in_the_clear(holdout: Holdout, cut: int, marks: NDArray[np.int64], *, exact: bool) -> Split[Floats]:
    """The very same weights, for the rows of the client's own table."""
    weights = np.ones(len(marks))
    if holdout.weighted:
        weights = np.ldexp(marks[:, EXACT_WEIGHT if exact else CAPPED_WEIGHT], -WEIGHT_BITS)
    held_out = weights * (marks[:, holdout.key] >= cut) * bool(holdout.part)
    return Split(weights - held_out, held_out)
