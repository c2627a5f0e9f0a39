"""A scorecard fitted between three threads, on bins and labels that are in the clear here."""

import math

import numpy as np

from protocols.models.scorecard import binning, fitting
from protocols.models.scorecard.card import Scale
from protocols.mpc.bins import shared_bins
from protocols.mpc.fixed import Fixed, encode
from protocols.roles import CLIENT, PROVIDER
from tests.mpc import threads


def fit(bins, labels, weights, columns, owners, rho=math.inf, keeps_all=False, scale=None, seed=0):
    """(each side's card, the logits that the shares add up to, each role's wire)."""
    fraction = 0 if np.isin(weights, (0, 1)).all() else 16
    plan = fitting.Plan(owners, np.count_nonzero(weights), keeps_all, rho, 1.0, scale or Scale())
    shares = [
        threads.share(own, seed, own is not bins) for own in (bins, encode(labels), encode(weights, fraction))
    ]

    def compute(engine):
        own_bins, own_labels, own_weights = (own[engine.seat] for own in shares)
        own = fitting.Own(
            [column for column, owner in zip(columns, owners, strict=True) if owner == engine.seat],
            binning.row_weights(labels, weights) if engine.seat == CLIENT and plan.exact else np.ones(2),
        )
        shared_labels = Fixed(engine, own_labels, fraction=0, bound=1)
        shared_weights = Fixed(engine, own_weights, fraction=fraction, bound=1)
        return fitting.fit(plan, shared_bins(engine, own_bins), shared_labels, shared_weights, own, True)

    results, wires = threads.run(compute, seed)
    total = sum(scores.joint.own for _, scores in results.values())
    logits = np.ldexp(total.view(np.int64), -results[CLIENT][1].joint.fraction)
    return {side: results[side][0] for side in (PROVIDER, CLIENT)}, logits, wires
