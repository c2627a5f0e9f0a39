"""What boosted trees cost, and what they lose by keeping each tree to one owner's columns."""

from functools import partial

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from benchmarks.measuring import SLOW_LINK, in_turn, ours, row
from protocols.roles import CLIENT, PROVIDER
from tests.trees.plain import numbers, on_shares, owner_of, plan_for

TREES = 50


def training(rows, columns, holdout=0, **point):
    """Half of the columns are each side's, and all rows match."""
    settings = {"kind": "trees", "trees": TREES, "depth": 4, "holdout": holdout}
    return ours(
        "train",
        rows=rows,
        batch=rows,
        overlap=1,
        columns=columns // 2,
        client_columns=columns // 2,
        settings={f"client.train.{key}": value for key, value in settings.items()},
        **point,
    )


def trees():
    figures = training(100_000, 20)
    yield row("50 trees of depth 4, 100,000 x 20: for each tree", figures["train.wall_s"] / TREES, " s")
    yield row("... traffic", figures["train.bytes"] / TREES / 1e6, " MB", 50)
    yield row("... rounds", figures["train.rounds"] / TREES, "", 130)
    figures = training(100_000, 20, holdout=0.2)
    yield row("... with metrics on a fifth of the rows", figures["train.wall_s"] / TREES, " s")
    yield row("... traffic", figures["train.bytes"] / TREES / 1e6, " MB")


def trees_far():
    yield row(
        "50 trees, 100,000 x 20, on the slow link",
        training(100_000, 20, link=SLOW_LINK)["train.wall_s"],
        " s",
        360,
    )


def trees_large():
    figures = training(10**6, 50)
    yield row("50 trees, 1M x 50", figures["train.wall_s"], " s", 180)
    yield row("... largest party's memory", figures["peak_rss_mb.largest"], " MB", 4000)


def trees_sealing():
    point = {"rows": 10**6, "columns": 20, "batch": 20_000, "client_columns": 3}
    settings = {"client.train.kind": "trees", "client.train.trees": 100, "client.train.depth": 4}
    linear, boosted = in_turn(
        1, partial(ours, "predict", **point), partial(ours, "predict", **point, settings=settings)
    )
    ratio = boosted["predict.sealing_s"] / linear["predict.sealing_s"]
    yield row("Sealing 1M scores under 100 trees, over a linear model's time", ratio, "x", 1.3)


def trees_across_owners():
    """Five normal columns a side. A logit's deviation is 2, part of it from products across the sides."""
    draw, rows = np.random.default_rng(0), 20_000
    values = draw.standard_normal((2, 2 * rows, 5))
    edges = np.quantile(values, np.arange(1, 30) / 30)
    bins = dict(zip((PROVIDER, CLIENT), (2 + np.searchsorted(edges, values)).astype(np.uint8), strict=True))
    sums, products = values.sum(axis=(0, 2)) / 10**0.5, values.prod(axis=0).sum(axis=1) / 5**0.5
    for part in (0, 0.25, 0.5, 1):
        logits = 2 * ((1 - part) ** 0.5 * sums + part**0.5 * products)
        labels, held_out = np.split(logits + draw.logistic(size=2 * rows) > 0, 2)
        owners = {side: owner_of(numbers(5)) for side in bins}
        trained = {side: own[:rows] for side, own in bins.items()}
        forests, _, _ = on_shares(plan_for(labels), owners, trained, labels.astype(float))
        own = roc_auc_score(held_out, sum(forests[side].score(bins[side][rows:]) for side in bins))
        first, second = np.split(np.hstack(values), 2)
        pooled = HistGradientBoostingClassifier(max_depth=4, max_iter=300).fit(first, labels)
        best = roc_auc_score(held_out, pooled.decision_function(second))
        yield f"AUC where products are {part:.0%} of the variance", f"{own:.3f}; pooled {best:.3f}", "", None
