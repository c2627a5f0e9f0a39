"""The whole computation, which client, provider and cloud all run."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from protocols.crypto.matrices import combinations
from protocols.mpc import wide
from protocols.mpc.engine import Engine, Shares
from protocols.train import metrics, newton, scaling
from protocols.train.inputs import Inputs
from protocols.train.metrics import Metrics
from protocols.train.scaling import CELL_BITS, GAIN_BITS, Scaled

_SCALE_BITS = 400


@dataclass(frozen=True)
class Outcome:
    """What one party learns. The rest is zero."""

    weights: list[float]
    """For each feature, in the label's units for a deviation in its owner's table; then the intercept."""
    metrics: list[Metrics]
    """Of the joint model, then of the one on the client's columns. Empty if no rows were held out."""
    iterations: int


def _open_weights(engine: Engine, inputs: Inputs, scaled: Scaled, coefficients: Shares) -> list[float]:
    """Undo the scaling in shares, since centres and gains describe the matched rows."""
    shape, label = inputs.shape, inputs.label
    coefficients, centres, gains, units = wide.widen(
        engine, np.stack([coefficients, scaled.centres, scaled.gains, scaled.units])
    )
    gains[-1] = engine.public(np.array([1], object))[0]
    weights = engine.multiply(wide.blurred(engine, coefficients), gains)
    offset = engine.multiply(weights[:-1], centres[:-1]).sum()
    weights[:-1] <<= CELL_BITS
    weights[-1] = (weights[-1] << GAIN_BITS) - offset
    bits = newton.BITS + GAIN_BITS
    if shape.kind == "linear":
        weights = engine.multiply(weights, units[-1:])
        weights[-1] += centres[-1] << bits + wide.BLUR_BITS
        own_scale = int(Fraction(label.scale) * 2**_SCALE_BITS) if label else 0
        weights = engine.multiply(weights, np.array([own_scale], object))
        bits += CELL_BITS + _SCALE_BITS
    providers = np.arange(len(weights)) < shape.provider_features
    return wide.reveal(engine, weights, bits, client=~providers, provider=providers)


def train(engine: Engine, inputs: Inputs) -> Outcome:
    shape = inputs.shape
    scaled = scaling.scale(engine, inputs)
    coefficients, iterations = newton.minimise(engine, shape, scaled)
    measured = []
    if shape.held_out:
        scores = engine.product(combinations, scaled.held_out, engine.mask(coefficients))
        labels = scaled.labels[shape.training :]
        if shape.kind == "logistic":
            measured = metrics.logistic(engine, scores, labels, scaled)
        else:
            measured = metrics.linear(
                engine, scores, labels, scaled, inputs.label.scale if inputs.label else 0
            )
    return Outcome(_open_weights(engine, inputs, scaled, coefficients[0]), measured, iterations)
