"""The whole computation, which client, provider and cloud all run."""

import math
from dataclasses import dataclass

import numpy as np

from protocols.models import metrics
from protocols.models.evaluation import measuring
from protocols.models.evaluation.estimates import Evaluation
from protocols.models.metrics import Metrics
from protocols.models.regression import newton, scaling
from protocols.models.regression.inputs import Inputs
from protocols.models.regression.scaling import Scaled
from protocols.mpc.comparing import Bits
from protocols.mpc.engine import Engine
from protocols.mpc.fixed import UNBOUNDED, Fixed, concatenate
from protocols.mpc.wide import widen
from protocols.roles import CLIENT


@dataclass(frozen=True)
class Outcome:
    """What one party learns. The rest is zero."""

    weights: list[float]
    """For each feature, in the label's units for a deviation in its owner's table; then the intercept."""
    metrics: list[Metrics]
    """Of the joint model, then of the one on the client's columns. Empty if no rows were held out."""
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


def _evaluate(inputs: Inputs, scaled: Scaled, scores: Fixed, fits: Bits) -> Evaluation | None:
    shape, engine = inputs.shape, scores.engine
    labels, ones = scaled.labels[shape.training :], Fixed.public(engine, np.ones(shape.held_out))
    weights = inputs.weights.values[shape.training :] if inputs.weights else ones
    if shape.kind == "logistic":
        return measuring.of_classes(scores, labels, weights, math.inf)
    # The label's owner needs its scaling to read the histogram, which would tell it as much.
    centre, unit = (own[-1:].open(CLIENT).item() for own in (scaled.centres, scaled.units))
    label = inputs.own.get(shape.features)
    units = (label.shift + label.scale * centre, label.scale * unit) if label else ()
    return measuring.of_numbers(scores, labels, fits * weights, math.inf, *units)


def train(engine: Engine, inputs: Inputs) -> Outcome:
    shape = inputs.shape
    scaled = scaling.scale(engine, inputs)
    coefficients, iterations = newton.minimise(shape, scaled, inputs.weights)
    measured, evaluation = [], None
    if shape.held_out:
        scores = coefficients.matmul(scaled.held_out, UNBOUNDED)
        labels, fits = scaled.labels[shape.training :], scaling.held_out_fits(scaled)
        evaluation = _evaluate(inputs, scaled, scores, fits)
        if inputs.weights:
            measured = [evaluation.joint.values(), evaluation.client_only.values()] if evaluation else []
        else:
            if shape.kind == "logistic":
                measured = metrics.logistic(scores, labels, fits)
            else:
                measured = metrics.linear(scores, labels, fits * scaled.units[-1:], inputs.label_scale)
            evaluation = evaluation and evaluation.sharpened(*measured)
    return Outcome(_open_weights(inputs, scaled, coefficients[0]), measured, iterations, evaluation)
