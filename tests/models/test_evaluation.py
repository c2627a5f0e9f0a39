"""Held-out metrics from histograms in shares, against scikit-learn and DeLong's variance."""

import math
from functools import partial

import numpy as np
import pytest
from scipy.stats import rankdata
from sklearn.metrics import log_loss, r2_score, roc_auc_score, roc_curve

from protocols.models.evaluation import measuring
from protocols.models.evaluation.estimates import Estimate
from protocols.mpc.fixed import Fixed, encode
from protocols.roles import CLIENT, CLOUD, PROVIDER
from tests.mpc.threads import run, share

RHO = 0.5


def measured(function, scores, labels, weights, rho, *more):
    fractions, bounds = (30, 46, 16 * (weights % 1).any()), (2**19, 2**15, 1)
    shared = [
        share(encode(*own), seed)
        for seed, own in enumerate(zip((scores, labels, weights), fractions, strict=True))
    ]

    def compute(engine):
        values = (
            Fixed(engine, own[engine.seat], fraction=int(fraction), bound=bound)
            for own, fraction, bound in zip(shared, fractions, bounds, strict=True)
        )
        return function(*values, rho, *(more if engine.seat == CLIENT else ()))

    results, _ = run(compute)
    assert results[PROVIDER] is results[CLOUD] is None
    return results[CLIENT]


def rows(count, seed=0, weighted=False, base=-2):
    draw = np.random.default_rng(seed)
    own, other = draw.normal(size=(2, count))
    scores = np.array([base + own + 0.6 * other, base + own])
    weights = (draw.random(count) < 0.5) * (draw.integers(1, 17, count) / 16 if weighted else 1.0)
    return scores, 1.0 * (scores[0] > draw.logistic(size=count)), weights


def placements(scores, labels):
    ranks = rankdata(scores)
    return [
        (ranks[labels == own] - rankdata(scores[labels == own])) / (labels != own).sum() for own in (0, 1)
    ]


def width(estimate):
    return (estimate.interval[1] - estimate.interval[0]) / 2 / 1.96


@pytest.mark.parametrize(("weighted", "base"), [(False, -2), (True, -2), (False, -5)])
def test_exact_metrics_are_scikit_learns(weighted, base):
    scores, labels, weights = rows(6000, weighted=weighted, base=base)
    result = measured(measuring.of_classes, scores, labels, weights, math.inf, base)
    for model, own in zip((result.joint, result.client_only), scores, strict=True):
        false, true, _ = roc_curve(labels, own, sample_weight=weights)
        assert model.metrics["auc"].value == pytest.approx(
            roc_auc_score(labels, own, sample_weight=weights), abs=0.004
        )
        assert model.metrics["ks"].value == pytest.approx((true - false).max(), abs=0.03)
        loss = log_loss(labels, 1 / (1 + np.exp(-own)), sample_weight=weights)
        assert model.metrics["log_loss"].value == pytest.approx(loss, abs=0.002)
        assert sum(model.histogram.weights) == weights.sum()
        assert sum(model.histogram.labels) == weights @ labels


@pytest.mark.parametrize("count", [6000, 40_000])
def test_exact_intervals_are_delongs(count):
    scores, labels, weights = rows(count)
    result = measured(measuring.of_classes, scores, labels, weights, math.inf)
    joint, alone = (placements(own[weights > 0], labels[weights > 0]) for own in scores)
    assert width(result.joint.metrics["auc"]) == pytest.approx(
        math.sqrt(sum(own.var() / len(own) for own in joint)), rel=0.03
    )
    paired = math.sqrt(
        sum((first - second).var() / len(first) for first, second in zip(joint, alone, strict=True))
    )
    assert width(result.lift) == pytest.approx(paired, rel=0.1)


@pytest.mark.parametrize("count", [12, 60, 3000])
@pytest.mark.parametrize("function", [measuring.of_classes, measuring.of_numbers])
def test_an_exact_histogram_shows_no_few_rows(count, function):
    scores, labels, weights = rows(count, base=0)
    scores[:, :2], weights[:2] = [1e5, -1e5], 1
    result = measured(function, scores, labels, weights, math.inf)
    for model in (result.joint, result.client_only):
        assert all(weight >= 10 for weight in model.histogram.weights)
        assert sum(model.histogram.weights) == (weights.sum() if weights.sum() >= 10 else 0)
    assert (result.lift is None) == (weights.sum() < 10) == (count == 12)


@pytest.mark.statistical
def test_noised_counts_carry_the_noise_that_rho_asks_for():
    scores = np.tile(np.repeat(np.arange(-7.875, 8, 0.25), 40), (2, 1))
    labels, weights = np.arange(scores.shape[1]) % 2 * 1.0, np.ones(scores.shape[1])
    results = [measured(measuring.of_classes, scores, labels, weights, RHO) for _ in range(4)]
    noise = (
        np.array([own.histogram.classes for each in results for own in (each.joint, each.client_only)]) - 20
    )
    assert results[0].deviation >= math.sqrt(3 / (2 * RHO))
    assert noise.std() == pytest.approx(results[0].deviation, rel=0.12)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.statistical
def test_noised_metrics_lie_about_their_intervals(weighted):
    scores, labels, weights = rows(16_000, weighted=weighted)
    result = measured(measuring.of_classes, scores, labels, weights, RHO)
    joint, alone = (roc_auc_score(labels, own, sample_weight=weights) for own in scores)
    for estimate, truth in ((result.joint.metrics["auc"], joint), (result.lift, joint - alone)):
        assert abs(estimate.value - truth) < 5 * width(estimate) < 0.1


@pytest.mark.statistical
def test_few_rows_are_measured_in_wider_bins():
    scores, labels, weights = rows(1600, base=0)
    for held_out, width_of_bins in ((800, 0.5), (8000, 0.25)):
        function = partial(measuring.of_classes, rows=held_out)
        joint = measured(function, scores, labels, weights, RHO).joint
        assert set(np.diff(joint.histogram.scores)) == {width_of_bins}
        truth = roc_auc_score(labels, scores[0], sample_weight=weights)
        assert joint.metrics["auc"].value == pytest.approx(truth, abs=0.12)


def test_a_metric_that_noise_pushes_past_its_bound_keeps_an_interval():
    estimate = Estimate.of(1.3, 0.1**2, 0, 1)
    assert (estimate.value, *estimate.interval) == pytest.approx((1, 0.804, 1))


@pytest.mark.statistical
def test_noise_alone_gives_no_metric():
    scores, labels, weights = rows(200)
    assert measured(measuring.of_classes, scores, labels, 0 * weights, 1e-3).lift is None


@pytest.mark.parametrize("rho", [math.inf, RHO])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.statistical
def test_numbers_get_rmse_and_r2_in_the_labels_units(rho, weighted):
    scores, _, weights = rows(8000, weighted=weighted, base=0)
    scores, labels = scores / 1.5, (scores[0] + np.random.default_rng(1).normal(size=8000)) / 1.5
    result = measured(measuring.of_numbers, scores, labels, weights, rho, 500, 20)
    truths = [r2_score(labels, own, sample_weight=weights) for own in scores]
    rmse = 20 * math.sqrt(np.average((scores[0] - labels) ** 2, weights=weights))
    metrics = result.joint.metrics
    for estimate, truth in (
        (metrics["r2"], truths[0]),
        (metrics["rmse"], rmse),
        (result.lift, truths[0] - truths[1]),
    ):
        assert abs(estimate.value - truth) < (1e-3 if math.isinf(rho) else 5 * width(estimate))
    assert width(result.lift) < 0.06
    if math.isinf(rho) and not weighted:
        # For normal errors and labels, R² has the deviation 2 R (1 - R²) / sqrt(rows).
        due = 2 * truths[0] ** 0.5 * (1 - truths[0]) / weights.sum() ** 0.5
        assert width(metrics["r2"]) == pytest.approx(due, rel=0.1)
    histogram = result.joint.histogram
    assert sum(histogram.labels) / sum(histogram.weights) == pytest.approx(
        500 + 20 * np.average(labels, weights=weights), abs=6
    )
