"""The computation against scikit-learn on the plaintext join, on hard and on ordinary data."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import ks_2samp
from sklearn import datasets
from sklearn.metrics import r2_score, roc_auc_score, root_mean_squared_error

from protocols.models.regression import newton
from protocols.models.regression.shape import Shape, held_out_rows
from protocols.mpc.engine import DEALER
from protocols.roles import CLIENT, PROVIDER
from protocols.trials import generated
from runtime.errors import BlindjoinError, RefusedError
from tests.train.plain import log_loss, optimum, train


def table(rows, columns, offset=0.0, seed=0):
    draw = np.random.default_rng(seed)
    features = generated.features(draw, rows, columns)
    scores = features @ draw.normal(size=columns)
    scores = 2 * scores / scores.std() + offset
    return features.copy(), (draw.random(rows) < expit(scores)).astype(float), scores


def with_outliers(rows, columns, size):
    features, labels, _ = table(rows, columns)
    features[np.arange(columns), np.arange(columns)] = size * (-1) ** np.arange(columns)
    return features, labels


def changed(rows, columns, change, **options):
    features, labels, scores = table(rows, columns, **options)
    return change(features, labels, scores)


def bundled(name, positive=None):
    features, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    return features[order], (labels if positive is None else labels == positive)[order].astype(float)


LOGISTIC = {
    "a few hundred rows": lambda: table(250, 8)[:2],
    "200 deviations": lambda: with_outliers(5000, 12, 200),
    "200 deviations after scaling": lambda: with_outliers(50_000, 6, 1e4),
    "1% positives": lambda: table(10_000, 10, offset=-6)[:2],
    "separable": lambda: changed(3000, 6, lambda x, _y, scores: (x, (scores > 0) * 1.0)),
    "duplicate and constant": lambda: changed(2000, 3, lambda x, y, _: (np.hstack([x, x, -x, 0 * x + 7]), y)),
    "0.001 to 1e9": lambda: changed(1000, 5, lambda x, y, _: ((x + 50) * np.geomspace(1e-3, 1e9, 5), y)),
    "heavy tails": lambda: changed(20_000, 6, lambda x, y, _: (np.exp(2 * x), y)),
    "tied scores": lambda: changed(3000, 2, lambda x, y, _: ((x > 0) * 1.0, y)),
    "breast cancer": lambda: bundled("breast_cancer"),
    "wine": lambda: bundled("wine", 1),
    "iris": lambda: bundled("iris", 0),
    "digits": lambda: bundled("digits", 8),
}


@pytest.mark.parametrize("name", LOGISTIC)
def test_logistic_reaches_the_optimum_and_measures_both_models(name):
    features, labels = LOGISTIC[name]()
    held_out = held_out_rows(len(labels) // 5)
    trained, own = train(features, labels, held_out), features[:, features.shape[1] // 2 :]
    fit, test = slice(-held_out), slice(-held_out, None)
    best = optimum(features[fit], labels[fit])(features)
    assert log_loss(trained.scores(features)[fit], labels[fit]) == pytest.approx(
        log_loss(best[fit], labels[fit]), abs=2e-5
    )
    for metrics, scores in zip(trained.metrics, (best, optimum(own[fit], labels[fit])(own)), strict=True):
        scores, truth = scores[test], labels[test]
        assert metrics["auc"] == pytest.approx(roc_auc_score(truth, scores), abs=0.002)
        assert metrics["ks"] == pytest.approx(ks_2samp(scores[truth == 1], scores[truth == 0])[0], abs=0.01)
        assert metrics["log_loss"] == pytest.approx(log_loss(scores, truth), abs=5e-4, rel=1e-3)


@pytest.mark.parametrize("strength", [0.001, 0.1, 1000])
def test_the_penalty_is_that_of_scikit_learn(strength):
    features, labels = bundled("breast_cancer")
    scores, best = train(features, labels, strength=strength).scores, optimum(features, labels, strength)
    assert log_loss(scores(features), labels) == pytest.approx(log_loss(best(features), labels), abs=3e-5)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-9, 1e-6), (1e12, -1e15), (1e90, 0)])
def test_linear_is_ridge_in_the_label_s_own_units(scale, shift):
    features, labels = bundled("diabetes")
    labels = labels * scale + shift
    trained, best = train(features, labels, 80), optimum(features[:-80], labels[:-80])(features)
    assert abs(trained.scores(features) - best).max() < 1e-4 * labels.std()
    assert trained.metrics[0]["rmse"] == pytest.approx(
        root_mean_squared_error(labels[-80:], best[-80:]), rel=1e-4
    )
    assert trained.metrics[0]["r2"] == pytest.approx(r2_score(labels[-80:], best[-80:]), abs=1e-4)
    own = optimum(features[:-80, 5:], labels[:-80])(features[-80:, 5:])
    assert trained.metrics[1]["r2"] == pytest.approx(r2_score(labels[-80:], own), abs=1e-4)


@pytest.mark.parametrize("linear", [False, True])
def test_unmatched_rows_do_not_matter(linear):
    """They squash one column, stretch another, and are all that varies in a third."""
    features, labels, scores = table(400, 4)
    features[:, 2], labels = 3, scores if linear else labels
    unmatched = np.zeros((100_000, 5))
    unmatched[0] = 1e9, 0, 5, 0, 1e6 * linear
    trained = train(features, labels, unmatched=unmatched)
    assert abs(trained.scores(features) - optimum(features, labels)(features)).max() < 3e-3
    assert trained.coefficients[2] == 0


@pytest.mark.parametrize("provider_features", [0, 3])
def test_either_side_may_have_no_features(provider_features):
    features, labels, _ = table(500, 3)
    joint, alone = train(features, labels, 100, provider_features=provider_features).metrics
    assert joint["auc"] > 0.8
    assert alone["auc"] == pytest.approx(0.5 if provider_features else joint["auc"], abs=0.002)


@pytest.mark.parametrize("side", [0, 3])
@pytest.mark.parametrize(("members", "kept"), [(1, False), (9, False), (10, True), (390, True), (391, False)])
def test_an_indicator_with_a_rare_value_among_the_training_rows_is_zeroed(side, members, kept):
    features, labels, _ = table(500, 4)
    features[:, side] = np.r_[np.arange(400) < members, np.arange(100) % 2] * 30 + 5
    trained = train(features, labels, 100, unmatched=np.tile([[5, 0, 0, 5, 0], [35, 0, 0, 35, 0]], (500, 1)))
    assert (trained.coefficients[side] != 0) == kept
    assert abs(trained.scores(features) - optimum(features[:400], labels[:400])(features)).max() < 5e-3


@pytest.mark.parametrize(("rows", "members"), [(400, 1), (400, 9), (400, 10), (70_001, 9), (70_001, 10)])
@pytest.mark.parametrize("side", [0, 3])
def test_a_number_that_is_constant_but_for_a_few_training_rows_is_zeroed(side, rows, members):
    features, labels, _ = table(rows + 100, 4)
    features[:rows, side] = 3
    features[np.arange(members) * (rows // 200), side] = np.resize([7.5, -1, 4], members)
    trained = train(features, labels, 100)
    assert (trained.coefficients[side] != 0) == (members == 10)
    assert np.count_nonzero(trained.coefficients) >= 3


@pytest.mark.parametrize(("unmatched_level", "zeroed"), [(1, [0, 1]), (3, [0, 3]), (0, [0, 2])])
def test_no_level_s_coefficient_moves_with_the_label_of_a_rare_level_s_lone_member(unmatched_level, zeroed):
    numbers, labels, _ = table(2000, 4)
    features = np.hstack([np.eye(4)[np.r_[0, np.resize([1, 2, 2, 3], 1999)]], numbers])
    unmatched = np.eye(9)[[0, *[unmatched_level] * 3000]]
    either = [train(features, np.r_[own, labels[1:]], unmatched=unmatched, levels=4) for own in (0, 1)]
    assert np.flatnonzero(either[0].coefficients == 0).tolist() == zeroed
    assert abs(either[0].coefficients - either[1].coefficients).max() < 0.03
    assert train(features[1:], labels[1:], levels=4, unmatched=unmatched).coefficients[zeroed[1]] == 0
    assert train(features[1:, 1:], labels[1:], levels=3).coefficients.all()


@pytest.mark.parametrize(
    "labels", [np.arange(300) < 9, np.arange(300) >= 9, np.full(300, 2.5), np.arange(300).clip(0, 9)]
)
def test_a_label_with_a_rare_class_or_one_value_is_refused(labels):
    with pytest.raises(RefusedError, match="in all training rows, or in all but under 10"):
        train(table(300, 2)[0], labels * 1.0)


def test_metrics_that_cannot_be_had_are_none():
    features, labels, scores = table(400, 4)
    assert train(features, np.r_[labels[:-40], np.zeros(40)], 40).metrics[0]["auc"] is None
    features[-1, 0] = 1e7
    trained = train(features, labels, 100)
    assert trained.metrics[0] == {"auc": None, "ks": None, "log_loss": None}
    assert abs(trained.scores(features) - optimum(features[:300], labels[:300])(features))[:-1].max() < 5e-3
    assert train(features, scores, 100).metrics[0] == {"rmse": None, "r2": None}


def test_a_far_held_out_value_leaves_the_auc_of_large_classes():
    features, labels, _ = table(4000, 4)
    features[-1, 0] = 1e7
    trained = train(features, labels, 1500)
    exact = roc_auc_score(labels[-1500:], trained.scores(features)[-1500:])
    assert trained.metrics[0]["auc"] == pytest.approx(exact, abs=0.002)


def test_equal_held_out_labels_have_an_rmse_but_no_r2():
    features, _, scores = table(400, 4)
    scores[-40:] = 0.3
    trained = train(features, scores, 40)
    exact = root_mean_squared_error(scores[-40:], trained.scores(features)[-40:])
    assert trained.metrics[0] == {"rmse": pytest.approx(exact, rel=1e-3), "r2": None}


def test_a_sum_of_squares_that_overflows_gives_no_metric():
    first, gap = np.random.default_rng(0).normal(size=(2, 5000))
    features = np.column_stack([first, first + gap / 300])
    features[-1, 0] = 1500
    joint, alone = train(features, gap, 1000, strength=1000).metrics
    assert joint == {"rmse": None, "r2": None}
    assert alone["rmse"] == pytest.approx(1, abs=0.1)


def test_a_run_that_does_not_converge_fails(monkeypatch):
    monkeypatch.setattr(newton, "MAX_ITERATIONS", 2)
    with pytest.raises(BlindjoinError, match="did not converge"):
        train(*table(300, 4)[:2])


@pytest.mark.parametrize("linear", [False, True])
def test_each_party_learns_only_its_own_results(linear):
    features, labels, scores = table(300, 4)
    trained = train(features, scores if linear else labels, 60)
    client, provider, dealer = (trained.outcomes[role] for role in (CLIENT, PROVIDER, DEALER))
    assert np.flatnonzero(provider.weights).tolist() == [0, 1]
    assert np.flatnonzero(client.weights).tolist() == [2, 3, 4]
    assert not any(dealer.weights)
    assert not any(value for own in provider.metrics + dealer.metrics for value in own.values())
    assert trained.wires[DEALER].flags == [True, *[False] * (client.iterations - 1), True]


@pytest.mark.parametrize(
    ("rows", "held_out", "features", "reason"),
    [(99, 0, 20, "too few"), (19, 0, 1, "too few"), (100, 0, 0, "1 to"), (100, 10, 2, "groups"),
     (100, 21, 2, "groups"), (100, 60, 2, "groups"), (10**4, 0, 1001, "1 to")],
)  # fmt: skip
def test_shapes_that_are_refused(rows, held_out, features, reason):
    shape = Shape(
        kind="linear",
        rows=rows,
        held_out=held_out,
        provider_features=[features],
        client_features=0,
        strength=1.0,
    )
    with pytest.raises(RefusedError, match=reason):
        shape.require_allowed()
