"""What the cloud makes of a job's sums under its settings: a model, another round, or both."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from protocols.aggregate.design import Design
from protocols.aggregate.model import Guarded, Model
from protocols.aggregate.pooled import rounds
from protocols.aggregate.pooled.inference import inferred
from protocols.aggregate.pooled.rounds import Estimate
from protocols.aggregate.pooled.solver import Fit
from protocols.aggregate.settings import MAX_ROUNDS, CloudSettings, Family, ModelKind
from protocols.aggregate.steps import Job, Request
from protocols.aggregate.sums import Sums, Tallies
from protocols.arrays import Floats
from protocols.tables.summary import count
from runtime.errors import InputError, RefusedError

_NO_TESTS = (
    "This model can score, but has no standard errors, intervals or p-values: after one upload they could "
    "be over 1% off. To get them, run each owner again."
)
_NOISY = "the noise that hides single people could leave a standard error over 1% off"
_FEWER_TESTS = (
    f"Where a term has no standard error, interval or p-value, that is because {_NOISY}. Further rounds "
    "average it out: run each owner again, with a higher aggregate.max_rounds if it has used them all."
)
_MUCH_CHANGED = 0.1


class Round(NamedTuple):
    family: Family | None
    point: list[float]
    """The model at which the loss was expanded. Empty for each owner's own fit."""
    sums: Sums


@dataclass(frozen=True)
class Outcome:
    model: Model | None
    request: Request | None = None
    """Beside a model, it is for standard errors that the model lacks."""
    point: list[float] = field(default_factory=list)
    why: str = ""


def first_family(job: Job, settings: CloudSettings) -> Family | None:
    """With two classes, least squares too takes the logistic expansion, so that one upload serves both."""
    classes = bool(job.table.label.levels)
    if job.first_release:
        return None
    if settings.model == "poisson" or (settings.model == "cox" and classes):
        return settings.model
    return "logistic" if classes else None


def _kind(job: Job, settings: CloudSettings, tallies: Tallies, owners: int) -> ModelKind:
    classes = bool(job.table.label.levels)
    usual: ModelKind = "logistic" if classes else "linear"
    named = settings.model or ("cox" if tallies.with_times else "poisson" if tallies.with_offsets else usual)
    if named in ("logistic", "cox") and not classes:
        raise InputError(
            f"aggregate.model is {named}, but the label is a number",
            "choose least_squares or ridge, which need no new upload, or poisson.",
        )
    if named == "poisson" and 0 < tallies.with_offsets < owners:
        raise RefusedError("some owners have an aggregate.exposure or .offset, and others have none")
    if named == "ridge" and settings.C == "none":
        return "linear"
    return "linear" if named == "least_squares" else named


def _require_optimum(fit: Fit, family: Family) -> None:
    """Without a penalty, a level or flag with no events has no finite coefficient."""
    label, products = fit.design.label, fit.design.lift() @ fit.moments[:-1, -1]
    for word, binary, total, product in zip(fit.design.words, fit.binary, fit.totals, products, strict=True):
        rows = word.shift * fit.rows + word.scale * total
        events = label.shift * rows + label.scale * (word.shift * fit.moments[0, -1] + word.scale * product)
        if binary and (abs(events) < 0.01 or (family == "logistic" and abs(events - rows) < 0.01)):
            raise InputError(
                f'all rows of "{word.name}" have the same outcome, so there is no unpenalised fit',
                "set aggregate.C to a number, or merge that level with another.",
            )


def _estimate(fit: Fit, family: Family, history: Sequence[Round], owners: int) -> tuple[Estimate, Estimate]:
    """From the first of these rounds alone, and from all."""
    if family == "cox":
        fit.keep_curved(fit.standardised(np.asarray(history[0].sums.expansion))[0])
    later = [(np.array(each.point), np.asarray(each.sums.expansion)) for each in history if each.point]
    if history[0].point:  # The first release had no own fits.
        first = rounds.newton(fit, later[:1], 1, loud=False)
    else:
        first = rounds.from_one_upload(fit, family, history[0].sums, owners)
    loud = rounds.is_loud(fit, family, history[-1].sums)
    return first, rounds.newton(fit, later, first.bend, loud) if later else first


def decide(job: Job, history: Sequence[Round], owners: int, settings: CloudSettings) -> Outcome:
    start, number = history[0].sums, len(history) + 1
    tallies = Tallies(*(np.zeros(len(Tallies._fields)) if start.tallies is None else start.tallies))
    kind = _kind(job, settings, tallies, owners)
    fit = Fit(Design(job.table), np.asarray(start.moments), settings.inverse_penalty(kind))

    def model(estimate: Estimate, used: int, why: str = "", freedom: int | None = None) -> Model:
        fields, withheld = inferred(fit, kind, estimate, freedom, settings.reference)
        untested = [_NO_TESTS if estimate.why else _FEWER_TESTS] * bool(withheld)
        guards = None if start.altered is None else _guarded(job, tallies, start.altered)
        stated = job.table.columns if job.table.stated else []
        return Model(
            job=job.id,
            kind=kind,
            owners=owners,
            rounds=used,
            converged=estimate.exact,
            clip={column.name: (column.bounds[0], column.bounds[1]) for column in stated if column.bounds},
            C=settings.inverse_penalty(kind),
            rows=round(fit.rows),
            events=_events(fit) if job.table.label.levels or kind == "poisson" else None,
            guards=guards,
            why_rounds=why if used > 1 and why else None,
            cautions=untested + _much_changed(fit, kind, guards),
            **fields,
        )

    if kind == "linear" or kind == "ridge":
        solution, covariance, freedom = fit.least_squares()
        return Outcome(model(Estimate(solution, covariance, exact=True), 1, freedom=freedom))
    if settings.inverse_penalty(kind) is None:
        _require_optimum(fit, kind)
    own = [each for each in history if each.family == kind and each.sums.expansion is not None]
    best, why = None, f"the uploads so far do not give a {kind} model"
    point, weights = [], []
    if own:
        first, last = _estimate(fit, kind, own, owners)
        if not last.why and (last.exact or len(own) >= settings.rounds):
            best, why = model(last, len(own), first.why), _NOISY
            if _FEWER_TESTS not in best.cautions or number > MAX_ROUNDS:
                return Outcome(best)
        else:
            best = model(first, 1) if first.usable and settings.rounds == 1 else None
            why = last.why or f"aggregate.rounds is {settings.rounds}"
        point, weights = last.model.tolist(), (last.model @ fit.basis).tolist()
    if number > MAX_ROUNDS:
        raise RefusedError(f"the fit has not settled in {MAX_ROUNDS} rounds", "set a smaller aggregate.C.")
    return Outcome(best, Request(round=number, family=kind, weights=weights), point, why)


def _events(fit: Fit) -> int:
    return round(float(fit.design.label.shift * fit.rows + fit.design.label.scale * fit.moments[0, -1]))


def _guarded(job: Job, tallies: Tallies, altered: Floats) -> Guarded:
    counts = zip([*job.table.columns, job.table.label], altered.tolist(), strict=True)
    cells = {column.name: round(cells) for column, cells in counts if cells}
    return Guarded(rows_left_out=round(tallies.left_out), cells_changed=cells)


def _telling_rows(fit: Fit, name: str) -> float:
    """The rows that a column's coefficients rest on: for levels and flags, all but the most common."""
    if group := fit.design.groups.get(name):
        return float(fit.rows - fit.totals[group].max())
    for place, word in enumerate(fit.design.words):
        if word.name == name and fit.varied[place]:
            share = word.shift + word.scale * fit.means[place]
            return float(fit.rows * (min(share, 1 - share) if fit.binary[place] else 1))
    return 0


def _much_changed(fit: Fit, kind: ModelKind, guards: Guarded | None) -> list[str]:
    changed = []
    for name, cells in guards.cells_changed.items() if guards else ():
        if name == fit.design.label.name:
            rows = min(fit.rows, _events(fit)) if kind == "poisson" else fit.rows
        else:
            rows = _telling_rows(fit, name)
        if cells > _MUCH_CHANGED * rows:
            changed.append(f'"{name}" ({count(cells, "cell")})')
    caution = (
        f"The guards changed much of what the rows say in {', '.join(changed)}. Those estimates are not of "
        "the rows as given, and the others are not fully adjusted for them."
    )
    return [caution] * bool(changed)
