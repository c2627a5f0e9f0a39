"""Regression in the clear, on rows that one party holds: the client-only model."""

import numpy as np

from protocols.arrays import Floats

_MOST_STEPS, _MOST_HALVINGS, _TOLERANCE = 50, 30, 1e-8


def fit(cells: Floats, labels: Floats, weights: Floats, logistic: bool, strength: float) -> Floats:
    """The coefficients of columns with a deviation near 1, then the intercept."""
    used = weights > 0
    design = np.column_stack([cells[used], np.ones(used.sum())])
    labels, weights = labels[used], weights[used]
    # The intercept's trace of a penalty keeps it finite where all labels are equal.
    penalties = np.r_[np.full(cells.shape[1], 1 / strength), 1e-6]

    def loss(coefficients: Floats) -> float:
        scores = design @ coefficients
        each = np.logaddexp(0, scores) - labels * scores if logistic else (scores - labels) ** 2 / 2
        return float(weights @ each + penalties @ coefficients**2 / 2)

    coefficients = np.zeros(len(penalties))
    for _ in range(_MOST_STEPS):
        fitted, curvatures = design @ coefficients, weights
        if logistic:
            fitted = np.exp(-np.logaddexp(0, -fitted))
            curvatures = weights * fitted * (1 - fitted)
        gradient = design.T @ (weights * (fitted - labels)) + penalties * coefficients
        rooted = design * np.sqrt(curvatures)[:, None]
        step = np.linalg.solve(rooted.T @ rooted + np.diag(penalties), gradient)
        if gradient @ step <= _TOLERANCE * weights.sum():
            return coefficients - step
        before = loss(coefficients)
        steps = (step / 2**halvings for halvings in range(_MOST_HALVINGS))
        coefficients = coefficients - next((own for own in steps if loss(coefficients - own) < before), 0)
    return coefficients
