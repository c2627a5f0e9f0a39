"""What a second and a third provider cost: `python -m benchmarks.providers [ROWS]` tries a smaller size."""

import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.measuring import SESSIONS, print_table, row, run_client
from run_party import CATALOG
from runtime.sim.experiments import trials
from runtime.sim.experiments.design import Point
from tests.support.hosts import Hosts

TREES = ("train.kind=trees", "train.trees=50", "train.depth=4")
STEPS = {"join": "A session of 10,000 ids", "train": "50 trees on it"}


def _times(rows, count):
    """The median of each step, in new client processes against services that stay up. The last is checked."""
    point = Point(rows=rows, columns=20, batch=10_000, client_columns=5, overlap=0.8, providers=count)
    with tempfile.TemporaryDirectory() as name:
        plans, _ = trials.set_up("train", point, folder := Path(name), CATALOG)
        with Hosts(folder) as hosts:
            hosts.start("cloud")
            for provider in (plan.name for plan in plans if plan.role == "provider"):
                hosts.start(provider)
                hosts.wait_until(provider, "published")
            reports = [run_client(hosts, *TREES) for _ in range(SESSIONS)]
        for job in STEPS:
            trials.trial_of(job, CATALOG).verify(folder, point, CATALOG, "client")
    return {step: statistics.median(report[step]["wall_s"] for report in reports) for step in STEPS}


def providers(rows=10**6):
    one, three = _times(rows, 1), _times(rows, 3)
    for step, work in STEPS.items():
        yield row(f"{work}, with three providers of {rows:,} x 20", three[step], " s")
        yield row("... over the time with one", three[step] / one[step], "x", 3)


if __name__ == "__main__":
    print_table(["Work", "Measured", "At most"], providers(*map(int, sys.argv[1:])))
