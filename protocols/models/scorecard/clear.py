"""A scorecard on one owner's own rows, in the clear: the client-only model."""

import numpy as np
from numpy.typing import NDArray

from protocols.models.outline import kinds_of
from protocols.models.scorecard import binning, choosing
from protocols.models.scorecard.binning import Floats
from protocols.models.scorecard.card import Card, CardColumn, Scale
from protocols.tables.encode.encoding import MAX_BINS, Encoding

_STEPS = 50
_TOLERANCE = 1e-8


def _regression(features: Floats, labels: Floats, weights: Floats, ridge: float) -> Floats:
    """Newton's method. The last feature is the intercept's."""
    coefficients = np.zeros(features.shape[1])
    for _ in range(_STEPS):
        chances = np.exp(-np.logaddexp(0, -features @ coefficients))
        penalties = np.r_[np.full(len(coefficients) - 1, ridge), _TOLERANCE]
        hessian = (features.T * (weights * chances * (1 - chances))) @ features + np.diag(penalties)
        step = np.linalg.solve(
            hessian, features.T @ (weights * (chances - labels)) + penalties * coefficients
        )
        coefficients -= step / max(abs(step).max(), 1)
        if abs(step).max() < _TOLERANCE:
            break
    return coefficients


def fit(
    bins: NDArray[np.uint8],
    labels: Floats,
    weights: Floats,
    encoding: Encoding,
    scale: Scale,
    ridge: float = 1,
) -> Card:
    """`bins` is (rows, feature columns). A held-out row has a weight of 0."""
    columns, offsets = encoding.feature_columns, MAX_BINS * labels.astype(np.intp)
    counts = np.array([np.bincount(own + offsets, weights, 2 * MAX_BINS) for own in bins.T], float)
    kinds, units = [kinds_of(column) for column in columns], binning.row_weights(labels, weights)
    binnings = binning.merge_all(counts.reshape(-1, 2, MAX_BINS), kinds, 0, units) if columns else []
    places = choosing.candidates(binnings)
    features = np.column_stack(
        [*(binnings[own].standardised[bins[:, own]] for own in places), np.ones(len(bins))]
    )
    gram = (features.T * weights) @ features
    out = choosing.left_out([binnings[own] for own in places], gram[:-1, :-1])
    *slopes, intercept = _regression(np.delete(features, [*out], axis=1), labels, weights, ridge)

    entered = []
    for place, slope in zip(np.delete(places, [*out]).tolist(), slopes, strict=True):
        if slope < 0:  # A safer bin never gets fewer points.
            own, per_woe = binnings[place], slope / binnings[place].deviation
            points = np.rint(-scale.factor * per_woe * own.woe[: len(kinds[place])])
            entered.append(CardColumn(name=columns[place].name, points=points.astype(int).tolist()))
            intercept -= per_woe * own.mean
    return Card(scale=scale, base_points=int(scale.points(np.array(intercept))), columns=entered)
