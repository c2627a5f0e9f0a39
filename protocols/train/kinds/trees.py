"""Boosted trees on a join."""

import numpy as np

from protocols.models.evaluation.scores import Scores
from protocols.models.model import Part
from protocols.models.trees.boosting import Owner, boost
from protocols.models.trees.clear import ClearRows
from protocols.models.trees.plan import LEAF_ROWS, Plan
from protocols.models.trees.shared import SharedRows
from protocols.mpc.fixed import stack
from protocols.roles import CLIENT
from protocols.tables.encode.expanding import bin_bytes
from protocols.train.sample import Fitted, Own, OwnTable, Sample
from protocols.train.shape import MAX_COLUMNS, MAX_ROWS, Shape
from runtime.errors import RefusedError

_LEAST_ROWS = 200  # In units of the noise on a sum that had the whole cost.


def _plan(shape: Shape) -> Plan:
    task, rho = shape.task, (1 - shape.substituting_part) * shape.level.cost.rho
    changes, owners = shape.keep == "all", max(sum(bool(side.widths) for side in shape.sides.values()), 2)
    return Plan.choose(task.logistic, shape.training_rows, rho, changes, task.trees, task.depth, owners)


def require_allowed(shape: Shape) -> None:
    columns = sum(len(side.widths) for side in shape.sides.values())
    if not 0 < columns <= MAX_COLUMNS or shape.rows > MAX_ROWS:
        raise RefusedError(
            f"trees take 1 to {MAX_COLUMNS:,} columns and at most {MAX_ROWS:,} rows; "
            f"this training has {columns:,} and {shape.rows:,}"
        )
    plan = _plan(shape)
    least = max(round(_LEAST_ROWS * plan.reach / (2 * plan.rho) ** 0.5), 2 * LEAF_ROWS)
    if shape.training_rows < least:
        way_out = "" if plan.exact else ", or have every side set privacy.epsilon higher or to exact"
        raise RefusedError(
            f"about {shape.training_rows:,} training rows are too few for trees, which need {least:,}. "
            f"Bring more ids{way_out}"
        )


def _owner(own: Own, widths: list[int], may_lack_records: bool = False) -> Owner:
    return Owner(widths, own.encoding.feature_columns, own.directions, may_lack_records)


def baseline(table: OwnTable) -> Part:
    own, task, order = table.own, table.task, table.order
    bins = np.concatenate([bin_bytes(values, own.encoding) for values in table.values()])
    plan = Plan.choose(task.logistic, len(order), trees=task.trees, depth=task.depth)
    rows, label = (
        ClearRows(plan, bins[order], table.labels[order], table.weights[order]),
        own.encoding.words[-1],
    )
    forest = boost(plan, rows, {CLIENT: _owner(own, [*task.client.widths])}, CLIENT, label.shift, label.scale)
    return Part(kind="trees", forest=forest)


def fit(sample: Sample) -> Fitted:
    shape, own, seat = sample.shape, sample.own, sample.engine.seat
    plan, owners = _plan(shape), {side: Owner([*columns.widths]) for side, columns in shape.sides.items()}
    if own:
        owners[seat] = _owner(own, owners[seat].widths, shape.keep == "all" and seat != CLIENT)
    bins = {side: sample.bins(side) for side in owners}
    rows = SharedRows(plan, owners, bins, sample.labels, sample.weights.training)
    if plan.exact and plan.logistic and not rows.has_both_classes():
        raise RefusedError(
            f"the label is the same in all training rows, or in all but under {LEAF_ROWS}",
            "bring more ids, or lower train.holdout.",
        )
    shift = own.encoding.words[-1].shift if own and seat == CLIENT else 0
    forest = boost(plan, rows, owners, seat, shift, own.label_scale if own else 1)
    notes: dict[str, object] = {"trees": plan.trees, "depth": plan.depth}
    wide = stack([rows.scores, *rows.parts.values()]).widened()
    return Fitted(Part(kind="trees", forest=forest) if own else None, Scores(wide[0], wide[1:]), notes=notes)
