"""Speed and memory against fixed targets. Run it with `make scale`, on an idle machine with 50 GB of disk."""

import subprocess
import tempfile
from argparse import ArgumentParser
from functools import partial
from pathlib import Path

import polars

import blindjoin
from benchmarks.aggregate import aggregate
from benchmarks.load import reserved_memory, scoring_under_trainings
from benchmarks.measuring import ours, ours_on_hosts, print_table, row, serving, timed
from benchmarks.providers import providers
from benchmarks.regression import regression_far, regression_wide
from benchmarks.scoring import predict
from benchmarks.serve import serve
from benchmarks.trees import trees, trees_across_owners, trees_far, trees_large, trees_sealing
from benchmarks.updates import changes, scoring_while_publishing
from run_party import CATALOG
from runtime.sim.experiments import trials
from runtime.sim.experiments.design import Point
from tests.support.commands import RUN_PARTY


def costs(work, figures, step, seconds=None, megabytes=None):
    yield row(work, figures[f"{step}.wall_s"], " s", seconds)
    yield row("... largest party's memory", figures["peak_rss_mb.largest"], " MB", megabytes)


def start_up():
    def command(*words):
        return partial(subprocess.run, [*RUN_PARTY, *words], check=True, capture_output=True)

    with tempfile.TemporaryDirectory() as name:
        trials.set_up("join", Point(rows=1000, batch=1000), Path(name), CATALOG)
        command("simulate", name)()
        yield row("`--help`", timed(command("--help"), 9), " s", 0.3)
        yield row("A warm `simulate` of a 1,000-row join", timed(command("simulate", name), 3), " s", 3)
        yield row("`demo`", timed(command("demo", Path(name) / "demo"), 1), " s", 15)


def join():
    small, million = (ours_on_hosts("join", rows=10**power, columns=20, batch=10_000) for power in (5, 6))
    yield from costs("Prepare 1M x 20", million, "prepare", 25, 1500)
    yield row("... traffic, over 8 bytes a cell", million["prepare.bytes"] / (8 * 20 * 10**6), "x", 1.4)
    yield row(
        "Sessions against 1M rows, over those against 100,000",
        million["session_s"] / small["session_s"],
        "x",
        1.25,
    )
    yield from costs(
        "Prepare 100,000 x 1,000", ours("join", rows=100_000, columns=1000), "prepare", None, 4000
    )


def shuffled():
    settings = {f"{role}.join.flow": "shuffled" for role in ("client", "provider")}
    figures = ours("join", rows=10**6, columns=20, batch=10_000, settings=settings)
    yield from costs("Prepare 1M x 20 for the shuffled flow", figures, "prepare", 25, 1500)
    yield row("... traffic", figures["prepare.bytes"] / 1e6, " MB")
    yield row("... a session of 10,000 ids", figures["join.wall_s"], " s", 0.5)


def train():
    figures = ours("train", rows=125_000, columns=50, batch=125_000, overlap=1)
    yield row("Train 100,000 x 50: largest party's memory", figures["peak_rss_mb.largest"], " MB", 1500)
    yield row("... traffic", figures["train.bytes"] / 1e6, " MB")
    figures = ours(
        "train", rows=10**6, columns=50, batch=10**6, overlap=1, settings={"client.train.holdout": 0}
    )
    yield row("Join session, 1M ids against 1M x 50", figures["join.wall_s"], " s")
    yield from costs("Train 1M x 50", figures, "train", None, 4000)


WIDE = {"rows": 100_000, "columns": 290, "batch": 100_000, "client_columns": 10, "overlap": 1}


def whole_run(work, figures, step):
    yield row(f"{work}, with preparing and joining", figures["total.wall_s"], " s", 30)
    yield from costs(f"... `{step}` alone", figures, step, None, 2000)
    yield row("... its traffic", figures[f"{step}.bytes"] / 1e6, " MB")


def profile():
    yield from whole_run("Profile 100,000 x 300", ours("profile", **WIDE), "profile")


def scorecard():
    figures = ours("train", **WIDE, settings={"client.train.kind": "scorecard"})
    yield from whole_run("A scorecard on 100,000 x 300", figures, "train")


def lookup():
    point = {"rows": 10**6, "columns": 0, "text_bytes": 32, "batch": 1000}
    yield from costs("Prepare 1M rows for lookup", ours("lookup", **point), "prepare", 15, 1000)
    with serving("lookup", **point) as hosts, blindjoin.Lookup(hosts.config("client")) as link:
        ids = iter(polars.read_csv(hosts.folder / "client.csv", infer_schema=False)["id"])
        yield row(
            "Look up one id on an open link", 1000 * timed(lambda: link.fetch([next(ids)]), 500), " ms", 5
        )


BENCHMARKS = {
    each.__name__: each
    for each in (
        start_up,
        predict,
        lookup,
        serve,
        aggregate,
        profile,
        scorecard,
        train,
        regression_far,
        regression_wide,
        trees,
        trees_far,
        trees_large,
        trees_sealing,
        trees_across_owners,
        join,
        shuffled,
        providers,
        scoring_while_publishing,
        scoring_under_trainings,
        reserved_memory,
        changes,
    )
}

if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    rows = (measured for name in parser.parse_args().only for measured in BENCHMARKS[name]())
    print_table(["Work", "Measured", "At most"], rows)
