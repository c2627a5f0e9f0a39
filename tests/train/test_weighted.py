"""Exact regression on rows that their marks weigh and hold out, against scikit-learn."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.preprocessing import StandardScaler

from protocols.blocks import marks
from protocols.models import holdout
from protocols.models.regression import arranging
from protocols.roles import CLIENT
from runtime.errors import RefusedError
from tests.mpc import threads
from tests.train.plain import train
from tests.train.test_numerics import table

ROWS, FILLERS = 4000, 40
WEIGHTS = {
    "none": lambda _x, _y: None,
    "undersampled, and zeros": lambda x, y: np.where(y > 0, 1.0, 20) * (np.arange(len(x)) % 7 > 0),
    "heavy tail along a column": lambda x, _y: 1e4 * np.exp(1.5 * x[:, 0].clip(-4, 4)),
}


def trained_on_marks(features, labels, weights, cut):
    """The last rows are fillers. A row's day is its position, turned by a third."""
    real = len(labels) - FILLERS
    days = (np.arange(real) + real // 3) % real * 1.0
    own = marks.marks_of(np.zeros(real, np.uint64), days, None if weights is None else weights[:real])
    shared = threads.share(np.pad(own, [(0, FILLERS), (0, 0)]).view(np.uint64), 1, dealer=False)
    present = threads.share((np.arange(len(labels)) < real).astype(np.uint64), 2, dealer=False)
    rule = holdout.Holdout(by="date", part=0.25, weighted=weights is not None)

    def arrange(engine, inputs):
        told = (cut, arranging.mean_weight(own)) if engine.seat == CLIENT else (0, 1)
        return arranging.arranged(
            engine, inputs, rule, told[0], shared[engine.seat], present[engine.seat], told[1]
        )[0]

    return train(features, labels, arrange=arrange), days >= cut


@pytest.mark.parametrize("linear", [False, True])
@pytest.mark.parametrize("name", WEIGHTS)
def test_it_reaches_the_weighted_optimum_and_measures_the_held_out_rows(name, linear):
    features, classes, scores = table(ROWS + FILLERS, 6)
    labels = 50 + 3 * scores + features[:, 0] ** 2 + 4 * classes if linear else classes
    weights = WEIGHTS[name](features, classes)
    trained, held = trained_on_marks(features, labels, weights, 3000)

    weights = np.ones(ROWS) if weights is None else weights[:ROWS] / weights[:ROWS][weights[:ROWS] > 0].mean()
    features, labels, fit = features[:ROWS], labels[:ROWS], ~held & (weights > 0)
    scaled = StandardScaler().fit(features[fit]).transform(features)
    model = Ridge() if linear else LogisticRegression(solver="newton-cholesky", tol=1e-10)
    model.fit(scaled[fit], labels[fit], sample_weight=weights[fit])
    best = model.predict(scaled) if linear else model.decision_function(scaled)
    assert np.std(trained.scores(features) - best) < 2e-3 * best.std()

    evaluation = trained.outcomes[CLIENT].evaluation
    truth = (r2_score if linear else roc_auc_score)(labels[held], best[held], sample_weight=weights[held])
    assert evaluation.joint.metrics[evaluation.headline].value == pytest.approx(truth, abs=0.004)
    histogram = evaluation.joint.histogram
    mean = np.average(labels[held], weights=weights[held])
    assert sum(histogram.labels) / sum(histogram.weights) == pytest.approx(mean, rel=2e-3)


def test_a_label_that_is_rare_both_ways_is_refused():
    features, _, _ = table(60 + FILLERS, 1)
    with pytest.raises(RefusedError, match="in all but under 10"):
        trained_on_marks(features, np.arange(len(features)) % 2 * 1.0, None, 18)


def test_the_guards_count_only_rows_that_train():
    features, labels, _ = table(ROWS + FILLERS, 4)
    weights = np.r_[np.zeros(100), np.ones(len(labels) - 100)]
    features[:, 1] = np.isin(np.arange(len(labels)), np.r_[91:109, 2000:2100])  # Weightless, nine, held out.
    assert trained_on_marks(features, labels, weights, 3000)[0].coefficients[1] == 0
    with pytest.raises(RefusedError, match="leaves 9 rows"):
        trained_on_marks(features, labels, None, 9)
