"""Logistic regression and scores in plain text, which experiments hold private models against."""

import numpy as np
import polars

from protocols.arrays import Floats
from protocols.models.model import Part
from protocols.tables.encode.encoding import Encoding
from protocols.tables.features import read_features
from protocols.tables.settings import DataSettings

ALLOWED_LOSS_GAP = 1e-4
_NEWTON_STEPS = 12


def optimum(features: Floats, labels: Floats, strength: float) -> Floats:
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


def auc(logits: Floats, labels: Floats) -> float:
    """A tie counts half."""
    negatives, positives = np.sort(logits[labels == 0]), logits[labels == 1]
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(beaten.mean() / 2 / len(negatives))


def scores(table: polars.DataFrame, part: Part, encoding: Encoding) -> Floats:
    blocks = read_features(table, DataSettings(), encoding)
    return np.concatenate([*map(part.scorer(encoding), (block.values for block in blocks))])


def gaps(features: Floats, labels: Floats, logits: Floats, strength: float) -> dict[str, float]:
    """How far a model with these logits is from the optimum, on the rows that it was trained on."""
    best, labels = optimum(features, labels, strength), np.rint(labels)
    loss, least = (float(np.mean(np.logaddexp(0, own) - labels * own)) for own in (logits, best))
    auc_gap = abs(auc(logits, labels) - auc(best, labels))
    return {"log_loss": loss, "log_loss_gap": abs(loss - least), "auc_gap": auc_gap}
