"""The noised regression: what it reveals of one row, and what the noise costs."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score, roc_auc_score

from protocols.models.regression import clear
from protocols.privacy.settings import DEFAULT_EPSILON
from protocols.roles import CLIENT, PROVIDER
from protocols.tables.encode.encoding import MAX_SCALED, EncodedColumn
from protocols.trials import generated
from runtime.errors import RefusedError
from tests.privacy.auditing import measured_epsilon, replayed_rho, scale_noise
from tests.train.noised import RHO, train
from tests.train.plain import log_loss, optimum


def as_they_are(features):
    """An encoding that leaves every cell as it is, so that a test can place a row at any norm."""
    return [EncodedColumn(name="x", source="x", kind="number", shift=0, scale=1)] * (features + 1)


def table(rows, columns, logistic, seed=0):
    draw = np.random.default_rng(seed)
    features = generated.features(draw, rows, columns).copy()
    scores = features @ draw.normal(size=columns)
    scores /= scores.std()
    labels = (
        draw.random(rows) < expit(2 * scores - 2) if logistic else 0.8 * scores + draw.normal(0, 0.6, rows)
    )
    return features, labels.astype(float)


def cost_of(row, label, logistic, weight=1, instead=None):
    """Of one more person, or with `instead`, of a person whose row is that one without them."""
    features, labels = table(2000, 4, logistic)
    labels = labels * (np.arange(2000) % 6 == 0) if logistic else labels  # Rare, so that residuals near 1.
    weights = np.r_[0.0, np.ones(1998), 1 if weight in (0, 1) else 0.5]

    def run(cells, own_label, own_weight):
        features[0], labels[0], weights[0] = cells, own_label, own_weight
        keep = "matched" if instead is None else "all"
        train(features, labels, weights, keep=keep, columns=as_they_are(4))

    absent = (0, 0, 0) if instead is None else (instead, 1 - label, weight)
    return replayed_rho(lambda: run(*absent), lambda: run(row, label, weight))


@pytest.mark.parametrize("logistic", [True, False])
@pytest.mark.statistical
def test_no_row_costs_more_than_was_charged_and_the_worst_comes_close(logistic):
    label = 1 if logistic else -MAX_SCALED
    sizes = (0.5, 0.99, 1.27, 1.6, 3.83, 17.8, 570, MAX_SCALED)  # Most are just under the edge of a stair.
    costs = [cost_of(size * np.array([1, -1, 1, -1]), label, logistic) for size in sizes]
    assert 0.7 * RHO < max(costs) <= RHO
    assert cost_of(np.full(4, MAX_SCALED), label, logistic, weight=0.7) <= RHO
    assert cost_of(np.full(4, 1.8), label, logistic, weight=0.999) <= RHO
    far = 17.8 * np.array([1, -1, 1, -1])
    assert cost_of(far, label, logistic, instead=-far) <= RHO


@pytest.mark.parametrize("logistic", [True, False])
def test_a_held_out_row_costs_next_to_nothing(logistic):
    for size in (1, 500, MAX_SCALED):
        assert cost_of(np.full(4, size), 1 if logistic else MAX_SCALED, logistic, weight=0) < 0.001 * RHO


@pytest.mark.parametrize("logistic", [True, False])
@pytest.mark.parametrize(("noise", "holds"), [(1, True), (0.5, False)])
@pytest.mark.statistical
def test_coefficients_that_one_person_feeds_keep_epsilon_unless_the_noise_is_halved(
    monkeypatch, logistic, noise, holds
):
    """Each column is one trial: a person at the largest norm that counts in full, or nobody."""
    scale_noise(monkeypatch, noise)
    people, rows = 64, 3000 if logistic else 500
    features = np.vstack([np.sqrt(people - 0.1) * np.eye(people), np.zeros((rows, people))])
    labels = np.r_[np.full(people, 1 if logistic else 1000), np.ones(40), np.zeros(rows - 40)]
    present = np.arange(people) % 2
    weights, columns = np.r_[present, np.ones(rows)], as_they_are(people)
    opened = np.array([train(features, labels, weights, columns=columns).coefficients for _ in range(12)])
    epsilon = measured_epsilon(opened[:, present == 0].ravel(), opened[:, present == 1].ravel())
    assert 0.5 < epsilon < DEFAULT_EPSILON if holds else epsilon > DEFAULT_EPSILON


@pytest.mark.statistical
def test_logistic_is_nearly_as_good_as_exact_from_4000_matches():
    features, labels = table(23_200, 20, logistic=True)
    noised = train(features[:3200], labels[:3200]).scores(features[3200:])
    exact = optimum(features[:3200], labels[:3200])(features[3200:])
    assert roc_auc_score(labels[3200:], noised) > roc_auc_score(labels[3200:], exact) - 0.01
    assert log_loss(noised, labels[3200:]) < log_loss(exact, labels[3200:]) + 0.02


@pytest.mark.statistical
def test_linear_is_nearly_as_good_as_exact_from_10000_matches_in_any_units():
    features, labels = table(28_000, 20, logistic=False)
    features, labels = (features + 50) * np.geomspace(1e-3, 1e9, 20), 3e4 * labels + 1e6
    trained = train(features[:8000], labels[:8000])
    exact = optimum(features[:8000], labels[:8000])(features[8000:])
    assert r2_score(labels[8000:], trained.scores(features[8000:])) > r2_score(labels[8000:], exact) - 0.01
    client, provider = (np.array(trained.outcomes[side].weights) for side in (CLIENT, PROVIDER))
    assert not client[:10].any() and not provider[10:].any()


@pytest.mark.statistical
def test_a_column_that_few_rows_feed_does_not_make_the_steps_swing():
    features, labels = table(40_000, 3, logistic=False)
    features[:, 0] = np.r_[np.random.default_rng(0).uniform(1, 2, 100), np.zeros(39_900)]
    labels += 2 * features[:, 0]
    exact = optimum(features, labels)(features[:100])
    # The noise alone leaves about 0.4, and steps that swing about 5.
    assert abs(train(features, labels).scores(features[:100]) - exact).mean() < 1.3


@pytest.mark.statistical
def test_rows_count_by_their_weight():
    features, labels = table(8000, 2, logistic=False)
    labels += np.arange(8000) % 2 * features[:, 0]
    weights = np.where(np.arange(8000) % 2, 0.25, 1)
    expected = Ridge().fit(features, labels, weights).coef_
    assert abs(expected - Ridge().fit(features, labels).coef_).max() > 0.25
    assert train(features, labels, weights).coefficients == pytest.approx(expected, abs=0.1)


@pytest.mark.statistical
def test_a_class_that_the_noise_would_drown_is_refused():
    features, _ = table(1000, 2, logistic=True)
    with pytest.raises(RefusedError, match=r"too few rows to learn from under noise.*exact"):
        train(features, np.arange(1000) < 2, rho=RHO)


@pytest.mark.parametrize("logistic", [True, False])
def test_the_fit_in_the_clear_is_scikit_learn_s(logistic):
    features, labels = table(500, 5, logistic)
    features[0], weights = 300, np.random.default_rng(0).random(500).round(1)
    model = LogisticRegression(C=0.5, solver="newton-cholesky", tol=1e-10) if logistic else Ridge(alpha=2)
    model.fit(features, labels, weights)
    expected = np.append(model.coef_, model.intercept_)
    assert clear.fit(features, labels, weights, logistic, 0.5) == pytest.approx(expected, abs=1e-5)
