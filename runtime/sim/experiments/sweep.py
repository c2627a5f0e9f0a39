"""Running an experiment's points, one after another, and writing its table."""

import asyncio
import csv
import hashlib
import io
import json
import logging
import shutil
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from runtime import logs
from runtime.config import loader
from runtime.errors import InputError
from runtime.job import Catalog
from runtime.scaffold import as_yaml
from runtime.sim.experiments.design import Design
from runtime.sim.experiments.trials import run_trial, trial_of
from runtime.store.files import private_folder, write_json, write_private
from runtime.tasks import interruptibly

FORMAT = 1


def _cell(value: object) -> object:
    """A swept value as a table shows it. A mapping or list is one line of YAML."""
    return as_yaml(value) if isinstance(value, dict | list) else value


async def _run(design: Design, path: Path, output: Path, catalog: Catalog) -> list[dict[str, Any]]:
    runs = [
        (swept, point, repeat) for swept, point in design.points(path) for repeat in range(design.repeats)
    ]
    work, rows = output / "work", []
    for number, (swept, point, repeat) in enumerate(runs, 1):
        point = point.model_copy(update={"seed": point.seed + repeat})
        # Named by all that defines the run, so that an edited file reuses only what still applies.
        name = hashlib.sha256(f"{FORMAT} {design.job} {point.model_dump_json()}".encode()).hexdigest()[:32]
        kept = output / "runs" / f"{name}.json"
        print(f"{number}/{len(runs)} {as_yaml(swept)}{', done before' if kept.exists() else ''}", flush=True)
        if not kept.exists():
            shutil.rmtree(work, ignore_errors=True)
            log = logs.make_log(logging.WARNING)
            write_json(kept, await run_trial(design.job, point, private_folder(work), catalog, log))
            shutil.rmtree(work)
        rows.append(
            {**{key: _cell(value) for key, value in swept.items()}, "repeat": repeat}
            | json.loads(kept.read_text())
        )
    return rows


def command(arguments: Namespace, catalog: Catalog) -> None:
    path: Path = arguments.file
    design = loader.validate(Design, loader.read_yaml(path), path)
    trial_of(design.job, catalog)
    if design.plot and design.plot.x not in design.sweep:
        raise InputError(f'{path}, key "plot.x": it must be a key of "sweep"')
    output: Path = arguments.output or Path("results") / path.stem
    rows = asyncio.run(interruptibly(_run(design, path, output, catalog)))

    text = io.StringIO()
    table = csv.DictWriter(text, list({key: None for row in rows for key in row}))
    table.writeheader()
    table.writerows(rows)
    write_private(output / "table.csv", text.getvalue().encode())
    write_json(output / "table.json", {"format": FORMAT, "title": design.title, "runs": rows})
    print(f"wrote table.csv and table.json in {output}")
    if design.plot and find_spec("matplotlib") is None:
        print('for plot.png, install the "plot" extra and run this again: no run is repeated')
    elif design.plot:
        from runtime.sim.experiments.plotting import draw

        draw(design, design.plot, rows, output / "plot.png")
        print(f"wrote plot.png in {output}")
