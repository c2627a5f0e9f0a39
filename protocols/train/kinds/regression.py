"""Regression on a join: noised or, under `exact`, the optimum itself."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from protocols.arrays import Integers
from protocols.models.model import ModelKind, Part
from protocols.models.regression import arranging, clear, fitting, noised_training
from protocols.models.regression import shape as regression
from protocols.models.regression.inputs import Inputs
from protocols.models.regression.noised import Tuning
from protocols.mpc.fixed import Fixed, concatenate
from protocols.roles import CLIENT
from protocols.tables.encode.encoding import EncodedColumn, Encoding
from protocols.tables.encode.expanding import raw_features
from protocols.train.sample import Fitted, OwnTable, Sample
from protocols.train.shape import Shape

_ALONE_PART = 0.25  # Of the cost, where the client-only model must be fitted in shares too.
_ABSENCE = EncodedColumn(name="no record", source="", kind="missing", shift=0, scale=1, levels=(0, 1))


def _shape(shape: Shape) -> regression.Shape:
    task, wanted = shape.task, min(round(shape.task.holdout.part * shape.rows), shape.rows // 2)
    return regression.Shape(
        kind=task.kind,
        rows=shape.rows,
        held_out=regression.held_out_rows(wanted) if shape.level.exact and not task.slots else 0,
        provider_features=[
            own.features + shape.learns_absence(side) for side, own in shape.sides.items() if side != CLIENT
        ],
        client_features=task.client.features,
        strength=task.strength,
    )


def _tuning(shape: Shape, own: regression.Shape, part: float) -> Tuning:
    return noised_training.tuning_for(own, part * shape.level.cost.rho, shape.training_rows, shape.keep)


def _joint_part(shape: Shape) -> float:
    return 1 - (shape.substituting_part if shape.task.slots or not shape.task.holdout.part else _ALONE_PART)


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
    seat, words = sample.engine.seat, []
    if own := sample.own:
        words = own.encoding.words[: own.encoding.features]
        words += own.encoding.words[-1:] if seat == CLIENT else [_ABSENCE] * sample.shape.learns_absence(seat)
    places = [place for place, owner in enumerate(shape.owners) if owner == seat]
    return Inputs(
        shape, lambda start, stop: sample.cells(start, stop)[skipped:], dict(zip(places, words, strict=False))
    )


@dataclass(frozen=True)
class _HeldOut:
    sample: Sample
    rows: Integers

    def alone(self, centre: float, unit: float) -> Fixed:
        return self.sample.alone(self.rows, centre, unit)

    def found(self, provider: str) -> Fixed:
        return self.sample.found(provider)[self.rows]


def _absent(sample: Sample, rows: Integers) -> Fixed:
    shape, none, counts = sample.shape, Fixed.public(sample.engine, [0]), []
    for seat in filter(shape.learns_absence, shape.sides):
        lacking = (-sample.found(seat)[rows].sum(keepdims=True) + len(rows)).within(len(rows))
        counts += [lacking] * shape.sides[seat].features + [none]
    return concatenate(counts + [none] * (shape.task.client.features + 1))


def _arranged(sample: Sample, inputs: Inputs) -> Inputs:
    engine, own, rule = sample.engine, sample.own, sample.shape.task.holdout
    mean = arranging.mean_weight(own.join.own_marks()) if own and engine.seat == CLIENT else 1
    inputs, order = arranging.arranged(engine, inputs, rule, own.cut if own else 0, *sample.marks, mean)
    training, held_out = np.split(order, [inputs.shape.training])
    absent = _absent(sample, training) if sample.shape.keep == "all" else None
    return replace(inputs, held_out=_HeldOut(sample, held_out), absent=absent)


def fit(sample: Sample) -> Fitted:
    engine, shape, sealed = sample.engine, _shape(sample.shape), bool(sample.shape.task.slots)
    inputs = _inputs(sample, shape)
    if sample.shape.level.exact:
        inputs = _arranged(sample, inputs) if sealed else inputs
        outcome, rows = fitting.train(engine, inputs), (inputs.shape.training, inputs.shape.held_out)
        notes: dict[str, object] = {"iterations": outcome.iterations}
        weights, fitted = outcome.weights, Fitted(None, evaluation=outcome.evaluation, rows=rows, notes=notes)
    else:
        part, training = _joint_part(sample.shape), sample.weights.training
        joint = noised_training.train(engine, inputs, training, _tuning(sample.shape, shape, part))
        weights, scores = joint.weights, joint.scores
        if part < 1 and not sealed:
            narrow = shape.model_copy(update={"provider_features": [0]})
            clients = _inputs(sample, narrow, sum(shape.provider_features))
            alone = noised_training.train(engine, clients, training, _tuning(sample.shape, narrow, 1 - part))
            scores = replace(scores, alone=alone.scores.joint)
        fitted = Fitted(None, scores)
    if sample.own is None:
        return fitted
    own = [weights[place] for place in inputs.own if place < shape.features]
    absence = own.pop() if sample.shape.learns_absence(engine.seat) else 0
    own_part = _part(shape.kind, sample.own.encoding, own, weights[-1])
    return replace(fitted, part=own_part.model_copy(update={"absence": absence}))
