"""From a fit to what a paper needs: coefficients in their own units, with their standard errors."""

import itertools
import math
from statistics import NormalDist
from typing import Any

import numpy as np

from protocols.aggregate.design import Mask
from protocols.aggregate.model import RATIOS
from protocols.aggregate.pooled.rounds import ALLOWED_ERROR_GAP, ALLOWED_GAP, PENALTY_SHARE, Estimate
from protocols.aggregate.pooled.solver import Fit
from protocols.aggregate.settings import ModelKind
from protocols.arrays import Floats
from protocols.tables.read.headers import header_key
from runtime.errors import InputError

_UPPER_TAIL, _SURE = 0.975, 0.99
_ESTIMABLE = 1e-4
_LARGEST_EXPONENT = 700


def _references(fit: Fit, chosen: dict[str, str]) -> dict[str, int]:
    """For each category, the place of the word that its others are compared with."""
    design, columns = fit.design, {column.name: column for column in fit.design.encoding.feature_columns}
    places = {
        name: next((place for place in group if fit.varied[place]), group[0])
        for name, group in design.groups.items()
    }
    names = {header_key(name): name for name in design.groups}
    for given, level in chosen.items():
        if (name := names.get(header_key(given))) is None:
            raise InputError(
                f'aggregate.reference: "{given}" is no column of categories in this job',
                "numbers become categories through each owner's data.types.",
            )
        code = columns[name].code(level)
        places[name] = design.groups[name][code]
        if (code == len(columns[name].categories) and level != "other") or not fit.varied[places[name]]:
            raise InputError(
                f'aggregate.reference: "{name}" has no level "{level}" with enough rows',
                "choose another: no new upload is needed.",
            )
    return places


def _rounded_means(fit: Fit) -> Floats:
    """To a power of ten at most their standard error. Two exact ones would show the rows that changed."""
    means = []
    for word, mean, deviation in zip(fit.design.words, fit.means, fit.deviations, strict=True):
        error = word.scale * max(deviation / math.sqrt(fit.rows), 1e-9)
        means.append(round(float(word.shift + word.scale * mean), -math.floor(math.log10(error))))
    return np.array(means)


def _unit(deviation: float) -> float:
    return 1 if 0.03 <= deviation < 10 else 10.0 ** math.floor(math.log10(deviation))


def _contrasts(fit: Fit, kind: ModelKind, references: dict[str, int], fills: Floats) -> Floats:
    """The matrix that takes a model to the intercept and each word's coefficient."""
    words = fit.design.words
    shifts, scales = np.array([(word.shift, word.scale) for word in words]).reshape(-1, 2).T
    means, slopes = shifts + scales * fit.means, np.zeros((len(words), len(fit.basis)))
    slopes[fit.used, np.arange(1, len(fit.basis))] = 1 / fit.units
    intercept = -fills @ slopes if kind == "cox" else np.eye(1, len(fit.basis))[0] - means @ slopes
    for place, word in enumerate(words):
        if word.kind == "missing" and fit.used[place]:  # The fit filled in the exact mean.
            slopes[place] += (means - fills)[place - 1] * slopes[place - 1]
    for name, place in references.items():
        intercept = intercept + slopes[place]
        slopes[fit.design.groups[name]] -= slopes[place].copy()
    return np.vstack([intercept, slopes])


def _tests(statistics: Floats, freedom: int | None) -> tuple[float, Floats]:
    """The intervals' reach in standard errors, and two-sided p-values: Student's, or else normal."""
    if freedom is None:
        p_values = np.array([math.erfc(abs(statistic) / math.sqrt(2)) for statistic in statistics])
        return NormalDist().inv_cdf(_UPPER_TAIL), p_values
    from scipy.special import stdtr, stdtrit  # Slow to load.

    return float(stdtrit(freedom, _UPPER_TAIL)), 2 * stdtr(freedom, -np.abs(statistics))


def _shrunk(fit: Fit, model: Floats, reach: Floats, errors: Floats) -> Mask:
    """The terms that the penalty moves or narrows much. `reach` is their covariance with the model."""
    pulls = reach @ fit.penalty
    narrowed = np.einsum("ij,ij->i", pulls, reach) > PENALTY_SHARE * errors**2
    return np.asarray(narrowed | (np.abs(pulls @ model) > ALLOWED_GAP * errors))


def _errors(contrasts: Floats, covariance: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", contrasts @ covariance, contrasts).clip(0)))


def _accurate(estimate: Estimate, contrasts: Floats) -> Mask:
    """The terms whose standard errors can be published. Under loud noise, Student's bound decides."""
    if (count := len(estimate.repeats)) < 2:
        return np.full(len(contrasts), not (estimate.why or count))
    from scipy.special import stdtrit  # Slow to load.

    errors = np.array([_errors(contrasts, covariance) for covariance in estimate.repeats])
    reach = stdtrit(count - 1, _SURE) * errors.std(axis=0, ddof=1) / math.sqrt(count)
    return np.asarray(reach <= ALLOWED_ERROR_GAP * errors.mean(axis=0))


def inferred(
    fit: Fit, kind: ModelKind, estimate: Estimate, freedom: int | None, chosen: dict[str, str]
) -> tuple[dict[str, Any], int]:
    """The fields of a `Model` that follow from the fit, and how many standard errors are withheld.

    `freedom` is for a model of the scaled label.
    """
    model, covariance = estimate.model, estimate.covariance
    design, references, fills = fit.design, _references(fit, chosen), _rounded_means(fit)
    contrasts = _contrasts(fit, kind, references, fills) * (1 if freedom is None else design.label.scale)
    values, errors = contrasts @ model, _errors(contrasts, covariance)
    values[0] += 0 if freedom is None else design.label.shift
    undetermined = np.linalg.norm(contrasts - contrasts @ fit.span @ fit.span.T, axis=1)
    aliased = undetermined > _ESTIMABLE * np.linalg.norm(contrasts, axis=1)
    estimated = np.r_[kind != "cox", fit.varied] & ~aliased & (errors > 0)
    tested = estimated & _accurate(estimate, contrasts)
    reach, p_values = _tests(values / np.where(tested, errors, 1), freedom)
    intervals = values[:, None] + np.outer(errors, [-reach, reach])
    names = [word.name for word in design.words]

    def by_word(figures: Floats, which: Mask = tested) -> dict[str, Any]:
        return dict(itertools.compress(zip(names, figures[1:].tolist(), strict=True), which[1:]))

    words = [
        word if word.indicator else word.model_copy(update={"shift": float(fill)})
        for word, fill in zip(design.words, fills, strict=True)
    ]
    fields = {
        "intercept": values[0],
        "coefficients": dict(zip(names, values[1:].tolist(), strict=True)),
        "standard_errors": by_word(errors),
        "intervals": by_word(intervals),
        "p_values": by_word(p_values),
        "references": {name: names[place] for name, place in references.items()},
        "level_rows": {
            word.name: round(total) for word, total in zip(words, fit.totals, strict=True) if word.indicator
        },
        "units": {
            word.name: 1 if fit.binary[place] else _unit(word.scale * fit.deviations[place])
            for place, word in enumerate(words)
            if fit.varied[place] and not word.indicator
        },
        "aliased": [*itertools.compress(names, aliased[1:] & fit.varied)],
        "encoding": design.encoding.model_copy(update={"words": [*words, design.label]}),
    }
    if tested[0]:
        fields["intercept_test"] = {
            "standard_error": errors[0],
            "interval": intervals[0].tolist(),
            "p_value": p_values[0],
        }
    if kind in RATIOS:
        shrunk = estimated & _shrunk(fit, model, contrasts @ covariance, errors)
        fields["shrunk"] = [*itertools.compress(names, shrunk[1:])]
        fields[f"{RATIOS[kind]}_ratios"] = by_word(np.exp(values.clip(max=_LARGEST_EXPONENT)), estimated)
        fields["ratio_intervals"] = by_word(np.exp(intervals.clip(max=_LARGEST_EXPONENT)))
    return fields, int((estimated & ~tested).sum())
