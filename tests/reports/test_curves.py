"""The curves of a model's report, against the rows that their histogram came from."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from protocols.models.evaluation import estimates
from protocols.models.evaluation.estimates import Histogram
from protocols.reports.charts import Axis
from protocols.reports.curves import charts_of, curves_of

DRAW = np.random.default_rng(0)
SCORES = DRAW.normal(-2, 1.2, 20_000)
LABELS = DRAW.logistic(size=len(SCORES)) < SCORES


def evaluation(deviation, rows=None):
    edges = np.linspace(-8, 8, 65)
    counts = np.array([np.histogram(SCORES[:rows][LABELS[:rows] == own], edges)[0] for own in (0, 1)])
    counts = counts + deviation * np.random.default_rng(1).normal(size=counts.shape)
    histogram = Histogram(scores=[*edges[1:] - 0.125], weights=[*counts.sum(axis=0)], labels=[*counts[1]])
    return estimates.of_classes([histogram] * 2, np.zeros((1, 2)), 1, deviation)


@pytest.mark.parametrize("deviation", [0, 2])
def test_curves_follow_the_rows_and_never_fall(deviation):
    models = curves_of(evaluation(deviation))
    curves, tenths = models["main"], LABELS[np.argsort(-SCORES)].reshape(10, -1)
    assert (np.diff(curves.classes) >= 0).all()
    assert np.trapezoid(*curves.classes[::-1]) == pytest.approx(roc_auc_score(LABELS, SCORES), abs=0.005)
    assert curves.tenths == pytest.approx(tenths.mean(axis=1), abs=0.02)  # A tenth ends inside a bin.
    assert curves.caught == pytest.approx(tenths.sum(axis=1).cumsum() / LABELS.sum(), abs=0.01)
    predicted, observed = curves.calibration
    assert predicted == pytest.approx(observed, abs=0.03)
    assert predicted[-1] > expit(np.quantile(SCORES, 0.9))
    for chart in charts_of(models):
        assert all(np.isfinite(chart.points(line)).all() for line in chart.lines)


def test_noise_alone_draws_nothing():
    assert not curves_of(evaluation(2, rows=0))


@pytest.mark.parametrize(
    ("values", "labels"),
    [([0, 0], "0 0.5"), ([4100, 9000], "4k 6k 8k 10k"), ([0.11, 0.3], "0.1 0.15 0.2 0.25 0.3")],
)
def test_an_axis_has_round_marks_around_its_values(values, labels):
    assert [label for _, label in Axis.around("", values).ticks] == labels.split()
