"""The computation that all parties run: fit a model of any kind, and measure it."""

from dataclasses import dataclass, replace

import numpy as np

from protocols.arrays import Floats
from protocols.models.evaluation import measuring, substituting
from protocols.models.evaluation.estimates import Evaluation
from protocols.models.evaluation.scores import Scores
from protocols.models.model import Part
from protocols.mpc import wire
from protocols.mpc.fixed import concatenate, stack
from protocols.train.kinds import KINDS
from protocols.train.sample import LABEL_BITS, SCORE_BITS, Fitted, Own, OwnTable, Sample
from protocols.train.shape import Shape
from runtime.session import Session

_MEASURING_PART = 0.99  # Held-out rows have a cost of their own. The rest covers their rounding in training.
_DRIFT_PART = 0.05  # Of that, for the histograms of the providers' parts.


@dataclass(frozen=True)
class Baseline:
    """The client-only model, and its score for each row of the client's table, in the encoding's units."""

    part: Part
    scores: Floats

    @classmethod
    def fit(cls, table: OwnTable) -> "Baseline":
        part, label = KINDS[table.task.kind].baseline(table), table.own.encoding.words[-1]
        scores = np.concatenate([*map(part.scorer(table.own.encoding), table.values())])
        return cls(part, (scores - label.shift) / label.scale)


def _measured(sample: Sample, scores: Scores) -> Evaluation | None:
    shape, own, engine = sample.shape, sample.own, sample.engine
    models = stack([each.rounded(SCORE_BITS) for each in (scores.joint, scores.alone or sample.alone())])
    if len(engine.providers) > 1:
        rho, training = shape.substituting_part * shape.level.cost.rho, sample.weights.training
        without = scores.without or substituting.by_parts(
            scores.joint, scores.parts, training, rho, shape.training_rows
        )
        models = concatenate([models, without.rounded(SCORE_BITS)])
    # A row that changes is taken out and put in again. That costs twice as much where it adds nothing
    # negative to any sum, and four times as much otherwise.
    changing = 1 if shape.keep == "matched" else 2 if shape.task.logistic else 4
    rho, drift_part = _MEASURING_PART * shape.level.cost.rho / changing, _DRIFT_PART * bool(shape.task.slots)
    labels, weights = sample.labels.rounded(LABEL_BITS), sample.weights.held_out
    shift, scale = (own.encoding.words[-1].shift, own.label_scale) if own and engine.leads else (0, 1)
    if shape.task.logistic:
        centre = 0 if sample.baseline is None else float(np.median(sample.baseline))
        evaluation = measuring.of_classes(
            models, labels, weights, (1 - drift_part) * rho, centre, shape.held_out_rows
        )
    else:
        evaluation = measuring.of_numbers(models, labels, weights, (1 - drift_part) * rho, shift, scale)
    if not drift_part:
        return evaluation
    unit = None if shape.task.logistic else scale
    parts = measuring.of_parts(scores.parts, weights, sample.found, drift_part * rho, unit)
    return evaluation and evaluation.model_copy(update={"parts": parts})


def _train(sample: Sample) -> Fitted:
    fitted = KINDS[sample.shape.task.kind].fit(sample)
    if fitted.scores is None or not sample.shape.task.holdout.part:
        return fitted
    return replace(fitted, evaluation=_measured(sample, fitted.scores))


async def compute(
    session: Session, shape: Shape, own: Own | None = None, baseline: Baseline | None = None
) -> Fitted:
    scores = baseline.scores if baseline else None
    fitted = await wire.compute(session, lambda engine: _train(Sample(engine, shape, own, scores)))
    session.record.note(**fitted.notes)
    return fitted
