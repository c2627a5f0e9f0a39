"""From a fit to what a paper needs: coefficients in their own units, with their standard errors."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from protocols.aggregate.design import Mask
from protocols.aggregate.model import RATIOS
from protocols.aggregate.pooled.rounds import ALLOWED_GAP
from protocols.aggregate.pooled.solver import Fit
from protocols.aggregate.settings import ModelKind
from protocols.arrays import Floats
from protocols.tables.read.headers import header_key
from runtime.errors import InputError

_UPPER_TAIL = 0.975
_ESTIMABLE = 1e-4
_LARGEST_EXPONENT = 700
_PENALTY_SHARE = 0.1  # Of a coefficient's precision. That narrows its interval by 5%.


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
    narrowed = np.einsum("ij,ij->i", pulls, reach) > _PENALTY_SHARE * errors**2
    return np.asarray(narrowed | (np.abs(pulls @ model) > ALLOWED_GAP * errors))


def inferred(
    fit: Fit, kind: ModelKind, model: Floats, covariance: Floats, freedom: int | None, chosen: dict[str, str]
) -> dict[str, Any]:
    """The fields of a `Model` that follow from the fit. `freedom` is for a model of the scaled label."""
    design, references, fills = fit.design, _references(fit, chosen), _rounded_means(fit)
    contrasts = _contrasts(fit, kind, references, fills) * (1 if freedom is None else design.label.scale)
    values, errors = (
        contrasts @ model,
        np.sqrt(np.einsum("ij,ij->i", contrasts @ covariance, contrasts).clip(0)),
    )
    values[0] += 0 if freedom is None else design.label.shift
    undetermined = np.linalg.norm(contrasts - contrasts @ fit.span @ fit.span.T, axis=1)
    aliased = undetermined > _ESTIMABLE * np.linalg.norm(contrasts, axis=1)
    tested = np.r_[kind != "cox", fit.varied] & ~aliased & (errors > 0)
    reach, p_values = _tests(values / np.where(tested, errors, 1), freedom)
    intervals = values[:, None] + np.outer(errors, [-reach, reach])
    names = [word.name for word in design.words]

    def by_word(figures: Floats) -> dict[str, Any]:
        return {
            name: own for name, own, has in zip(names, figures[1:].tolist(), tested[1:], strict=True) if has
        }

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
        "aliased": [name for name, *flags in zip(names, aliased[1:], fit.varied, strict=True) if all(flags)],
        "encoding": design.encoding.model_copy(update={"words": [*words, design.label]}),
    }
    if tested[0]:
        fields["intercept_test"] = {
            "standard_error": errors[0],
            "interval": intervals[0].tolist(),
            "p_value": p_values[0],
        }
    if kind in RATIOS:
        shrunk = tested & _shrunk(fit, model, contrasts @ covariance, errors)
        fields["shrunk"] = [name for name, is_shrunk in zip(names, shrunk[1:], strict=True) if is_shrunk]
        fields[f"{RATIOS[kind]}_ratios"] = by_word(np.exp(values.clip(max=_LARGEST_EXPONENT)))
        fields["ratio_intervals"] = by_word(np.exp(intervals.clip(max=_LARGEST_EXPONENT)))
    return fields
