"""What an owner adds to a round's sums."""

import numpy as np

from protocols.aggregate.guards.rows import Rows
from protocols.aggregate.local.hessian_noise import HessianNoise
from protocols.aggregate.local.likelihoods import expand
from protocols.aggregate.local.own_fit import OwnFit
from protocols.aggregate.settings import Family
from protocols.aggregate.steps import Job, Request
from protocols.aggregate.sums import DISTURBANCES, Sums, Tallies
from protocols.arrays import Floats
from runtime.errors import InputError

_OF_THE_LAST_STEP = 0.1


def _require_fit_for(family: Family, rows: Rows) -> None:
    if family == "cox" and rows.times is None:
        raise InputError("the cloud fits a Cox model, which needs times", "set aggregate.time.")
    if family == "poisson" and rows.labels.min() < 0:
        raise InputError("the cloud fits a Poisson model, but a label is negative", "check data.label.")


def _bordered(hessian: Floats, gradient: Floats, corner: float) -> Floats:
    return np.block([[hessian, gradient[:, None]], [gradient, corner]])


def _at_own_fit(job: Job, family: Family, rows: Rows) -> tuple[Sums, Floats]:
    fit = OwnFit(family, rows)
    point, (bias, sums) = fit.weights, fit.examine()
    hessian = fit.expansion.hessian + HessianNoise(rows, fit.expansion).draw()
    # The pooled fit has one owner's share of the bias, and should keep it.
    gradient = fit.expansion.gradient + (1 - 1 / job.seats) * bias
    # Owners expand at different points, so each gives its parabola's slope and height at zero.
    height = point @ hessian @ point / 2 - gradient @ point
    sums.expansion = _bordered(hessian, gradient - hessian @ point, height)
    return sums, point


def _at(point: Floats, last_point: list[float], family: Family, rows: Rows) -> Sums:
    expansion = expand(family, rows, point)
    noise = HessianNoise(rows, expansion)
    # Two exact gradients differ by the exact Hessian times the step, which would take its noise off again.
    step = _OF_THE_LAST_STEP * np.subtract(point, last_point or 0)
    gradient, loss = expansion.gradient + noise.draw() @ step, expansion.loss + step @ noise.draw() @ step / 2
    bordered = _bordered(expansion.hessian + noise.draw(), gradient, float(loss))
    return Sums(expansion=bordered, disturbed=np.greater(noise.disturbance, DISTURBANCES) * 1.0)


def contribution(job: Job, rows: Rows, request: Request, last_point: list[float]) -> tuple[Sums, list[float]]:
    """The sums, and the point at which the loss was expanded. `last_point` is that of the round before."""
    sums, point = Sums(), np.array(request.weights)
    if family := request.family:
        _require_fit_for(family, rows)
        if request.weights:
            sums = _at(point, last_point, family, rows)
        else:
            sums, point = _at_own_fit(job, family, rows)
    if request.round == 1:
        sums.moments = rows.moments
        sums.tallies = np.array(Tallies(rows.left_out, rows.offsets is not None, rows.times is not None))
        columns = [*job.table.columns, job.table.label]
        sums.altered = np.array([rows.altered.get(column.name, 0) for column in columns])
    return sums, point.tolist()
