"""The negative log-likelihood of an owner's rows under each family, to second order around some weights."""

from dataclasses import dataclass

import numpy as np

from protocols.aggregate.guards.rows import Rows
from protocols.aggregate.settings import Family
from protocols.arrays import Floats

_LARGEST_EXPONENT = 300


@dataclass(frozen=True)
class Expansion:
    loss: float
    gradient: Floats
    hessian: Floats
    curvatures: Floats
    """Each row's weight in the Hessian: the second derivative of the loss by its score."""
    skews: Floats
    """The third derivative, over the second."""


def _cox(rows: Rows, times: Floats, scores: Floats) -> tuple[float, Floats, Floats]:
    """The partial likelihood within this owner, with Efron's rule for ties.

    Returns the loss, each row's expected events, and the sum over events of m m', for m the mean z at risk.
    """
    scores = (scores - scores.max()).clip(-_LARGEST_EXPONENT)
    risks, events = np.exp(scores), rows.labels
    moments = np.unique(times, return_inverse=True)[1]
    event_moments = np.sort(moments[events == 1])
    first, past = (np.searchsorted(event_moments, event_moments, side) for side in ("left", "right"))
    gone = (np.arange(len(event_moments)) - first) / (past - first)  # The part of its tie that went before.

    def at_risk(terms: Floats) -> Floats:
        later = np.bincount(moments, terms)[::-1].cumsum()[::-1]
        return np.asarray(later[event_moments] - gone * np.bincount(moments, terms * events)[event_moments])

    totals = at_risk(risks)
    hazards, spared = (np.bincount(event_moments, part / totals, len(times)) for part in (1, gone))
    expected = risks * (hazards.cumsum()[moments] - events * spared[moments])
    entries = np.hstack([block for _, block in rows.blocks()])
    means = np.array([at_risk(entry * risks) / totals for entry in entries])
    return np.log(totals).sum() - scores @ events, expected, means @ means.T


def expand(family: Family, rows: Rows, weights: Floats) -> Expansion:
    scores, labels = np.concatenate([weights @ block for _, block in rows.blocks()]), rows.labels
    hessian, skews = np.zeros((len(weights),) * 2), np.ones(len(rows))
    if family == "logistic":
        odds = np.exp(-np.abs(scores))
        means = np.where(scores > 0, 1, odds) / (1 + odds)
        loss = np.log1p(odds).sum() + scores.clip(0).sum() - labels @ scores
        curvatures, skews = odds / (1 + odds) ** 2, 1 - 2 * means
    elif family == "poisson":
        scores += 0 if rows.offsets is None else rows.offsets
        means = curvatures = np.exp(scores.clip(max=_LARGEST_EXPONENT))
        loss = means.sum() - labels @ scores
    else:
        loss, means, mean_products = _cox(rows, np.asarray(rows.times), scores)
        curvatures, hessian = means, -mean_products
    gradient, residuals, roots = np.zeros(len(weights)), means - labels, np.sqrt(curvatures)
    for run, block in rows.blocks():
        gradient += block @ residuals[run]
        weighted = block * roots[run]
        hessian += weighted @ weighted.T
    return Expansion(float(loss), gradient, hessian, curvatures, skews)
