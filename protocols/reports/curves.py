"""The charts and the gains table of a model, from the histograms of its held-out scores."""

from dataclasses import dataclass

import numpy as np

from protocols.arrays import Floats
from protocols.models.evaluation.estimates import Evaluation, Histogram, mid_ranks
from protocols.reports.charts import Axis, Chart, Line

_TENTHS = np.linspace(0, 1, 11)
_DIAGONAL = Line("guide", (0, 1), (0, 1))


def _running(values: Floats) -> Floats:
    """The part of their sum at each score or above, with the dips of noise levelled out."""
    sums = np.r_[0, values[::-1].cumsum() / values.sum()].clip(0, 1)
    return np.asarray((np.maximum.accumulate(sums) + np.minimum.accumulate(sums[::-1])[::-1]) / 2)


@dataclass(frozen=True)
class Curves:
    """Of one model, from its highest score down."""

    histogram: Histogram
    logistic: bool

    @property
    def rows(self) -> Floats:
        return _running(np.array(self.histogram.weights))

    @property
    def classes(self) -> list[Floats]:
        return [_running(own) for own in self.histogram.classes]

    @property
    def calibration(self) -> Floats:
        """Mean predictions, then mean labels, in at most ten bands of about equal weight. No group is cut."""
        weights, scores = np.array(self.histogram.weights), np.array(self.histogram.scores)
        predictions, sound = 1 / (1 + np.exp(-scores)) if self.logistic else scores, np.maximum(weights, 1e-9)
        _, bands = np.unique((10 * mid_ranks(sound)).astype(int), return_inverse=True)
        predicted = np.bincount(bands, sound * predictions) / np.bincount(bands, sound)
        totals = np.bincount(bands, weights)
        kept = totals > weights.sum() / 50
        observed = np.bincount(bands, self.histogram.labels)[kept] / totals[kept]
        return np.array([predicted[kept], observed.clip(0, 1) if self.logistic else observed])

    @property
    def tenths(self) -> Floats:
        """The mean label in each tenth of the rows."""
        labels = np.array(self.histogram.labels)
        sums = self.classes[1] * labels.sum() if self.logistic else np.r_[0, labels[::-1].cumsum()]
        means = 10 * np.diff(np.interp(_TENTHS, self.rows, sums)) / sum(self.histogram.weights)
        return np.asarray(means.clip(0, 1) if self.logistic else means)

    @property
    def caught(self) -> Floats:
        """The part of the positives in the top tenth, two tenths..."""
        return np.asarray(np.interp(_TENTHS[1:], self.rows, self.classes[1]))


def _without_empty_ends(histogram: Histogram, deviation: float) -> Histogram:
    """End groups that may hold only noise keep AUC unbiased, but would bend a curve."""
    filled = np.flatnonzero(np.array(histogram.weights) > 3 * deviation)
    kept = slice(filled[0], filled[-1] + 1) if len(filled) else slice(0)
    return Histogram(
        scores=histogram.scores[kept], weights=histogram.weights[kept], labels=histogram.labels[kept]
    )


def curves_of(evaluation: Evaluation) -> dict[str, Curves]:
    """By the style of their lines, in the order of drawing. Empty if there is too little to draw."""
    logistic, curves = evaluation.headline == "auc", {}
    for style, model in (("other", evaluation.client_only), ("main", evaluation.joint)):
        histogram = _without_empty_ends(model.histogram, evaluation.deviation)
        least = histogram.classes.sum(axis=1).min() if logistic else sum(histogram.weights)
        if evaluation.lift is None or not least > 0:
            return {}
        curves[style] = Curves(histogram, logistic)
    return curves


def _calibration(models: dict[str, Curves]) -> Chart:
    points, logistic = {style: own.calibration for style, own in models.items()}, models["main"].logistic
    values = np.r_[np.hstack([*points.values()]).ravel(), [0] * logistic]
    x, y = (Axis.around(title, values, logistic) for title in ("Predicted", "Observed"))
    lines = [Line("guide", x.marks, x.marks), *(Line(style, a, b, True) for style, (a, b) in points.items())]
    return Chart(
        "Calibration", "Means in bands of scores. On the diagonal, predictions are right.", x, y, lines
    )


def charts_of(models: dict[str, Curves]) -> list[Chart]:
    joint = models["main"]
    if not joint.logistic:
        middles, means = _TENTHS[1:] - 0.05, {style: own.tenths for style, own in models.items()}
        return [
            _calibration(models),
            Chart(
                "Ranking",
                "The mean label in each tenth of the rows. The steeper, the better.",
                Axis("Rows, from the highest prediction"),
                Axis.around("Mean label", [*means.values()]),
                [Line(style, middles, own, True) for style, own in means.items()],
            ),
        ]
    rows, (negatives, positives) = Axis("Rows, from the highest risk"), joint.classes
    widest = np.abs(positives - negatives).argmax()
    gap = Line("gap", joint.rows[[widest, widest]], (negatives[widest], positives[widest]), True)
    return [
        Chart(
            "ROC",
            "The bad caught, against the good refused, at every cut-off.",
            Axis("Good refused"),
            Axis("Bad caught"),
            [_DIAGONAL, *(Line(style, own.classes[0], own.classes[1]) for style, own in models.items())],
        ),
        Chart(
            "KS",
            "The widest gap between the bad (above) and the good (below).",
            rows,
            Axis("Part of each class"),
            [Line("main", joint.rows, positives), Line("main faint", joint.rows, negatives), gap],
        ),
        Chart(
            "Gains",
            "The bad caught by refusing a part of all applicants.",
            rows,
            Axis("Bad caught"),
            [_DIAGONAL, *(Line(style, own.rows, own.classes[1]) for style, own in models.items())],
        ),
        _calibration(models),
    ]
