"""Metrics from sums of held-out rows by score. An interval holds 95% of sampling error and noise together."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from protocols.arrays import Floats
from runtime.store.migrations import Facts

Values = Mapping[str, float | None]
_Z = 1.96
_MOST = {"auc": 1.0, "ks": 1.0, "r2": 1.0}
_LEAST_SAMPLE = 20
_SURELY = 3  # Deviations of the noise, by which a total must differ from nothing.


class Estimate(Facts):
    value: float
    interval: tuple[float, float] | None

    @classmethod
    def of(
        cls, value: float, variance: float, least: float = -math.inf, most: float = math.inf
    ) -> "Estimate":
        # Noise can push a value past its bounds. The interval goes round the bound then, so it keeps a width.
        reach, value = _Z * math.sqrt(max(variance, 0)), min(max(value, least), most)
        return cls(value=value, interval=(max(value - reach, least), min(value + reach, most)))


def _moved(estimate: Estimate | None, value: float | None, most: float = math.inf) -> Estimate | None:
    if value is None or estimate is None or estimate.interval is None:
        return None if value is None else Estimate(value=value, interval=None)
    low, high = np.add(estimate.interval, value - estimate.value)
    return Estimate(value=value, interval=(low, min(high, most)))


class Histogram(Facts):
    """Groups of held-out rows, by rising score. Noise can make a sum negative."""

    scores: list[float]
    """A group's mean logit, or its mean prediction of a number."""
    weights: list[float]
    labels: list[float]
    """The weighted sum of its labels."""
    edges: list[float] = []
    """The score at which each group but the first begins."""
    deviation: float = 0
    """Of the noise on each weight."""

    @property
    def classes(self) -> Floats:
        """(2, groups): the weight of the negatives, then of the positives."""
        return np.array([np.subtract(self.weights, self.labels), self.labels])


class Measured(Facts):
    histogram: Histogram
    metrics: dict[str, Estimate | None]

    def values(self) -> dict[str, float | None]:
        return {name: own.value if own else None for name, own in self.metrics.items()}

    def sharpened(self, values: Values) -> "Measured":
        metrics = {
            name: _moved(own, values[name], _MOST.get(name, math.inf)) for name, own in self.metrics.items()
        }
        return Measured(histogram=self.histogram, metrics=metrics)


class Without(Facts):
    """The AUC or R² of a model that lacks one provider."""

    metric: Estimate | None
    lost: Estimate | None
    """The joint model's, less that."""


class Evaluation(Facts):
    joint: Measured
    client_only: Measured
    lift: Estimate | None
    """The joint model's AUC or R², less the client-only model's."""
    deviation: float
    """Of the noise on a count. Zero if exact."""
    parts: dict[str, Histogram] = {}
    """For each provider: the rows that it holds, by its part of the score."""
    without: dict[str, Without] = {}
    """For each of several providers."""

    @property
    def headline(self) -> str:
        """The metric of the lift."""
        return "auc" if "auc" in self.joint.metrics else "r2"

    def sharpened(self, joint: Values, alone: Values, *without: Values) -> "Evaluation":
        """With each model's metrics from a finer computation, and the intervals moved along."""
        name = self.headline

        def gain(estimate: Estimate | None, other: Values) -> Estimate | None:
            better, worse = joint[name], other[name]
            return None if better is None or worse is None else _moved(estimate, better - worse)

        finer = {
            "joint": self.joint.sharpened(joint),
            "client_only": self.client_only.sharpened(alone),
            "lift": gain(self.lift, alone),
            "without": {
                provider: Without(metric=_moved(own.metric, values[name], 1), lost=gain(own.lost, values))
                for (provider, own), values in zip(self.without.items(), without, strict=True)
            },
        }
        return self.model_copy(update=finer)

    def summary(self) -> dict[str, Any]:
        """As report.json has it."""

        def plain(measured: Measured) -> dict[str, Any]:
            intervals = {
                name: own and own.interval and list(own.interval) for name, own in measured.metrics.items()
            }
            return {**measured.values(), "intervals": intervals}

        lift = self.lift and self.lift.model_dump(mode="json")
        return {**plain(self.joint), "client_only": plain(self.client_only), "lift": lift}


def mid_ranks(weights: Floats) -> Floats:
    """The part of all weight that lies below each group, with ties as half."""
    return np.asarray((weights.cumsum(axis=-1) - weights / 2) / weights.sum(axis=-1, keepdims=True))


def _moments(values: Floats, classes: Floats) -> tuple[Floats, Floats]:
    """For each class, the mean and the variance of a value of each group."""
    shares = classes / classes.sum(axis=1, keepdims=True)
    means = (shares * values).sum(axis=1)
    return means, np.maximum((shares * (values - means[:, None]) ** 2).sum(axis=1), 1e-9)


@dataclass(frozen=True)
class _Ranking:
    """One model of two classes."""

    histogram: Histogram
    deviation: float
    heaviness: Floats
    """For each class, sum(w²) / sum(w). A mean over weight W varies like one over W / heaviness rows."""

    def __bool__(self) -> bool:
        noise = self.deviation * math.sqrt(len(self.histogram.weights))
        return bool(self.totals.min() > _SURELY * noise)

    @property
    def totals(self) -> Floats:
        return np.asarray(self.histogram.classes.sum(axis=1))

    @property
    def placements(self) -> Floats:
        """For a negative, then a positive: the part of the other class that it is rightly ranked against."""
        negatives, positives = mid_ranks(self.histogram.classes)
        return np.array([1 - positives, negatives])

    def sampling(self, variances: Floats) -> float:
        """The variance of a sum of the two classes' means."""
        return float((variances * self.heaviness / self.totals).sum())

    def noise(self, values: Floats) -> float:
        """What the noise on the counts adds to that."""
        means, _ = _moments(values, self.histogram.classes)
        return float((((values - means[:, None]) * self.deviation / self.totals[:, None]) ** 2).sum())

    def _variance(self, values: Floats) -> float:
        return self.sampling(_moments(values, self.histogram.classes)[1]) + self.noise(values)

    def metrics(self) -> dict[str, Estimate | None]:
        if not self:
            return dict.fromkeys(("auc", "ks", "log_loss"))
        classes, logits = self.histogram.classes, np.array(self.histogram.scores)
        auc = _moments(self.placements, classes)[0][1]  # Its variance is DeLong's.
        gaps = np.subtract(*classes.cumsum(axis=1) / self.totals[:, None])
        under_widest = np.tile(np.arange(len(gaps)) <= np.abs(gaps).argmax(), (2, 1)) * 1.0
        losses, total = np.logaddexp(0, [logits, -logits]), self.totals.sum()
        loss = (classes * losses).sum() / total
        loss_variance = ((classes * self.heaviness[:, None] + self.deviation**2) * (losses - loss) ** 2).sum()
        return {
            "auc": Estimate.of(auc, self._variance(self.placements), 0, 1),
            "ks": Estimate.of(np.abs(gaps).max(), self._variance(under_widest), 0, 1),
            "log_loss": Estimate.of(loss, loss_variance / total**2, 0),
        }


def _lift_variance(models: list[_Ranking], mean_gaps: Floats) -> float:
    """The two AUCs are measured on the same rows, so they err together: DeLong's paired variance.

    That needs each row's two placements. Its two ranks stand in for them, and `mean_gaps` is, for each class,
    the mean of their squared differences.
    """
    ranks = [_moments(mid_ranks(np.array(own.histogram.weights)), own.histogram.classes) for own in models]
    (joint_means, joint_spreads), (own_means, own_spreads) = ranks
    paired = mean_gaps - (joint_means - own_means) ** 2
    unpaired = sum(_moments(own.placements, own.histogram.classes)[1] for own in models)
    variances = unpaired * np.clip(paired / (joint_spreads + own_spreads), 0, 1)
    return models[0].sampling(variances) + sum(own.noise(own.placements) for own in models)


def of_classes(histograms: list[Histogram], sums: Floats, part: float, deviation: float) -> Evaluation:
    """`sums` are over this `part` of the rows, and by class: of squared rank gaps, then of squared weights
    unless every weight is 1. Where that part holds too little of a class, the intervals assume the worst.
    """
    totals = np.maximum(part * histograms[0].classes.sum(axis=1), 1e-9)
    means = np.where((totals >= _LEAST_SAMPLE) | (part == 1), (sums + deviation) / totals, 1).clip(0, 1)
    heaviness = means[1] if len(means) > 1 else np.ones(2)
    models = [_Ranking(own, deviation, heaviness) for own in histograms]
    joint, alone = (Measured(histogram=own.histogram, metrics=own.metrics()) for own in models)
    lift = None
    if (better := joint.metrics["auc"]) and (worse := alone.metrics["auc"]):
        lift = Estimate.of(better.value - worse.value, _lift_variance(models, means[0]), -1, 1)
    return Evaluation(joint=joint, client_only=alone, lift=lift, deviation=deviation)


def of_numbers(histograms: list[Histogram], sums: Floats, unit: float, deviation: float) -> Evaluation:
    """`sums` are weighted sums over the rows, of errors and labels in units of `unit`.

    With e and f the two models' squared errors and y the label, they are those of:
    1, the weight, y, y², e, f, e², f², (e - f)², y⁴, e y² and f y².
    """
    total, squares = sums[:2]
    metrics: list[dict[str, Estimate | None]] = [dict.fromkeys(("rmse", "r2")) for _ in histograms]
    lift = None
    if total > _SURELY * deviation:
        (mean, square), errors, fourths, [gap, fourth], crossed = np.split(sums[2:] / total, [2, 4, 6, 8])
        noise, rows = deviation / total, total / np.clip((squares + deviation) / total, 1e-6, 1)
        spread = square - mean**2
        varies = spread > max(_SURELY * noise, 1e-8)

        def variance(scatter: float, noises: float) -> float:
            """Of a mean whose terms scatter so, and that holds the noise of so many sums."""
            return float((max(scatter, 0) + noise) / rows + noises * noise**2)

        for own, error, of_squares, cross in zip(metrics, errors, fourths, crossed, strict=True):
            squared = Estimate.of(error, variance(of_squares - error**2, 1), 0)
            value, low, high = unit * np.sqrt([squared.value, *(squared.interval or ())])
            own["rmse"] = Estimate(value=value, interval=(low, high))
            if varies:
                # The delta method for a ratio of means: the scatter is that of e - ratio y².
                ratio = error / spread
                scatter = of_squares - 2 * ratio * cross + ratio**2 * fourth - (error - ratio * square) ** 2
                own["r2"] = Estimate.of(1 - ratio, variance(scatter, 1 + ratio**2) / spread**2, most=1)
        if varies:
            gain = (errors[1] - errors[0]) / spread
            lift = Estimate.of(gain, variance(gap - (gain * spread) ** 2, 2 + gain**2) / spread**2)
    joint, alone = (Measured(histogram=a, metrics=b) for a, b in zip(histograms, metrics, strict=True))
    return Evaluation(joint=joint, client_only=alone, lift=lift, deviation=deviation)
