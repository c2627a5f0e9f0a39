"""Whether the sums so far give a model that is near enough to the pooled fit, and if not, where to go on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from protocols.aggregate.pooled.solver import Fit
from protocols.aggregate.settings import Family
from protocols.aggregate.sums import Checks, Sums
from protocols.arrays import Floats
from runtime.errors import InputError

ALLOWED_GAP, ALLOWED_ERROR_GAP = 0.6, 0.01
"""From the pooled fit: of a coefficient, in its standard errors; and of a standard error, as a part of it."""
PENALTY_SHARE = 0.1  # Of a coefficient's precision. That narrows its interval by 5%.
_GAUGE_HOLDS = 0.15  # Where the Hessian changes by more, third-order terms no longer tell the gap.
_EXACT = 1e-9
_SEPARATION, _SEPARATED, _USUAL_STEPS = "a column separates the outcomes", 1e6, 6
_LOSS_NOISE = 0.5
_LONGEST_STEP, _SETTLED = 4, 0.012  # In the scores of ordinary rows.


@dataclass(frozen=True)
class Estimate:
    model: Floats
    covariance: Floats
    why: str = ""
    """Why it takes another round. Empty if the coefficients and their standard errors are near enough."""
    usable: bool = True
    """The coefficients are near enough, even if the standard errors are not."""
    exact: bool = False
    bend: float = 1
    """How much a step of one standard error can change the standard errors, as a part of them."""
    repeats: Sequence[Floats] = ()
    """If the noise is loud: the covariance by each of the Hessians that were averaged."""


def _from_moments(fit: Fit, curvature: float) -> Floats | None:
    """A logistic model to start from, where the owners' own are too sure, as with one class each."""
    rate, (_, with_label, squares) = fit.moments[0, -1] / fit.rows, fit.standardised(fit.moments)
    linear = fit.inverse(fit.products) @ with_label
    if curvature > 0.6 * (squares - linear @ with_label):
        return None
    # Newton's step from a constant, which overshoots on a flag with many events unless it is damped.
    model, units = linear / (rate * (1 - rate)), np.r_[1, fit.units]
    model = np.where(np.r_[False, fit.flags], np.sign(model) * np.log1p(np.abs(model / units)) * units, model)
    return np.append(np.log(rate / (1 - rate)), model[1:])


class _Signs(NamedTuple):
    """What the sums say of the loss's third-order term, between the owners' own fits and the model."""

    along: float
    """Along the worst column: the owners' distances from the model, squared, times the loss's skewness."""
    unlike: float
    """Along all together: how far Cochran's Q exceeds what chance gives."""
    roughness: float
    """About 1 / the events behind an owner's weakest coefficient: what chance alone leaves."""
    weakest: float
    """The root of that, for a flag that only one owner has, which is as weak as it is there."""
    tails: float
    """A few heavy rows bend each owner's loss in a way of its own, which the others' do not cancel."""
    drift: float
    """Along the worst column: the change of its standard error from the own fits to the model."""
    between: float
    """The part of a column's precision that comes from comparing owners, times their mean scores' moves."""
    by_chance: bool
    """The owners' models differ no more than samples of one population would."""


def _signs(fit: Fit, sums: Sums, model: Floats, covariance: Floats, owners: int) -> _Signs:
    hessian, slope, height = fit.standardised(np.asarray(sums.expansion))
    checks, weights = Checks(*np.asarray(sums.checks)), model @ fit.basis
    along = (np.asarray(sums.spreads) * [weights**2, -2 * weights, weights**0]).sum(axis=0).max()
    freedom = float(checks.parameters - np.trace(covariance @ hessian))
    cochran = float(2 * (height + slope @ model) + model @ hessian @ model)
    apart, roughness = np.sqrt(max(cochran / max(freedom, 1), 1)), checks.roughness / fit.rows
    errors = np.sqrt(covariance.diagonal()[1:]) / fit.deviations[fit.used]
    within, slopes, moved = np.asarray(sums.precisions)
    variances = np.einsum("ij,ij->j", covariance @ fit.basis, fit.basis)
    between = (1 - within * variances)[1:][fit.varied[fit.design.sent]].max(initial=0)
    return _Signs(
        along=max(along, 0) / 2 / np.sqrt(fit.rows),
        unlike=max(cochran - freedom, 0) / np.sqrt(checks.curvature or 1),
        roughness=roughness,
        weakest=min(np.sqrt(roughness * owners), 1.5 * errors.max(initial=0)),
        tails=apart * np.sqrt(checks.tails / fit.rows / owners),
        drift=np.abs((slopes * weights - moved) * variances).max() / 2,
        between=apart * np.sqrt(roughness) * between,
        by_chance=cochran < freedom + 4 * np.sqrt(2 * max(freedom, 1)),
    )


def from_one_upload(fit: Fit, family: Family, sums: Sums, owners: int) -> Estimate:
    """The optimum of the owners' parabolas. The cloud cannot compute its error, so it gauges it.

    The factors were set so that the gaps bound the true ones on the studies of tests/aggregate/studies.py.
    benchmarks/aggregate.py checks them on other seeds.
    """
    hessian, slope, _ = fit.standardised(np.asarray(sums.expansion))
    covariance, checks = fit.inverse(hessian), Checks(*np.asarray(sums.checks))
    model = -covariance @ slope
    if short := round(checks.short):
        why = f"at {short} of {owners} owners, some coefficient has almost no events behind it"
        start = _from_moments(fit, checks.curvature) if family == "logistic" else None
        return Estimate(model if start is None else start, covariance, why, usable=False)

    signs = _signs(fit, sums, model, covariance, owners)
    gap = signs.along + 0.3 * signs.unlike + max(0.4 * np.sqrt(signs.roughness), 0.5 * signs.weakest)
    gap += 0 if family == "logistic" else 10 * signs.tails  # Only there is a row's weight bounded.
    error_gap = 0.02 * signs.along + 0.004 * signs.unlike + 0.2 * signs.roughness
    error_gap += 0.5 * signs.tails + signs.drift + 0.4 * signs.between
    cause = (
        "the owners have few events for their columns"
        if signs.by_chance and signs.between < signs.roughness
        else "the owners' rows or models differ"
    )
    why = ""
    if gap > ALLOWED_GAP:
        why = f"{cause}, so after one upload a coefficient could be {gap:.1f} standard errors off"
    elif error_gap > ALLOWED_ERROR_GAP:
        why = f"{cause}, so after one upload a standard error could be {error_gap:.1%} off"
    bend = min(max(2 * np.sqrt(signs.roughness / owners), signs.weakest), 1)
    return Estimate(model, covariance, why, gap <= ALLOWED_GAP and error_gap <= _GAUGE_HOLDS, bend=bend)


def is_loud(fit: Fit, family: Family, sums: Sums) -> bool:
    """Whether the noise of one Hessian could leave a standard error too far off.

    An owner counts on other owners' rows to dilute its noise. They may not where a row's weight has no bound,
    or where the penalty decides much of a coefficient.
    """
    if sums.disturbed is None:
        return False
    covariance = fit.inverse(fit.standardised(np.asarray(sums.expansion))[0])
    diluted = family == "logistic" and (covariance @ fit.penalty).diagonal().max() < PENALTY_SHARE
    slightly, much = sums.disturbed
    return bool(much if diluted else slightly)


def _in_scores(fit: Fit, step: Floats) -> float:
    """How far it moves ordinary rows, or those with a flag."""
    by_flags = np.abs(step[1:] / fit.units)[fit.flags]
    return float(by_flags.max(initial=np.sqrt(step @ fit.products @ step / fit.rows)))


def newton(fit: Fit, evaluations: Sequence[tuple[Floats, Floats]], bend: float, loud: bool) -> Estimate:
    """A step from the best point so far. Each evaluation is a model, and the pooled expansion there."""
    losses = np.array([sums[-1, -1] + point @ fit.penalty @ point / 2 for point, sums in evaluations])
    best = int(np.flatnonzero(losses <= losses.min() + _LOSS_NOISE)[-1])
    point, (hessian, gradient, _) = evaluations[best][0], fit.standardised(evaluations[best][1])
    covariance, gradient = fit.inverse(hessian), gradient + fit.penalty @ point
    step = covariance @ gradient
    length = float(np.sqrt(np.maximum(gradient @ step, 0)))  # In standard errors.
    moved = _in_scores(fit, step)
    # Where a column separates the outcomes, the curvature along it fades, and steps get short in standard
    # errors but never in scores.
    if not fit.penalty.any():
        variances = np.sort(np.linalg.eigvals(covariance @ fit.products).real)[-fit.span.shape[1] :]
        if variances[-1] > _SEPARATED * variances[0]:
            raise InputError(f"the unpenalised fit has no optimum: {_SEPARATION}", "set aggregate.C.")
    if moved < _SETTLED and length * bend < ALLOWED_ERROR_GAP:
        model, exact = point - step, length**2 < _EXACT * fit.rows
        if not loud:
            return Estimate(model, covariance, exact=exact)
        # Hessians at the settled points differ by little but their noise, which their scatter then measures.
        near = [sums for at, sums in evaluations if at is point or _in_scores(fit, at - model) < _SETTLED]
        hessians = [fit.standardised(sums)[0] for sums in near]
        covariance = fit.inverse(np.mean(hessians, axis=0))
        return Estimate(model, covariance, exact=exact, repeats=[*map(fit.inverse, hessians)])
    step *= min(1, _LONGEST_STEP / moved) / 3 ** (len(evaluations) - 1 - best)
    why = "Newton's steps have not yet settled"
    if not fit.penalty.any() and len(evaluations) > _USUAL_STEPS:
        why += f": perhaps {_SEPARATION}, which takes a number for aggregate.C"
    return Estimate(point - step, covariance, why, usable=False)
