"""Newton's method on shares, for the joint model and, beside it, one on the client's columns alone.

It minimises sum(loss) + sum(variance * coefficient^2) / 2C, which is scikit-learn's objective on
standardised columns. Gradients are exact, so the optimum is; Hessians need only be close.
"""

import math
from functools import partial

import numpy as np

from protocols.crypto.matrices import combinations, dots, sketch
from protocols.mpc import comparing, curves
from protocols.mpc.engine import Engine, Masked, Shares, words
from protocols.mpc.inverse import invert, least_resolved
from protocols.train import scaling
from protocols.train.scaling import Scaled
from protocols.train.steps import Shape
from runtime.errors import BlindjoinError

BITS = 22
"""Fraction bits of a coefficient."""
SCORE_BITS = scaling.BITS + BITS
MAX_ITERATIONS = 200
TOLERANCE = 1e-7
"""On g' H^-1 g of the mean loss, which is twice what is left to gain."""
_PENALTY_BITS = SCORE_BITS - BITS
_HESSIAN_BITS = 36
_GRADIENT_BITS = 30
_VARIANCE_RANGE = (0.1, 3.0)  # Of a scaled column.
_SKETCH_ROWS_PER_COLUMN = 40
_SKETCH_TABLES = 4


def _row_dots(left: Shares, right: Shares) -> Shares:
    result: Shares = (left * right).sum(axis=-1)
    return result


def _penalties(engine: Engine, shape: Shape, scaled: Scaled, gram: Shares) -> Shares:
    """Each column's variance over C. A column that is left out gets some too, and the intercept none."""
    halvings, precision = shape.training.bit_length(), 28
    sums = engine.truncate(np.stack([gram.diagonal(), gram[-1]]), 2 * scaling.BITS + halvings - precision)
    moments = engine.mask(sums * words(2**halvings / shape.training, precision), precision)
    variances = (engine.shares(moments[0]) << precision) - engine.product(np.multiply, moments[1], moments[1])
    variances += engine.public(np.ones_like(scaled.kept)) - scaled.kept << 2 * precision
    variances[-1] = 0
    factor_bits = 22
    weighted = engine.truncate(variances, precision + 2) * words(1 / shape.strength, factor_bits)
    return engine.truncate(weighted, precision - 2 + factor_bits - _PENALTY_BITS)


def _sketched_hessians(engine: Engine, features: Masked, roots: Masked) -> Shares:
    """X' W X, from sums of the rows of sqrt(W) X under random signs. Unlike a sample, it misses no outlier.

    Each row is added into several tables, so that two outliers that meet in one are still told apart.
    """
    columns, rows = features.piece.shape
    wanted = max(_SKETCH_ROWS_PER_COLUMN * columns, 1024)
    tables, width = (1, rows) if rows <= wanted else (_SKETCH_TABLES, wanted // _SKETCH_TABLES)
    turns = engine.common.words(-(-rows // width), tables)
    sums = engine.product(partial(sketch, turns=turns, width=width), features, roots)
    short = engine.mask(
        sums, scaling.BITS + curves.ROOT_BITS - _HESSIAN_BITS // 2 + int(math.log2(tables)) // 2
    )
    return engine.product(dots, short, short)


def _inverses(
    engine: Engine, shape: Shape, hessians: Shares, penalties: Shares, used: Shares
) -> tuple[Masked, int]:
    size, (least, most) = shape.features + 1, _VARIANCE_RANGE
    curvature = 0.25 if shape.kind == "logistic" else 1
    highest = most * (curvature * shape.training * size + 1 / shape.strength)
    damping = least_resolved(size, highest)
    diagonal = (penalties << _HESSIAN_BITS - _PENALTY_BITS) + engine.public(words([damping], _HESSIAN_BITS))
    matrices = hessians * used[:, None] * used[..., None] + np.diag(diagonal)
    lowest = max(damping, least / max(shape.strength, 1))
    return invert(
        engine, matrices, _HESSIAN_BITS, lowest, highest, 0.02 if shape.kind == "logistic" else 1e-4
    )


def _residuals(
    engine: Engine, shape: Shape, scaled: Scaled, coefficients: Masked
) -> tuple[Masked, Masked | None]:
    """Prediction minus label and, if it varies, the root of the loss's curvature."""
    scores = engine.product(combinations, scaled.training, coefficients)
    labels = scaled.labels[: shape.training]
    if shape.kind == "linear":
        return engine.mask(scores - (labels << scaling.BITS), scaling.BITS), None
    probabilities, roots = curves.sigmoid(engine, scores, SCORE_BITS)
    both = engine.mask(np.stack([probabilities - labels, roots]))
    return both[0], both[1]


def minimise(engine: Engine, shape: Shape, scaled: Scaled) -> tuple[Shares, int]:
    """Each model's coefficients, with the intercept last, and the number of iterations."""
    features, logistic = scaled.training, shape.kind == "logistic"
    used = np.ones((2 if shape.held_out else 1, shape.features + 1), np.uint64)
    used[1:, : shape.provider_features] = 0
    halvings = shape.training.bit_length()  # Sums over 2^halvings stand in for means.
    slope_bits = _GRADIENT_BITS + BITS
    unit_bits = slope_bits - 30
    tolerance = math.ldexp(TOLERANCE * shape.training, 30 - halvings)

    # At zero, every row has the same curvature and prediction.
    gram = engine.product(dots, features, features)
    penalties = _penalties(engine, shape, scaled, gram)
    hessians = gram << _HESSIAN_BITS - 2 * scaling.BITS - 2 * logistic
    inverses, inverse_bits = _inverses(engine, shape, hessians, penalties, used)
    start = engine.public(words([0.5 * logistic], scaling.LABEL_BITS))
    residuals = engine.mask(start - scaled.labels[None, : shape.training])
    sums = engine.product(dots, features, residuals).T
    masked_penalties = engine.mask(penalties)
    coefficients, last_slopes = np.zeros_like(used), np.zeros(len(used), np.uint64)
    last_steps, searching = Masked(coefficients, coefficients), np.zeros(len(used), np.uint8)

    for iteration in range(1, MAX_ITERATIONS + 1):
        gradients = engine.mask(sums * used, SCORE_BITS + halvings - _GRADIENT_BITS)
        products = engine.product(_row_dots, inverses, gradients[:, None])
        steps = engine.mask(products, inverse_bits + _GRADIENT_BITS - halvings - BITS).map(
            lambda own: own * used
        )
        slopes = engine.product(_row_dots, gradients, steps)
        along = engine.product(_row_dots, gradients, last_steps)
        tests = np.stack([slopes, last_slopes + 4 * along, last_slopes - 2 * along])
        negative, small = comparing.below(engine, tests, (-tolerance, tolerance), unit_bits, 41)
        # Both bounds count, so that an overflow cannot pass for convergence.
        settled = negative[0] + small[0]
        both_hold = comparing.select(
            engine, np.append(searching, settled[0]), np.append(negative[2], settled[-1])
        )
        if engine.announce(both_hold[-1:]):
            return coefficients - engine.shares(steps), iteration

        # An outlier puts a kink in the loss, which Newton steps jump over. If the loss now rises along the
        # last step a quarter as fast as it fell, bisect that step, until it neither does so nor still falls
        # half as fast. Nobody learns which iterations bisect.
        searching = negative[1] + both_hold[:-1]
        fresh = np.column_stack([engine.shares(steps), slopes])
        halved = engine.truncate(np.column_stack([engine.shares(last_steps), last_slopes]), 1)
        choices = np.stack([searching, negative[1]])[..., None]
        instead, back = comparing.select(engine, choices, np.stack([halved - fresh, 2 * halved]))
        taken = fresh + instead
        coefficients = (coefficients + (back - taken)[:, :-1]) * used
        both = engine.mask(np.stack([coefficients, taken[:, :-1] * used]))
        last_steps, last_slopes = both[1], taken[:, -1]

        residuals, roots = _residuals(engine, shape, scaled, both[0])
        sums = engine.product(dots, features, residuals).T + engine.product(
            np.multiply, masked_penalties, both[0]
        )
        if roots is not None:
            hessians = _sketched_hessians(engine, features, roots)
            inverses, inverse_bits = _inverses(engine, shape, hessians, penalties, used)
    raise BlindjoinError(
        f"training did not converge in {MAX_ITERATIONS} iterations, so no model was stored",
        "a lower train.C makes the optimum easier to find.",
    )
