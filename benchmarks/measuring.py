"""What the benchmarks share: our runs, the peers' runs, and the table that is printed."""

import asyncio
import contextlib
import json
import logging
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars

from run_party import CATALOG
from runtime import logs
from runtime.sim.experiments import trials
from runtime.sim.experiments.design import Point
from runtime.sim.experiments.trials import run_trial, trial_of
from tests.support.commands import as_options, cli
from tests.support.hosts import Hosts

SESSIONS = 5
SLOW_LINK = {"mbit": 100, "round_trip_ms": 40}


def _trial(job, point, folder):
    return asyncio.run(run_trial(job, point, folder, CATALOG, logs.make_log(logging.WARNING)))


def ours(job, **point):
    """One simulation, checked against plain text."""
    with tempfile.TemporaryDirectory() as folder:
        return _trial(job, Point(**point), Path(folder))


def run_client(hosts, *settings):
    """The steps of a new process, which starts as a user's does."""
    cli("run", hosts.config("client"), *as_options(settings), env={**os.environ, "no_proxy": "*"})
    return hosts.report("client")["steps"]


def session_s(hosts, job, before=lambda: None):
    """The median of several, each by a new client process with an empty store."""
    times = []
    for _ in range(SESSIONS):
        shutil.rmtree(hosts.folder / "state" / "client")
        before()
        times.append(run_client(hosts)[job]["wall_s"])
    return statistics.median(times)


def ours_on_hosts(job, changes=0, **point):
    """The same, and the `session_s` of further sessions against services that stay up. The last is checked.

    With `changes`, `delta_session_s` is the same after so many rows have changed.
    """
    with tempfile.TemporaryDirectory() as name:
        folder, point = Path(name), Point(**point)
        figures = _trial(job, point, folder)

        def checked_session_s():
            seconds = session_s(hosts, job)
            trial_of(job, CATALOG).verify(folder, point, CATALOG, "client")
            return seconds

        with Hosts(folder) as hosts:
            hosts.start("cloud"), hosts.start("provider")
            hosts.wait_until("provider", "published")
            figures["session_s"] = checked_session_s()
            if changes:
                changed(folder, changes, 0, in_place=True)
                hosts.run("provider", command="publish")
                figures["delta_session_s"] = checked_session_s()
    return figures


@contextlib.contextmanager
def serving(job, **point):
    """Services as on separate hosts, after the client has run its jobs once."""
    with tempfile.TemporaryDirectory() as name:
        trials.set_up(job, Point(**point), Path(name), CATALOG)
        with Hosts(Path(name)) as hosts:
            hosts.start("cloud"), hosts.start("provider")
            run_client(hosts)
            yield hosts


def changed(folder, count, seed, in_place=False):
    """So many of the provider's rows, spread over its file, with one cell changed. Or the file so changed."""
    path = folder / "provider.csv"
    table = polars.scan_csv(path, infer_schema=False).with_row_index()
    chosen = polars.col("index") % (table.select(polars.len()).collect().item() // count) == seed
    table = table.with_columns(x0=(polars.col("x0").cast(polars.Int64) + chosen).cast(polars.String))
    if not in_place:
        return table.filter(chosen).drop("index").collect(engine="streaming")
    table.drop("index").sink_csv(path.with_suffix(".new"))
    path.with_suffix(".new").replace(path)
    return os.sync()


def drive(name, *arguments):
    """Runs a peer's driver in the environment that it declares. Returns what it printed."""
    script = Path(__file__).parent / "drivers" / f"{name}.py"
    words = [sys.executable, "-m", "uv", "run", "--quiet", "--no-project", script, *map(str, arguments)]
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{name} failed:\n{done.stderr}")
    return done.stdout


def peer(name, *sizes):
    return json.loads(drive(name, *sizes).splitlines()[-1])


def timed(function, repeats):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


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


def row(work, value, unit, most=None):
    shown = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return work, f"{shown}{unit}", f"{most:,}{unit}" if most else "", most and value <= most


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
