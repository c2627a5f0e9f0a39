"""Trees on given tables of bins: on shares between three threads, and in the clear."""

import math

import numpy as np

from protocols.models.trees.boosting import Owner, boost
from protocols.models.trees.clear import ClearRows
from protocols.models.trees.plan import Plan
from protocols.models.trees.shared import SharedRows
from protocols.mpc.bins import shared_bins, width_for
from protocols.mpc.fixed import Fixed
from protocols.roles import CLIENT, PROVIDER
from protocols.tables.encode.encoding import Column
from tests.mpc.threads import run, share


def numbers(count, intervals=30, prefix="x"):
    """Columns whose bins from 2 on are intervals."""
    edges = list(map(float, range(1, intervals)))
    return [Column(name=f"{prefix}{place}", kind="number", edges=edges) for place in range(count)]


def owner_of(columns, **settings):
    return Owner([width_for(len(own.bins)) for own in columns], columns, **settings)


def plan_for(labels, rho=math.inf, **settings):
    return Plan.choose(set(labels) <= {0, 1}, len(labels), rho, **settings)


def on_shares(plan, owners, bins, labels, weights=None, weight_bits=0, seed=0):
    """(each side's forest, the scores that were left in shares, the wires). Owners and bins are by seat."""
    shares = {seat: share(own, seed, dealer=False) for seat, own in bins.items()}
    weights = np.ones(len(labels)) if weights is None else weights

    def compute(engine):
        known = {seat: own if seat == engine.seat else Owner(own.widths) for seat, own in owners.items()}
        rows = SharedRows(
            plan,
            known,
            {seat: shared_bins(engine, own[engine.seat]) for seat, own in shares.items()},
            Fixed.private(engine, CLIENT, labels, *((0, 1) if plan.logistic else (20, 2**15))),
            Fixed.private(engine, CLIENT, weights, weight_bits, 1),
        )
        return boost(plan, rows, known, engine.seat), rows.scores.open(CLIENT)

    results, wires = run(compute, seed)
    return {seat: results[seat][0] for seat in (PROVIDER, CLIENT)}, results[CLIENT][1], wires


def in_the_clear(plan, owner, bins, labels, weights=None):
    rows = ClearRows(plan, bins, labels, np.ones(len(labels)) if weights is None else weights)
    return boost(plan, rows, {CLIENT: owner}, CLIENT)
