"""model.html: one side's half of a model, for a validation committee. It shows nothing but that half."""

from itertools import groupby
from typing import Any

from protocols.models.model import ModelHalf
from protocols.models.scorecard.card import CardColumn
from protocols.reports.curves import charts_of, curves_of
from protocols.reports.rendering import render
from protocols.tables.encode.encoding import NO_RECORD, Column

_KINDS = {
    "logistic": "Logistic regression",
    "linear": "Linear regression",
    "trees": "Boosted trees",
    "scorecard": "Scorecard",
}
_METRICS = {"auc": "AUC", "ks": "KS", "log_loss": "Log-loss", "r2": "R²", "rmse": "RMSE"}


def _coefficients(half: ModelHalf) -> list[tuple[str, float, float]]:
    """Name, coefficient, and the same for one deviation of the column; the strongest first."""
    scales = {word.name: word.scale for word in half.encoding.words}
    rows = [(name, value, value * scales[name]) for name, value in (half.coefficients or {}).items()]
    return sorted(rows, key=lambda row: -abs(row[2]))


def _bands(column: Column, own: CardColumn, skipped: int | None) -> list[dict[str, Any]]:
    """A column's bins, where neighbouring intervals that the card treats alike are one."""
    bins, evidence = column.bins, own.evidence

    def treatment(place: int) -> object:
        return (own.points[place], evidence and evidence.woe[place]) if bins[place].ordered else place

    runs = [[*run] for _, run in groupby(range(len(bins)), treatment)]
    edges = [column.edges[run[0] - column.first_interval - 1] for run in runs[1:] if bins[run[0] - 1].ordered]
    bands = []
    for run, merged in zip(runs, column.model_copy(update={"edges": edges}).bins, strict=True):
        band = {"label": merged.label, "points": own.points[run[0]], "ordered": merged.ordered}
        if evidence:
            good, bad = (sum(counts[place] for place in run) for counts in (evidence.good, evidence.bad))
            woe = evidence.woe[run[0]]  # It is 0 where the rows are too few to judge, or may all be noise.
            rate = bad / (good + bad) if woe and good + bad >= 1 else None
            band |= {"count": good + bad, "bad_rate": rate, "woe": woe}
        bands += [band] * (run[0] != skipped)
    return sorted(bands, key=lambda band: not band["ordered"])


def page(half: ModelHalf) -> str:
    evaluation = half.record and half.record.evaluation
    models = curves_of(evaluation) if evaluation else {}
    skipped = NO_RECORD if half.side == "client" else None
    sources = half.card.sources(half.encoding) if half.card else []
    return render(
        "model.html",
        half=half,
        record=half.record,
        evaluation=evaluation,
        kind=_KINDS[half.kind],
        titles=_METRICS,
        models=models,
        charts=charts_of(models) if models else [],
        coefficients=_coefficients(half),
        card=[(own, _bands(column, own, skipped)) for _, column, own in sources],
    )
