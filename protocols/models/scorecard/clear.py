"""A scorecard on one owner's own rows, in the clear: the client-only model."""

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.models.outline import kinds_of
from protocols.models.regression import clear
from protocols.models.scorecard import binning, choosing
from protocols.models.scorecard.card import Card, CardColumn, Scale
from protocols.tables.encode.encoding import MAX_BINS, Encoding


def fit(
    bins: NDArray[np.uint8],
    labels: Floats,
    weights: Floats,
    encoding: Encoding,
    scale: Scale,
    strength: float = 1,
) -> Card:
    """`bins` is (rows, feature columns). A held-out row has a weight of 0."""
    columns, offsets = encoding.feature_columns, MAX_BINS * labels.astype(np.intp)
    counts = np.array([np.bincount(own + offsets, weights, 2 * MAX_BINS) for own in bins.T], float)
    kinds, units = [kinds_of(column) for column in columns], binning.row_weights(labels, weights)
    binnings = binning.merge_all(counts.reshape(-1, 2, MAX_BINS), kinds, 0, units) if columns else []
    places = choosing.candidates(binnings)
    woe = np.array([binnings[own].standardised[bins[:, own]] for own in places]).reshape(-1, len(bins))
    out = choosing.left_out([binnings[own] for own in places], (woe * weights) @ woe.T)
    cells = np.delete(woe, [*out], axis=0).T
    *slopes, intercept = clear.fit(cells, labels, weights / units.max(), True, strength)

    entered = []
    for place, slope in zip(np.delete(places, [*out]).tolist(), slopes, strict=True):
        if slope < 0:  # A safer bin never gets fewer points.
            own, per_woe = binnings[place], slope / binnings[place].deviation
            points = np.rint(-scale.factor * per_woe * own.woe[: len(kinds[place])])
            entered.append(CardColumn(name=columns[place].name, points=points.astype(int).tolist()))
            intercept -= per_woe * own.mean
    return Card(scale=scale, base_points=int(scale.points(np.array(intercept))), columns=entered)
