"""The computation that client, provider and cloud all run: fit a model of any kind, and measure it."""

from dataclasses import dataclass, replace

import numpy as np

from protocols.models.evaluation import measuring
from protocols.models.model import Floats, Part
from protocols.mpc import wire
from protocols.mpc.fixed import Fixed, stack
from protocols.roles import CLIENT
from protocols.train.kinds import KINDS
from protocols.train.sample import LABEL_BITS, Fitted, Own, OwnTable, Sample
from protocols.train.shape import Shape
from runtime.errors import ProtocolError
from runtime.session import Session

_SCORE_BITS, _MAX_SCORE = 18, 2**15
_MEASURING_PART = 0.99  # Held-out rows have a cost of their own. The rest covers their rounding in training.


@dataclass(frozen=True)
class Baseline:
    """The client-only model, and its score for each row of the client's table, in the encoding's units."""

    part: Part
    scores: Floats

    @classmethod
    def fit(cls, table: OwnTable) -> "Baseline":
        part, label = KINDS[table.task.kind].baseline(table), table.own.encoding.words[-1]
        scores = np.concatenate([*map(part.scorer(table.own.encoding), table.values())])
        return cls(part, ((scores - label.shift) / label.scale).clip(-_MAX_SCORE, _MAX_SCORE))


def _lined_up(sample: Sample, baseline: Baseline | None) -> Fixed:
    """The baseline's scores in the join's order, in shares."""
    scores, places = np.zeros(sample.shape.task.slots), np.zeros(sample.shape.rows, np.int64)
    if sample.own and baseline:
        scores[: len(baseline.scores)] = baseline.scores
        scores = scores[sample.own.join.slots()]
    elif sample.own and (places := sample.own.join.slots()).max() >= len(scores):
        raise ProtocolError("the number of slots does not fit the stored join")
    return Fixed.gathered(sample.engine, scores, places, _SCORE_BITS, _MAX_SCORE)


def _train(sample: Sample, baseline: Baseline | None) -> Fitted:
    shape, own = sample.shape, sample.own
    fitted = KINDS[shape.task.kind].fit(sample)
    if fitted.scores is None or not shape.task.holdout.part:
        return fitted
    alone = _lined_up(sample, baseline) if fitted.alone is None else fitted.alone
    scores = stack([each.rounded(_SCORE_BITS) for each in (fitted.scores, alone)])
    # A row that changes moves a sum up to twice as far as one that is added.
    rho = _MEASURING_PART * shape.level.cost.rho / (4 if shape.keep == "all" else 1)
    labels, weights = sample.labels.rounded(LABEL_BITS), sample.weights.held_out
    if shape.task.logistic:
        centre = float(np.median(baseline.scores)) if baseline else 0
        return replace(fitted, evaluation=measuring.of_classes(scores, labels, weights, rho, centre))
    units = (own.encoding.words[-1].shift, own.label_scale) if own and sample.engine.seat == CLIENT else ()
    return replace(fitted, evaluation=measuring.of_numbers(scores, labels, weights, rho, *units))


async def compute(
    session: Session, shape: Shape, own: Own | None = None, baseline: Baseline | None = None
) -> Fitted:
    fitted = await wire.compute(session, lambda engine: _train(Sample(engine, shape, own), baseline))
    session.record.note(**fitted.notes)
    return fitted
