"""Regression that is differentially private for each row.

Three things are noised: the classes' weights, the Gram matrix, and the gradient at each of a fixed number of
Newton steps. The coefficients are a function of those alone, and `clipping` bounds what one row adds to each.
The Gram matrix stands in for the Hessian, momentum makes up for that, and averaging the last steps evens out
their noise.
"""

import math
from collections import deque
from dataclasses import dataclass

import numpy as np

from protocols.arrays import Floats
from protocols.crypto.matrices import dots
from protocols.models.regression import clipping
from protocols.models.regression.clipping import CELL_BITS, ROUNDING, WEIGHT_BITS, RowBounds
from protocols.mpc import curves
from protocols.mpc.comparing import Bits
from protocols.mpc.fixed import Fixed, Masked, mask, product, stack
from protocols.mpc.inverse import invert, least_resolved
from protocols.mpc.noising import Allowance
from protocols.roles import CLIENT
from runtime.errors import RefusedError

STEPS, _AVERAGED = 8, 6
_MOMENTUM, _SHORTENING = 5, (16, 16, 16, 16, 8, 5, 3, 2)  # In sixteenths.
CLASSES_PART, GRAM_PART, STEP_PART = 0.02, 0.12, 0.86 / STEPS
"""Of the cost."""
_COEFFICIENT_BITS, _STEP_BITS, _RESIDUAL_BITS, _ROOT_BITS = 22, 44, 14, 16
_MAX_COEFFICIENT, _MAX_SUM = 2**12, 2**28
_GRAM_ROWS = 30_000
_CURVATURES = (0.05, 0.2)
_RIDGE = 3  # Deviations of the noise on one gradient that had the whole cost.
_LEAST_ROWS, _ROWS_PER_COLUMN, _LEAST_CLASS = 400, 5, 30  # At rho = 1/2. Less is mostly noise.
_WAY_OUT = "Bring more ids or fewer columns, or have every side set privacy.epsilon higher or to exact"


@dataclass(frozen=True)
class Tuning:
    """All that the fit depends on, other than through shares. It must be public."""

    logistic: bool
    rows: float
    """About how many train."""
    columns: int
    """The intercept is one of them."""
    rho: float
    replaces: bool = False
    """A person changes a row, as with `keep: all`, instead of adding one."""

    @property
    def _per_column(self) -> float:
        return self.rows * math.sqrt(self.rho) / self.columns

    @property
    def radius(self) -> float:
        """R. With more rows, noise matters less and clipping more, so it grows."""
        return math.sqrt(self.columns * math.sqrt(max(1, self._per_column / (400 if self.logistic else 50))))

    @property
    def reach(self) -> float:
        """G. A typical row's residual is clipped at 1.5 deviations of the label, or more with more rows."""
        return self.radius if self.logistic else math.sqrt(self.columns * max(2.25, 0.1 * self._per_column))

    @property
    def shortens(self) -> bool:
        """Whether the last steps get shorter, in place of averaging.

        Far rows bend a squared loss more than the Gram matrix shows. With many rows, the damping that its
        noise needs is too slight to keep full steps from swinging.
        """
        return not self.logistic and self._per_column > 1000

    @property
    def gradient_sensitivity(self) -> float:
        return ROUNDING * self.reach * (2 if self.replaces else 1)

    @property
    def gram_sensitivity(self) -> float:
        return ROUNDING * self.radius**2 * (math.sqrt(2) if self.replaces else 1)

    def require_enough_rows(self) -> None:
        least = math.ceil(max(_LEAST_ROWS, _ROWS_PER_COLUMN * self.columns) / math.sqrt(2 * self.rho))
        if self.rows < least:
            raise RefusedError(
                f"about {self.rows:,.0f} training rows are too few to learn from under noise: "
                f"{self.columns - 1:,} encoded columns need {least:,}. {_WAY_OUT}"
            )


def _start(tuning: Tuning, labels: Fixed, weights: Fixed, allowance: Allowance) -> tuple[float, float]:
    """The first intercept, and the loss's typical curvature. Only the client's are meaningful."""
    positive = (labels * weights).sum()
    sensitivity = ROUNDING * (math.sqrt(2) if tuning.replaces else 1)
    classes = allowance.noised(stack([weights.sum() - positive, positive]), sensitivity, CLASSES_PART)
    counts = classes.open(CLIENT).clip(1)
    enough = [counts.min() * math.sqrt(2 * allowance.rho) >= _LEAST_CLASS]
    if not Bits.parity(Fixed.private(labels.engine, CLIENT, enough, 0, 1)).announce():
        raise RefusedError(f"one class of the label has too few rows to learn from under noise. {_WAY_OUT}")
    variance = counts.prod() / counts.sum() ** 2
    return math.log(counts[1] / counts[0]), float(np.clip(4 * variance, *_CURVATURES))


def _inverse(tuning: Tuning, gram: Fixed, curvature: float, penalties: Fixed, allowance: Allowance) -> Masked:
    size, deviation = tuning.columns, allowance.deviation(tuning.gram_sensitivity, GRAM_PART)
    noised = allowance.noised_symmetric(gram, tuning.gram_sensitivity, GRAM_PART)
    # The noise's eigenvalues stay within sqrt(2 size) + 4 deviations, so this keeps the sum positive.
    damping = deviation * (math.sqrt(2 * size) + 5)
    highest = gram.bound + 2 * damping
    damping += least_resolved(size, highest + penalties.bound) / _CURVATURES[0]
    hessian = noised.rounded(CELL_BITS) + damping * np.eye(size)
    least, most = _CURVATURES if tuning.logistic else (1, 1)
    if tuning.logistic:
        hessian *= Fixed.private(gram.engine, CLIENT, [curvature], 8, 1)
    highest = 1.01 * most * (highest + damping) + penalties.bound
    hessian = (hessian + penalties.map(np.diag)).within(highest)
    return invert(hessian[None], least * deviation, highest, 0.02)[0]


def opened_gram(columns: Masked, weights: Fixed, largest: float, tuning: Tuning) -> tuple[Floats, float]:
    """At the client, the sums of products of columns under `largest`; and their noise's deviation."""
    if math.isinf(tuning.rho):
        roots = clipping.roots_of(weights).masked(_ROOT_BITS)
        return clipping.gram(columns, roots, largest * len(columns) ** 0.5).open(CLIENT), 0
    bounds = clipping.row_bounds(columns, weights, tuning.radius, tuning.reach, logistic=True)
    allowance, gram = Allowance(tuning.rho), clipping.gram(columns, bounds.roots, tuning.radius)
    opened = allowance.noised_symmetric(gram, tuning.gram_sensitivity).open(CLIENT)
    return opened, allowance.deviation(tuning.gram_sensitivity) / math.sqrt(2)


def scores(columns: Masked, coefficients: Masked) -> Fixed:
    """For each row of `coefficients`."""
    return coefficients.matmul(columns, _MAX_SUM)


def _gradient(
    columns: Masked, labels: Fixed, weights: Masked, bounds: RowBounds, coefficients: Masked, logistic: bool
) -> Fixed:
    """Of the loss alone, and before noise."""
    [fitted] = scores(columns, coefficients[None])
    if logistic:
        # A logit too large to saturate gets a wrong probability. So far a row has next to no weight.
        probabilities = curves.coarse_sigmoid(curves.saturated(fitted), WEIGHT_BITS, 64)
        factors = ((probabilities - labels) * bounds.limits).masked(WEIGHT_BITS)
    else:
        residuals = (fitted - labels).masked(_RESIDUAL_BITS) * weights
        factors = clipping.clipped(residuals.rounded(WEIGHT_BITS), bounds.limits)
    return product(dots, columns, factors[None], _MAX_SUM)[:, 0]


def fit(
    tuning: Tuning, columns: Masked, labels: Fixed, weights: Fixed, penalties: Fixed, allowance: Allowance
) -> Masked:
    """The coefficients, which are safe to open.

    This takes all of `allowance`.
    `columns` has `CELL_BITS`, and a row for each feature and a last one of ones. A person's cells must have a
    mean square under 2^30, and do best near 1. `labels` are 0 or 1 if logistic, and else of deviation near 1.
    `penalties` holds each coefficient's own ridge, to which one that matches the noise is added.
    """
    engine, size, logistic = columns.engine, tuning.columns, tuning.logistic
    labels = (labels.within(1.001) if logistic else labels).rounded(WEIGHT_BITS)
    ridge = _RIDGE * allowance.deviation(tuning.gradient_sensitivity) * (np.arange(size) < size - 1)
    penalties, weights = mask(penalties.rounded(CELL_BITS) + ridge, weights)
    intercept, curvature = _start(tuning, labels, weights, allowance) if logistic else (0, 1)
    bounds = clipping.row_bounds(columns, weights, tuning.radius, tuning.reach, logistic)
    # The Gram matrix only steers the steps, and the rows' order is random: a part of a large table will do.
    doublings = int(np.clip(math.log2(len(weights) / max(_GRAM_ROWS, 400 * size)), 0, 2))
    gram = clipping.gram(columns, bounds.roots[: len(weights) >> doublings], tuning.radius)
    inverse = _inverse(tuning, gram, curvature, penalties.ldexp(-doublings), allowance).ldexp(-doublings)

    first = Fixed.private(engine, CLIENT, np.eye(size)[-1] * intercept, _COEFFICIENT_BITS, _MAX_COEFFICIENT)
    [coefficients] = mask(first)
    iterates = deque([coefficients], 1 if tuning.shortens else _AVERAGED)
    previous = coefficients
    for length in _SHORTENING if tuning.shortens else [16] * STEPS:
        sums = _gradient(columns, labels, weights, bounds, coefficients, logistic)
        sums = allowance.noised(sums, tuning.gradient_sensitivity, STEP_PART)
        sums += product(np.multiply, penalties, coefficients, _MAX_SUM)
        [step] = sums.masked(_STEP_BITS - inverse.fraction)[None].matmul(inverse, _MAX_COEFFICIENT)
        change = (coefficients - previous) * (_MOMENTUM if length == 16 else 0) - step * length
        moved = (coefficients + change.ldexp(-4)).within(_MAX_COEFFICIENT)
        previous, coefficients = coefficients, moved.masked(_COEFFICIENT_BITS)
        iterates.append(coefficients)
    return (stack(list(iterates)).sum(axis=0) / len(iterates)).masked(_COEFFICIENT_BITS)
