"""Regression on a join: noised or, under `exact`, the optimum itself."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from protocols.models.model import ModelKind, Part
from protocols.models.regression import arranging, clear, fitting, noised_training
from protocols.models.regression import shape as regression
from protocols.models.regression.inputs import Inputs
from protocols.models.regression.noised import Tuning
from protocols.roles import CLIENT
from protocols.tables.encode.encoding import Encoding
from protocols.tables.encode.expanding import raw_features
from protocols.train.sample import Fitted, OwnTable, Sample
from protocols.train.shape import Shape

_ALONE_PART = 0.25  # Of the cost, where the client-only model must be fitted in shares too.


def _shape(shape: Shape) -> regression.Shape:
    task, wanted = shape.task, min(round(shape.task.holdout.part * shape.rows), shape.rows // 2)
    return regression.Shape(
        kind=task.kind,
        rows=shape.rows,
        held_out=regression.held_out_rows(wanted) if shape.level.exact and not task.slots else 0,
        provider_features=shape.provider.features,
        client_features=task.client.features,
        strength=task.strength,
    )


def _tuning(shape: Shape, own: regression.Shape, part: float) -> Tuning:
    return noised_training.tuning_for(own, part * shape.level.cost.rho, shape.training_rows, shape.keep)


def _joint_part(shape: Shape) -> float:
    return 1 if shape.task.slots or not shape.task.holdout.part else 1 - _ALONE_PART


def require_allowed(shape: Shape) -> None:
    own = _shape(shape)
    own.require_within_limits()
    if not shape.level.exact:
        _tuning(shape, own, _joint_part(shape)).require_enough_rows()
        return
    own.require_allowed()


def _part(kind: ModelKind, encoding: Encoding, weights: Sequence[float], intercept: float) -> Part:
    """From weights in the label's units for a deviation of each feature."""
    words = encoding.words[: encoding.features]
    coefficients = {word.name: weight / word.scale for word, weight in zip(words, weights, strict=True)}
    offsets = [intercept, *(-coefficients[word.name] * word.shift for word in words)]
    offsets += [encoding.words[-1].shift] if encoding.label else []
    return Part(kind=kind, intercept=math.fsum(offsets), coefficients=coefficients)


def baseline(table: OwnTable) -> Part:
    encoding, task = table.own.encoding, table.task
    words = encoding.words[: encoding.features]
    cells = np.concatenate([raw_features(values, encoding) for values in table.values()])
    cells -= [word.shift for word in words]
    cells /= [word.scale for word in words]
    fitted = clear.fit(cells, table.labels, table.weights, task.logistic, task.strength)
    *weights, intercept = (fitted * encoding.words[-1].scale).tolist()
    return _part(task.kind, encoding, weights, intercept)


def _inputs(sample: Sample, shape: regression.Shape, skipped: int = 0) -> Inputs:
    """Without the first so many features."""
    own, is_client = sample.own, sample.engine.seat == CLIENT
    words = own.encoding.words[: own.encoding.features] + own.encoding.words[-1:] * is_client if own else []
    owned = dict(enumerate(words, shape.provider_features * is_client)) if is_client or not skipped else {}
    return Inputs(shape, lambda start, stop: sample.cells(start, stop)[skipped:], owned)


def _arranged(sample: Sample, inputs: Inputs) -> Inputs:
    engine, own, rule = sample.engine, sample.own, sample.shape.task.holdout
    mean = arranging.mean_weight(own.join.own_marks()) if own and engine.seat == CLIENT else 1
    return arranging.arranged(engine, inputs, rule, own.cut if own else 0, *sample.marks, mean)


def fit(sample: Sample) -> Fitted:
    engine, shape = sample.engine, _shape(sample.shape)
    inputs = _inputs(sample, shape)
    if sample.shape.level.exact:
        inputs = _arranged(sample, inputs) if sample.shape.task.slots else inputs
        outcome, rows = fitting.train(engine, inputs), (inputs.shape.training, inputs.shape.held_out)
        notes: dict[str, object] = {"iterations": outcome.iterations}
        weights, fitted = outcome.weights, Fitted(None, evaluation=outcome.evaluation, rows=rows, notes=notes)
    else:
        part, training = _joint_part(sample.shape), sample.weights.training
        joint = noised_training.train(engine, inputs, training, _tuning(sample.shape, shape, part))
        weights, fitted = joint.weights, Fitted(None, joint.scores)
        if part < 1:
            narrow = shape.model_copy(update={"provider_features": 0})
            clients, tuning = (
                _inputs(sample, narrow, shape.provider_features),
                _tuning(sample.shape, narrow, 1 - part),
            )
            fitted = replace(fitted, alone=noised_training.train(engine, clients, training, tuning).scores)
    if sample.own is None:
        return fitted
    own = [weights[place] for place in inputs.own if place < shape.features]
    return replace(fitted, part=_part(shape.kind, sample.own.encoding, own, weights[-1]))
