"""model.json, and beside it model.html: the table and the forest plot."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from protocols.aggregate.model import RATIOS, Model
from protocols.reports.charts import Axis
from protocols.reports.rendering import number, render
from protocols.tables.encode.encoding import EncodedColumn
from runtime.store.files import write_json, write_private

_TITLES = {
    "logistic": "Logistic regression",
    "linear": "Least-squares regression",
    "ridge": "Ridge regression",
    "poisson": "Poisson regression",
    "cox": "Cox regression, stratified by owner",
}
_RATIO_MARKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 0.8, 0.9, 1, 1.1, 1.25, 2, 5, 10, 20, 50, 100)
_SMALLEST_P = 0.001


def _figure(value: float) -> str:
    """Three digits, or all before the point."""
    if value and not 1e-4 <= abs(value) < 1e7:
        return number(value, ".2e")
    return number(value, f",.{max(2 - math.floor(math.log10(abs(value) or 1)), 0)}f")


def _p_value(value: float) -> str:
    return f"< {_SMALLEST_P}" if value < _SMALLEST_P else f"{value:.3f}"


@dataclass(frozen=True)
class _Line:
    column: str
    level: str
    rows: int | None
    remark: str = ""
    """Why it has no figures."""
    effect: tuple[float, ...] = ()
    """The coefficient and any interval, for as many units as `level` says."""
    error: float = 0
    p_value: float = 1
    shrunk: bool = False


def _line(model: Model, word: EncodedColumn) -> _Line:
    name, level, units = word.name, "", model.units.get(word.name, 1)
    if word.indicator:
        level = name.removeprefix(word.source)[1:]
    elif name in model.estimated:
        level = f"per {units:,.10g}" + " days" * (word.kind == "date")
    rows = model.level_rows.get(name)
    if name not in model.estimated:
        reference = model.references.get(word.source) == name
        remark = "reference" if reference else "not determined" if name in model.aliased else "constant"
        return _Line(word.source, level, rows, remark)
    effect = tuple(units * value for value in (model.coefficients[name], *model.intervals.get(name, ())))
    error, p_value = units * model.standard_errors.get(name, 0), model.p_values.get(name, 1)
    return _Line(word.source, level, rows, "", effect, error, p_value, name in model.shrunk)


def _axis(lines: list[_Line], ratios: bool) -> tuple[Axis, list[tuple[float, str]]]:
    """With its labels. Ratios are on a logarithmic axis, which ends at 0.01 and 100."""
    ends = [0, *(end for line in lines for end in line.effect)]
    if not ratios:
        axis = Axis.around("", ends)
        return axis, axis.ticks
    logarithms = np.log(_RATIO_MARKS)
    low = max((mark for mark in logarithms if mark < min(ends)), default=logarithms[0])
    high = min((mark for mark in logarithms if mark > max(ends)), default=logarithms[-1])
    axis, ticks = Axis("", [low, high]), list[tuple[float, str]]()
    for mark in sorted(
        _RATIO_MARKS, key=lambda mark: (mark != 1, math.log10(mark) % 1 != 0, abs(math.log(mark)))
    ):
        [place] = axis.places([math.log(mark)])
        if low <= math.log(mark) <= high and all(abs(place - other) > 22 for other, _ in ticks):
            ticks.append((place, f"{mark:g}"))
    return axis, ticks


def page(model: Model) -> str:
    words = model.encoding.words[: model.encoding.features]
    lines = [line for word in words if (line := _line(model, word)).rows != 0]
    ratio = RATIOS.get(model.kind)
    axis, ticks = _axis(lines, ratios=ratio is not None)
    return render(
        "aggregate.html",
        model=model,
        title=_TITLES[model.kind],
        label=model.encoding.label,
        ratio=ratio,
        lines=lines,
        axis=axis,
        ticks=ticks,
        figure=_figure,
        shown=lambda value: _figure(math.exp(min(value, 700)) if ratio else value),
        p_value=_p_value,
    )


def write_results(model: Model, folder: Path) -> Path:
    """Returns the path of model.json."""
    write_json(folder / "model.json", model.document("json"))
    if model.rows is None:
        (folder / "model.html").unlink(missing_ok=True)
    else:
        write_private(folder / "model.html", page(model).encode())
    return folder / "model.json"
