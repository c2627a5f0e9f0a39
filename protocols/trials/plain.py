"""Logistic regression in plain text, which experiments hold private models against."""

import numpy as np
from numpy.typing import NDArray

ALLOWED_LOSS_GAP = 1e-4
_NEWTON_STEPS = 12
Floats = NDArray[np.float64]


def _optimum(features: Floats, labels: Floats, strength: float) -> Floats:
    design = np.column_stack(
        [(features - features.mean(axis=0)) / features.std(axis=0), np.ones(len(labels))]
    )
    penalty = np.diag([1 / strength] * features.shape[1] + [0])
    weights = np.zeros(design.shape[1])
    for _ in range(_NEWTON_STEPS):
        fitted = 1 / (1 + np.exp(-design @ weights))
        hessian = design.T * (fitted * (1 - fitted)) @ design + penalty
        weights -= np.linalg.solve(hessian, design.T @ (fitted - labels) + penalty @ weights)
    logits: Floats = design @ weights
    return logits


def _auc(logits: Floats, labels: Floats) -> float:
    return float(
        np.searchsorted(np.sort(logits[labels == 0]), logits[labels == 1]).mean() / np.sum(labels == 0)
    )


def gaps(features: Floats, labels: Floats, logits: Floats, strength: float) -> dict[str, float]:
    """How far a model with these logits is from the optimum, on the rows that it was trained on."""
    best, labels = _optimum(features, labels, strength), np.rint(labels)
    loss, least = (float(np.mean(np.logaddexp(0, own) - labels * own)) for own in (logits, best))
    auc_gap = abs(_auc(logits, labels) - _auc(best, labels))
    return {"log_loss": loss, "log_loss_gap": abs(loss - least), "auc_gap": auc_gap}
