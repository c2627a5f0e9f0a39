"""The whole computation, which all parties run."""

import math
from dataclasses import dataclass

import numpy as np

from protocols.models import metrics
from protocols.models.evaluation import measuring, substituting
from protocols.models.evaluation.estimates import Evaluation
from protocols.models.metrics import Metrics
from protocols.models.regression import newton, scaling
from protocols.models.regression.inputs import Inputs, owned
from protocols.models.regression.scaling import Scaled
from protocols.mpc.engine import Engine
from protocols.mpc.fixed import UNBOUNDED, Fixed, concatenate, mask, product
from protocols.mpc.wide import widen
from protocols.roles import CLIENT


@dataclass(frozen=True)
class Outcome:
    """What one party learns. The rest is zero."""

    weights: list[float]
    """For each feature, in the label's units for a deviation in its owner's table; then the intercept."""
    metrics: list[Metrics]
    """Of the joint model, the client's alone, and any without a provider. Empty if no rows were held out."""
    iterations: int
    evaluation: Evaluation | None = None
    """At the client: the same metrics, with intervals and histograms."""


def _open_weights(inputs: Inputs, scaled: Scaled, fitted: Fixed) -> list[float]:
    """Undo the scaling in shares, since centres and gains describe the matched rows."""
    owners = inputs.shape.owners
    coefficients, centres, gains, units = widen(fitted, scaled.centres, scaled.gains, scaled.units)
    coefficients = coefficients.blurred()
    slopes = coefficients[:-1] * gains[:-1]
    weights = concatenate([slopes, coefficients[-1:] - (slopes * centres[:-1]).sum(keepdims=True)])
    if inputs.shape.kind == "linear":
        weights = weights * units[-1:]
        weights = concatenate([weights[:-1], weights[-1:] + centres[-1:]])
        weights = inputs.in_label_units(weights)
    return [*map(float, weights.open(owners))]


def _label_units(inputs: Inputs, scaled: Scaled) -> tuple[float, float]:
    """At the client: the centre and unit of scaled scores, in the encoding's units."""
    if inputs.shape.kind == "logistic":
        return 0, 1
    # The label's owner needs its scaling to read the histogram, which would tell it as much.
    centre, unit = (own[-1:].open(CLIENT).item() for own in (scaled.centres, scaled.units))
    return centre, unit or 1


def _parts(scaled: Scaled, coefficients: Fixed) -> Fixed:
    """For each row of coefficients, the held-out rows' scores less that of a row of zeros."""
    zeros = product(np.multiply, -scaled.centres, scaled.gains, UNBOUNDED).masked(scaling.FEATURE_BITS)
    return coefficients.matmul(scaled.held_out, UNBOUNDED) - coefficients.matmul(zeros[:, None], UNBOUNDED)


def _measured(inputs: Inputs, scaled: Scaled, coefficients: Fixed) -> tuple[list[Metrics], Evaluation | None]:
    shape, engine, [coefficients] = inputs.shape, coefficients.engine, mask(coefficients)
    labels, ones = scaled.labels[shape.training :], Fixed.public(engine, np.ones(shape.held_out))
    weights = inputs.weights.values[shape.training :] if inputs.weights else ones
    fits, (centre, unit) = scaling.held_out_fits(scaled), _label_units(inputs, scaled)
    label, logistic = inputs.own.get(shape.features), shape.kind == "logistic"
    shift, scale = (label.shift + label.scale * centre, label.scale * unit) if label else (0, 1)
    weights = weights if logistic else fits * weights

    scores, by_part = coefficients.matmul(scaled.held_out, UNBOUNDED), {}
    if inputs.held_out:
        parts = _parts(scaled, coefficients[0] * owned(engine, shape))
        scores = concatenate([scores, inputs.held_out.alone(centre, unit).within(UNBOUNDED)[None]])
        if len(engine.providers) > 1:
            scores = concatenate([scores, substituting.by_parts(scores[0], parts, weights, math.inf)])
        by_part = measuring.of_parts(
            parts, weights, inputs.held_out.found, math.inf, None if logistic else scale
        )

    if logistic:
        evaluation = measuring.of_classes(scores, labels, weights, math.inf)
    else:
        evaluation = measuring.of_numbers(scores, labels, weights, math.inf, shift, scale)
    evaluation = evaluation and evaluation.model_copy(update={"parts": by_part})
    if inputs.weights:
        measured = [evaluation.joint.values(), evaluation.client_only.values()] if evaluation else []
        return measured, evaluation
    # The histograms give curves and intervals. These sums are finer.
    if logistic:
        measured = metrics.logistic(scores, labels, fits)
    else:
        measured = metrics.linear(scores, labels, fits * scaled.units[-1:], inputs.label_scale)
    return measured, evaluation and evaluation.sharpened(*measured)


def train(engine: Engine, inputs: Inputs) -> Outcome:
    shape, scaled = inputs.shape, scaling.scale(engine, inputs)
    models = 2 if shape.held_out and not inputs.held_out else 1
    coefficients, iterations = newton.minimise(shape, scaled, inputs.weights, models)
    measured, evaluation = _measured(inputs, scaled, coefficients) if shape.held_out else ([], None)
    return Outcome(_open_weights(inputs, scaled, coefficients[0]), measured, iterations, evaluation)
