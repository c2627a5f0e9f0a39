"""What the benchmarks share: our runs, the peers' runs, and the table that is printed."""

import asyncio
import json
import logging
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from run_party import CATALOG
from runtime import logs
from runtime.sim.experiments.design import Point
from runtime.sim.experiments.trials import run_trial, trial_of
from tests.support.commands import cli
from tests.support.hosts import Hosts

SESSIONS = 5


def _trial(job, point, folder):
    return asyncio.run(run_trial(job, point, folder, CATALOG, logs.make_log(logging.WARNING)))


def ours(job, **point):
    """One simulation, checked against plain text."""
    with tempfile.TemporaryDirectory() as folder:
        return _trial(job, Point(**point), Path(folder))


def ours_on_hosts(job, **point):
    """The same, and `session_s`: the median of further sessions, as they run in a deployment.

    The services stay up. Each session is a new client process with an empty store. The last is checked.
    """
    with tempfile.TemporaryDirectory() as name:
        folder, point, times = Path(name), Point(**point), []
        figures = _trial(job, point, folder)
        with Hosts(folder) as hosts:
            hosts.start("cloud"), hosts.start("provider")
            hosts.wait_until("provider", "published")
            for _ in range(SESSIONS):
                shutil.rmtree(folder / "state" / "client")
                cli("run", hosts.config("client"), env={**os.environ, "no_proxy": "*"})
                times.append(hosts.report("client")["steps"][job]["wall_s"])
        trial_of(job, CATALOG).verify(folder, point, CATALOG, "client")
    return {**figures, "session_s": statistics.median(times)}


def peer(drivers, script, *arguments):
    """One run of a peer's driver, which checks its own answer. Its figures, as `PHASE.KEY`."""
    command = [sys.executable, "-m", "uv", "run", "--quiet", "--no-project", "--python", "3.11"]
    with tempfile.TemporaryDirectory() as folder:
        words = [*command, drivers.resolve() / script, *map(str, arguments)]
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{script} failed:\n{done.stderr}")
    phases = json.loads(done.stdout.splitlines()[-1])["phases"]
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
