"""A scorecard on a join."""

import numpy as np

from protocols.models.model import Part
from protocols.models.scorecard import binning, clear, fitting
from protocols.mpc.fixed import concatenate
from protocols.roles import CLIENT
from protocols.tables.encode.expanding import bin_bytes
from protocols.train.sample import Fitted, OwnTable, Sample
from protocols.train.shape import MAX_ROWS, Shape
from runtime.errors import RefusedError


def _plan(shape: Shape) -> fitting.Plan:
    owners, task = [side for side, columns in shape.sides.items() for _ in columns.widths], shape.task
    return fitting.Plan(
        owners, shape.training_rows, shape.keep == "all", shape.level.cost.rho, task.strength, task.scale
    )


def require_allowed(shape: Shape) -> None:
    plan = _plan(shape)
    if not (shape.task.logistic and plan.owners and shape.rows <= MAX_ROWS):
        raise RefusedError(
            f"a scorecard takes a label of two classes, a column, and at most {MAX_ROWS:,} rows"
        )
    plan.require_enough_rows()


def baseline(table: OwnTable) -> Part:
    encoding, task = table.own.encoding, table.task
    bins = np.concatenate([bin_bytes(values, encoding) for values in table.values()])
    card = clear.fit(bins, table.labels, table.weights, encoding, task.scale, task.strength)
    return Part(kind="scorecard", card=card)


def fit(sample: Sample) -> Fitted:
    shape, own, units = sample.shape, sample.own, np.ones(2)
    # Under noise, nothing that has not been noised may steer the provider's points.
    if own and sample.engine.seat == CLIENT and shape.task.holdout.weighted and shape.level.exact:
        table = OwnTable(own, shape.task, exact=True)
        units = binning.row_weights(table.labels, table.weights)
    card, scores = fitting.fit(
        _plan(shape),
        concatenate([sample.bins(side) for side in shape.sides], axis=1),
        sample.labels,
        sample.weights.training,
        fitting.Own(own.encoding.feature_columns if own else (), units),
        scored=bool(shape.task.holdout.part),
    )
    if own is None:
        return Fitted(None, scores)
    return Fitted(Part(kind="scorecard", card=card), scores, notes={"columns_with_points": len(card.columns)})
