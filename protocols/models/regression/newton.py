"""Newton's method on shares, for the joint model and, if asked, one on the client's columns beside it.

It minimises sum(weight * loss) + sum(variance * coefficient^2) / 2C, which is scikit-learn's objective on
standardised columns. Gradients are exact, so the optimum is; Hessians need only be close.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from protocols.arrays import Integers
from protocols.crypto.matrices import dots, sketch
from protocols.models.regression.inputs import RowWeights
from protocols.models.regression.scaling import FEATURE_BITS, LABEL_BITS, Design
from protocols.models.regression.shape import MAX_ROWS, Shape
from protocols.mpc import curves
from protocols.mpc.comparing import Bits, below
from protocols.mpc.fixed import UNBOUNDED, Fixed, Masked, concatenate, mask, product, stack
from protocols.mpc.inverse import invert, least_resolved
from runtime.errors import BlindjoinError

MAX_ITERATIONS = 200
TOLERANCE = 1e-7
"""On g' H^-1 g of the mean loss, which is twice what is left to gain."""
_COEFFICIENT_BITS, _GRADIENT_BITS, _HESSIAN_BITS = 22, 30, 36
_MAX_COEFFICIENT = 2**20
_VARIANCE_RANGE = (0.1, 3.0)  # Of a scaled column.
_MAX_MEAN_SQUARE = 16
_MAX_HESSIAN = 7 * MAX_ROWS  # Leaves room for the penalties.
_SKETCH_ROWS_PER_COLUMN = 40
_SKETCH_TABLES = 4


@dataclass(frozen=True)
class _Weighing:
    """The training rows' weights, times 2^doublings so that their mean is near 1. Their roots are not."""

    values: Masked | None = None
    roots: Masked | None = None
    doublings: int = 0
    mean: float = 1

    @classmethod
    def of(cls, weights: RowWeights, rows: int) -> "_Weighing":
        doublings = -round(math.log2(weights.mean))
        values, roots = mask(weights.values[:rows].ldexp(doublings), weights.roots[:rows])
        return cls(values, roots, doublings, math.ldexp(weights.mean, doublings))

    def weighted(self, residuals: Fixed) -> Fixed:
        if self.values is None:
            return residuals
        return product(np.multiply, residuals.masked(LABEL_BITS), self.values, "fits").masked(LABEL_BITS)

    def rooted(self, roots: Fixed) -> Fixed:
        return roots if self.roots is None else (roots * self.roots).masked(roots.fraction)


def _row_dots(left: Integers, right: Integers) -> Integers:
    return np.asarray(np.einsum("...p,...p->...", left, right))


def _penalties(shape: Shape, design: Design, gram: Fixed, mean_weight: float) -> Masked:
    """Each column's variance over C. A column that is left out gets some too, and the intercept none."""
    squares, means = (stack([gram.map(np.diagonal), gram[-1]]) / shape.training).masked(28)
    means = means.within(math.sqrt(_MAX_MEAN_SQUARE))
    variances = (squares - means * means - design.kept + 1) * (np.arange(len(gram)) < shape.features)
    return mask((variances / (shape.strength / mean_weight)).rounded(FEATURE_BITS))[0]


def _sketched_hessians(features: Masked, roots: Masked) -> Fixed:
    """X' W X, from sums of the rows of sqrt(W) X under random signs. Unlike a sample, it misses no outlier.

    Each row is added into several tables, so that two outliers that meet in one are still told apart.
    """
    columns, rows = features.shape
    wanted = max(_SKETCH_ROWS_PER_COLUMN * columns, 1024)
    tables, width = (1, rows) if rows <= wanted else (_SKETCH_TABLES, wanted // _SKETCH_TABLES)
    turns = features.engine.common.words(-(-rows // width), tables)
    sums = product(partial(sketch, turns=turns, width=width), features, roots, "fits")
    short = (sums / math.sqrt(tables)).masked(_HESSIAN_BITS // 2)
    return product(dots, short, short, _MAX_HESSIAN)


def _inverses(shape: Shape, hessians: Fixed, penalties: Fixed, used: Integers, doublings: int) -> Masked:
    """`hessians` lack the `doublings` that the weights have had in gradients and penalties."""
    size, (least, most) = shape.features + 1, _VARIANCE_RANGE
    curvature = 0.25 if shape.kind == "logistic" else 1
    highest = most * (curvature * shape.training * size + 1 / shape.strength)
    damping = least_resolved(size, highest)
    diagonal = (penalties.ldexp(-doublings).rounded(_HESSIAN_BITS) + damping).map(np.diag)
    matrices = hessians * used[:, None] * used[..., None] + diagonal
    lowest = max(damping, math.ldexp(least / max(shape.strength, 1), -doublings))
    return invert(matrices, lowest, highest, 0.02 if shape.kind == "logistic" else 1e-4).ldexp(-doublings)


def _residuals(shape: Shape, design: Design, coefficients: Masked, weighing: _Weighing) -> list[Masked]:
    """Prediction minus label and, if it varies, the root of the loss's curvature."""
    scores, labels = coefficients.matmul(design.training, curves.MAX_LOGIT), design.labels[: shape.training]
    if shape.kind == "linear":
        residuals = (scores - labels).masked(LABEL_BITS)
        return [residuals] if weighing.values is None else mask(weighing.weighted(residuals))
    probabilities, roots = curves.sigmoid(scores)
    return mask(weighing.weighted(probabilities - labels), weighing.rooted(roots))


def minimise(
    shape: Shape, design: Design, weights: RowWeights | None = None, models: int = 1
) -> tuple[Fixed, int]:
    """Each model's coefficients, with the intercept last, and the number of iterations."""
    features, logistic = design.training, shape.kind == "logistic"
    used = np.ones((models, shape.features + 1), np.uint64)
    used[1:, : sum(shape.provider_features)] = 0
    halvings = shape.training.bit_length()  # Sums over 2^halvings stand in for means.
    tolerance = math.ldexp(TOLERANCE * shape.training, _GRADIENT_BITS - halvings)

    def slope(gradients: Masked, steps: Masked) -> Fixed:
        """How fast the loss falls along a step, in the gradient's last place. It may overflow."""
        return product(_row_dots, gradients, steps, UNBOUNDED).ldexp(_GRADIENT_BITS)

    # At zero, every row has the same curvature and prediction.
    gram = product(dots, features, features, min(_MAX_MEAN_SQUARE * shape.training, _MAX_HESSIAN))
    weighing = _Weighing.of(weights, shape.training) if weights else _Weighing()
    penalties = _penalties(shape, design, gram, weighing.mean)
    if weighing.roots is not None:
        signs = 1 - 2 * (features.engine.common.octets(1, shape.training) & 1).astype(np.int64)
        gram = _sketched_hessians(features, weighing.roots[None] * signs)
    inverses = _inverses(shape, gram / 4 if logistic else gram, penalties, used, weighing.doublings)
    at_zero = weighing.weighted(-design.labels[None, : shape.training] + 0.5 * logistic)
    sums = product(dots, features, at_zero, "fits").map(np.transpose)
    last_steps = Masked.public(features.engine, np.zeros(used.shape), _COEFFICIENT_BITS)
    coefficients: Fixed = last_steps
    last_slopes = coefficients[:, 0]
    searching = Bits.parity(Fixed.public(features.engine, np.zeros(len(used))))

    for iteration in range(1, MAX_ITERATIONS + 1):
        gradients = (sums * used).ldexp(-halvings).masked(_GRADIENT_BITS)
        directions = product(_row_dots, inverses, gradients[:, None], "fits").ldexp(halvings)
        steps = directions.masked(_COEFFICIENT_BITS) * used
        slopes, along = slope(gradients, steps), slope(gradients, last_steps)
        tests = stack([slopes, last_slopes + along * 4, last_slopes - along * 2])
        negative, small = below(tests.narrowed(0, 41), (-tolerance, tolerance))
        # Both bounds count, so that an overflow cannot pass for convergence.
        settled = negative[0] ^ small[0]
        both_hold = concatenate([searching, settled[:1]]) & concatenate([negative[2], settled[-1:]])
        if both_hold[-1:].announce():
            return (coefficients - steps).within(_MAX_COEFFICIENT), iteration

        # An outlier puts a kink in the loss, which Newton steps jump over. If the loss now rises along the
        # last step a quarter as fast as it fell, bisect that step, until it neither does so nor still falls
        # half as fast. Nobody learns which iterations bisect.
        searching = negative[1] ^ both_hold[:-1]
        fresh = concatenate([slopes[:, None], steps], axis=1)
        halved = (concatenate([last_slopes[:, None], last_steps], axis=1) / 2).rounded(_COEFFICIENT_BITS)
        instead, back = stack([searching, negative[1]])[..., None] * stack([halved - fresh, halved * 2])
        taken = fresh + instead
        coefficients = ((coefficients + (back - taken)[:, 1:]) * used).within(_MAX_COEFFICIENT)
        (masked, last_steps), last_slopes = mask(coefficients, taken[:, 1:] * used), taken[:, 0]

        residuals, *roots = _residuals(shape, design, masked, weighing)
        sums = product(dots, features, residuals, UNBOUNDED).map(np.transpose)
        sums = (sums + product(np.multiply, penalties, masked, UNBOUNDED)).within("fits")
        if roots:
            inverses = _inverses(
                shape, _sketched_hessians(features, roots[0]), penalties, used, weighing.doublings
            )
    raise BlindjoinError(
        f"training did not converge in {MAX_ITERATIONS} iterations, so no model was stored",
        "a lower train.C makes the optimum easier to find.",
    )
