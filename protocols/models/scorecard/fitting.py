"""The whole computation of a scorecard, which all parties run.

The client is opened counts by bin and correlations. What it makes of them comes back as its private input.
The coefficients are never opened: each owner gets only the whole points of its own bins.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.models import counts
from protocols.models.counts import Cells
from protocols.models.evaluation import substituting
from protocols.models.evaluation.scores import Scores
from protocols.models.outline import BinKind, kinds_of
from protocols.models.regression import clipping, newton, noised
from protocols.models.regression.clipping import CELL_BITS
from protocols.models.regression.inputs import RowWeights
from protocols.models.regression.scaling import FEATURE_BITS, LABEL_BITS, Design
from protocols.models.regression.shape import Shape
from protocols.models.scorecard import binning, choosing
from protocols.models.scorecard.binning import MAX_STANDARDISED, Binning
from protocols.models.scorecard.card import Card, CardColumn, Evidence, Scale, coarsened
from protocols.mpc import digits
from protocols.mpc.comparing import below
from protocols.mpc.engine import Engine
from protocols.mpc.fixed import Fixed, Masked, concatenate, mask, stack
from protocols.mpc.noising import Allowance
from protocols.roles import CLIENT
from protocols.tables.encode.encoding import MAX_BINS, Column
from runtime.errors import RefusedError

COUNTS_PART, CORRELATIONS_PART, REGRESSION_PART = 0.5, 0.04, 0.46
"""Of the cost."""
_SLOPE_BITS, _MAX_SLOPE = 14, 16  # In logits for a deviation of a column's WOE.
_MAX_POINTS = 2**14
_ROWS_PER_DEVIATION, _MOST_CELLS_IN_RUNS = 1000, 1 << 20
_GRAM_ROWS = 1 << 14  # The join's order is random, so its first rows are a sample.
_MOST_GRAM_NOISE = 0.05  # On a correlation.
KEPT_CELLS = 1 << 21
"""The bins of so many are masked once for all their lookups. Each takes 48 bytes."""
_KINDS = get_args(BinKind)
Points = NDArray[np.int64]
Lookup = Callable[[Fixed], Fixed]
"""From a table for each column, in 16 bits, to the entries of its rows' bins: (columns, rows)."""


@dataclass(frozen=True)
class Plan:
    """What all parties know."""

    owners: Sequence[str]
    """Of each column."""
    rows: int
    """About how many train."""
    keeps_all: bool
    rho: float
    """Infinite under `exact`."""
    strength: float
    scale: Scale

    @property
    def exact(self) -> bool:
        return math.isinf(self.rho)

    @property
    def cells(self) -> Cells:
        return Cells(len(self.owners), 2, self.keeps_all, COUNTS_PART * self.rho)

    @property
    def most_candidates(self) -> int:
        """Their correlations' noise grows with their number."""
        most = _MOST_GRAM_NOISE * min(self.rows, _GRAM_ROWS) * math.sqrt(2 * CORRELATIONS_PART * self.rho)
        return int(min(max(most, choosing.MOST_COLUMNS), choosing.MOST_CANDIDATES))

    @property
    def counts_runs(self) -> bool:
        """Whether ranges are counted in a few runs. A run has the noise of just one bin."""
        small = self.rows * len(self.owners) <= _MOST_CELLS_IN_RUNS
        return small and self.rows < _ROWS_PER_DEVIATION * self.cells.deviation

    def tuning(self, columns: int, part: float) -> noised.Tuning:
        return noised.Tuning(True, self.rows, columns, part * self.rho, self.keeps_all)

    def require_enough_rows(self) -> None:
        self.cells.require_rows(self.rows, "a scorecard")
        if not self.exact:
            self.tuning(
                min(len(self.owners), choosing.MOST_COLUMNS) + 1, REGRESSION_PART
            ).require_enough_rows()


@dataclass(frozen=True)
class Own:
    """What one party knows beside. The dealer knows nothing."""

    columns: Sequence[Column] = ()
    units: Floats = field(default_factory=lambda: np.ones(2))
    """At the client under `exact`, `binning.row_weights` of its own table."""


def _told(engine: Engine, chosen: Sequence[int], among: int) -> list[int]:
    """The client's choice of positions. The sides learn them, and the dealer only how many they are."""
    flags = Fixed.private(engine, CLIENT, np.isin(np.arange(among), chosen), 0, 1).open(None)
    if not (count := engine.tell_dealer(int(flags.sum()), 7)):
        raise RefusedError("no column tells the label's classes apart, or one class has too few rows")
    return [*range(count)] if engine.is_dealer else np.flatnonzero(flags).tolist()


def _kinds(engine: Engine, plan: Plan, own: dict[int, Column]) -> list[list[str]]:
    """At the client, the kind of each bin of each column."""
    codes = np.zeros((len(plan.owners), MAX_BINS))
    for place, column in own.items():
        codes[place, : len(column.bins)] = [1 + _KINDS.index(kind) for kind in kinds_of(column)]
    opened = Fixed.private(engine, np.array(plan.owners)[:, None], codes, 0, len(_KINDS)).open(CLIENT)
    return [[_KINDS[int(code - 1) % len(_KINDS)] for code in row if code] for row in opened]


def _from_client(engine: Engine, values: Sequence[Floats], *shape: int) -> Fixed:
    """WOE, in deviations of its column."""
    bound = 2 * MAX_STANDARDISED
    own = np.clip(values, -bound, bound) if engine.seat == CLIENT else np.zeros(shape)
    return Fixed.private(engine, CLIENT, own, CELL_BITS, bound)


def _lookup(bins: Fixed) -> Lookup:
    blocks = partial(digits.blocks, bins.map(np.transpose), MAX_BINS, 16)
    kept = [*blocks()] if math.prod(bins.shape) <= KEPT_CELLS else None
    return lambda tables: digits.entries(kept or blocks(), tables, 16)


def _binnings(
    plan: Plan, bins: Fixed, labels: Fixed, weights: Fixed, kinds: list[list[str]], units: Floats
) -> tuple[Floats, list[Binning]]:
    """At the client: each column's counts, where a run's are in its first bin, and what follows from them."""
    engine, firsts = bins.engine, np.tile(np.arange(MAX_BINS), (len(kinds), 1))
    if plan.counts_runs:
        firsts = np.array([binning.runs(own) for own in kinds])
        moved = _lookup(bins)(Fixed.private(engine, CLIENT, firsts, 0, MAX_BINS))
        bins = moved.narrowed(0, 8).map(np.transpose)
    counted = counts.count(bins, plan.owners, labels + 1, plan.cells, weights)
    if engine.seat != CLIENT:
        return counted, []
    is_first = firsts == np.arange(MAX_BINS)
    kinds = [
        [kind if first else binning.UNUSED for kind, first in zip(*own, strict=False)]
        for own in zip(kinds, is_first, strict=True)
    ]
    merged = binning.merge_all(counted, kinds, plan.cells.deviation, units)
    return counted * is_first[:, None], [
        replace(own, woe=own.woe[first]) for own, first in zip(merged, firsts, strict=True)
    ]


def _gram(plan: Plan, columns: Masked, weights: Fixed) -> tuple[Floats, float]:
    tuning = replace(plan, rows=min(plan.rows, len(weights))).tuning(len(columns), CORRELATIONS_PART)
    return noised.opened_gram(columns, weights, MAX_STANDARDISED, tuning)


def _regression(plan: Plan, columns: Masked, labels: Fixed, weights: Fixed, own: Own) -> Fixed:
    """The coefficients, with the intercept last."""
    engine, (size, rows) = columns.engine, columns.shape
    columns = concatenate([columns, Masked.public(engine, np.ones((1, rows)), CELL_BITS)])
    if not plan.exact:
        tuning = plan.tuning(size + 1, REGRESSION_PART)
        penalties = Fixed.public(engine, np.r_[np.ones(size) / plan.strength, 0], CELL_BITS)
        return noised.fit(tuning, columns, labels, weights, penalties, Allowance(tuning.rho))
    halvings = engine.tell_all(round(-math.log2(own.units.max())), 7) if weights.fraction else 0
    values, roots = (each.rounded(FEATURE_BITS) for each in (weights, clipping.roots_of(weights)))
    features = (columns * (1 << FEATURE_BITS - CELL_BITS)).ldexp(CELL_BITS - FEATURE_BITS)  # Still masked.
    kept = Fixed.public(engine, np.ones(size + 1))
    design = Design(features, labels.rounded(LABEL_BITS), kept)
    shape = Shape(
        kind="logistic",
        rows=rows,
        held_out=0,
        provider_features=[0],
        client_features=size,
        strength=plan.strength,
    )
    return newton.minimise(shape, design, RowWeights(values, roots, 2.0**-halvings))[0][0]


def _whole(values: Fixed) -> Fixed:
    """Rounded to the nearest, exactly, so that merged bins get equal points."""
    near = values.rounded(0)
    return near + (~below((values - near).within(2), (-1.5, -0.5, 0.5, 1.5))).counted().sum(axis=0) - 2


def _slopes(coefficients: Fixed) -> Fixed:
    """A column with the wrong sign gets none."""
    slopes = -coefficients[:-1]
    passed = ~below(slopes, (0, _MAX_SLOPE)) * stack([slopes, slopes - _MAX_SLOPE])
    return (passed[0] - passed[1]).within(_MAX_SLOPE)


def _points(scale: Scale, slopes: Fixed, intercept: Fixed, binnings: Sequence[Binning]) -> Fixed:
    """A row of points for each column's bins, and a last one that is all the base.

    logit = intercept - sum(slope * (WOE - mean) / deviation), and a WOE of 0 is to give no points.
    """
    engine, size, slopes = slopes.engine, len(slopes), concatenate([slopes, intercept])
    slopes = (slopes.within(2**12) / (1 / scale.factor)).masked(_SLOPE_BITS)
    means = [np.array(own.mean / own.deviation) for own in binnings]
    tables = [own.standardised + mean for own, mean in zip(binnings, means, strict=True)]
    points = slopes[:-1, None] * _from_client(engine, tables, size, MAX_BINS)
    base = -(slopes[:-1] * _from_client(engine, means, size)).sum(keepdims=True) - slopes[-1:] + scale.offset
    return _whole(concatenate([points, base[:, None] * np.ones(MAX_BINS, int)]))


def _logits(
    engine: Engine, plan: Plan, lookup: Lookup, owners: NDArray[np.str_], points: Points, base: int
) -> Scores:
    entries = lookup(Fixed.private(engine, owners, points, 0, _MAX_POINTS))
    start = Fixed.private(engine, CLIENT, [plan.scale.offset - base], CELL_BITS, 2**23)
    # The dealer does not know whose columns were chosen.
    whose = Fixed.private(engine, CLIENT, np.equal.outer(engine.sides, owners[:, 0]), 0, 1)
    totals = whose.matmul(entries, len(entries) * entries.bound)
    return Scores((start - entries.sum(axis=0)) / plan.scale.factor, -totals / plan.scale.factor)


def fit(
    plan: Plan, bins: Fixed, labels: Fixed, weights: Fixed, own: Own, scored: bool
) -> tuple[Card, Scores | None]:
    """This party's card and, if `scored`, each row's logit by the whole points.

    `bins` is (rows, columns), as stored: the dealer's share is zeros, so it need not know which are chosen.
    A label is 0 or 1, and a weight is 0 for a filler or a held-out row.
    """
    engine, is_client = bins.engine, bins.engine.seat == CLIENT
    mine = [place for place, owner in enumerate(plan.owners) if owner == engine.seat]
    columns = dict(zip(mine, own.columns, strict=True))
    counted, binnings = _binnings(plan, bins, labels, weights, _kinds(engine, plan, columns), own.units)

    def woe(places: list[int], lookup: Lookup) -> Masked:
        tables = [binnings[place].standardised for place in places] if is_client else []
        shared = _from_client(engine, tables, len(places), MAX_BINS).within(MAX_STANDARDISED)
        return mask(lookup(shared))[0]

    candidates = _told(engine, choosing.candidates(binnings, plan.most_candidates), len(plan.owners))
    gram, noise = _gram(plan, woe(candidates, _lookup(bins[:_GRAM_ROWS, candidates])), weights[:_GRAM_ROWS])
    out = choosing.left_out([binnings[place] for place in candidates], gram, noise) if is_client else {}
    places = _told(engine, [place for at, place in enumerate(candidates) if at not in out], len(plan.owners))

    lookup = _lookup(bins[:, places])
    coefficients = _regression(plan, woe(places, lookup), labels, weights, own)
    slopes = _slopes(coefficients)
    chosen = [binnings[at] for at in places] if is_client else []
    owners = np.array(plan.owners)[places, None]
    opened = _points(plan.scale, slopes, coefficients[-1:], chosen).open(np.vstack([owners, [CLIENT]]))
    points, base = opened[:-1].clip(-_MAX_POINTS / 2, _MAX_POINTS / 2).astype(np.int64), int(opened[-1, 0])
    if not plan.exact and not is_client:
        points = np.array(coarsened(list(points)))

    entered = {
        place: CardColumn(
            name=columns[place].name,
            points=row[: (size := len(columns[place].bins))].tolist(),
            evidence=Evidence.of(binnings[place], counted[place], size) if is_client else None,
        )
        for place, row in zip(places, points, strict=True)
        if place in columns and row.any()
    }
    why = dict.fromkeys(places, choosing.NO_GAIN) | {candidates[at]: reason for at, reason in out.items()}
    left_out = {
        column.name: why.get(at, choosing.LOW_IV) for at, column in columns.items() if at not in entered
    }
    card = Card(
        scale=plan.scale,
        base_points=base if is_client else None,
        columns=[*entered.values()],
        left_out=left_out if is_client else {},
    )
    if not scored:
        return card, None
    scores = _logits(engine, plan, lookup, owners, points, base)
    if len(engine.providers) == 1:
        return card, scores
    # A rival's column that was left out for being correlated is the best substitute, so all candidates count.
    changes = substituting.changes(engine, gram, noise, [plan.owners[at] for at in candidates])
    factors = substituting.factors(engine, changes[:, np.searchsorted(candidates, places)])
    added = -(factors * slopes.masked(_SLOPE_BITS)[:, None]).sum(axis=1).masked(_SLOPE_BITS)
    components = woe(candidates, _lookup(bins[:, candidates]))
    return card, replace(scores, without=substituting.changed(scores.joint, added, components))
