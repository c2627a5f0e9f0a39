"""What the benchmarks share: our runs, the peers' runs, and the table that is printed."""

import asyncio
import json
import logging
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from run_party import CATALOG
from runtime import logs
from runtime.experiments.design import Point
from runtime.experiments.trials import run_trial


def ours(job, **point):
    """One simulation, checked against plain text."""
    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(
            run_trial(job, Point(**point), Path(folder), CATALOG, logs.make_log(logging.WARNING))
        )


def peer(drivers, script, *arguments):
    """One run of a peer's driver, which checks its own answer. Its figures, as `PHASE.KEY`."""
    command = [sys.executable, "-m", "uv", "run", "--quiet", "--no-project", "--python", "3.11"]
    with tempfile.TemporaryDirectory() as folder:
        words = [*command, drivers.resolve() / script, *map(str, arguments)]
        output = subprocess.run(words, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout
    phases = json.loads(output.splitlines()[-1])["phases"]
    return {f"{phase}.{key}": value for phase, figures in phases.items() for key, value in figures.items()}


def in_turn(repeats, *runs):
    """The median of each figure of each run. The runs alternate, so that a slow spell hits all alike."""
    rounds = [[run() for run in runs] for _ in range(repeats)]
    return [
        {
            key: statistics.median(figures[key] for figures in own)
            for key, value in own[0].items()
            if isinstance(value, int | float)
        }
        for own in zip(*rounds, strict=True)
    ]


def print_table(header, rows):
    """Prints each row as it is measured, and exits with 1 if any misses its target."""
    print("| " + " | ".join(header) + " | |\n" + "|---" * (len(header) + 1) + "|", flush=True)
    missed = False
    for *cells, met in rows:
        print(
            "| " + " | ".join([*cells, {True: "met", False: "**missed**", None: ""}[met]]) + " |", flush=True
        )
        missed |= met is False
    sys.exit(missed)
