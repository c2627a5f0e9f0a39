"""An experiment's table as a picture."""

import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from runtime.errors import InputError
from runtime.sim.experiments.design import Design, Plot


def _literal(text: object) -> str:
    return str(text).replace("$", r"\$")


def draw(design: Design, plot: Plot, rows: list[dict[str, Any]], path: Path) -> None:
    figure = Figure((4.8 * len(plot.y), 3.9), layout="constrained")
    figure.suptitle(_literal(design.title))
    others = [key for key in design.sweep if key != plot.x]
    for axes, measure in zip(figure.subplots(1, len(plot.y), squeeze=False)[0], plot.y, strict=True):
        if not all(measure in row for row in rows):
            raise InputError(
                f'key "plot.y": the table has no column "{measure}"', "see the header of table.csv."
            )
        lines: dict[str, dict[Any, list[float]]] = defaultdict(lambda: defaultdict(list))
        for row in rows:
            label = ", ".join(f"{key.rpartition('.')[2]}: {row[key]}" for key in others)
            lines[_literal(label)][row[plot.x]].append(row[measure])
        for label, line in lines.items():
            medians = [statistics.median(values) for values in line.values()]
            [drawn] = axes.plot(list(line), medians, "o-", label=label)
            axes.vlines(
                list(line), list(map(min, line.values())), list(map(max, line.values())), drawn.get_color()
            )
        if plot.log_x:
            axes.set_xscale("log")
        if plot.log_y:
            axes.set_yscale("log")
        elif min(row[measure] for row in rows) >= 0:
            axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        if measure.endswith("bytes"):
            axes.yaxis.set_major_formatter(EngFormatter("B"))
            if plot.log_y:
                axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
                axes.yaxis.set_minor_formatter(NullFormatter())
        axes.set(xlabel=_literal(plot.x), ylabel=_literal(measure))
        axes.grid(alpha=0.3)
    if others:
        figure.legend(
            *figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
        )
    figure.savefig(path, dpi=110)
