"""Makes a sample of every stored format: python -m tests.formats.make_sample

Run it after adding or changing a format. At a release, rename `unreleased.tar.xz` after it, and keep it for
good. The tables are generated, so the keys in the stores guard nothing. The identities are left out.
"""

import json
import shutil
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import polars

from protocols.models import registry
from run_party import CATALOG
from runtime import logs
from runtime.sim.experiments import trials
from runtime.sim.experiments.design import Point
from runtime.store.store import Store
from tests.support.commands import as_options, cli

SAMPLES = Path(__file__).with_name("samples")
NEWEST = SAMPLES / "unreleased.tar.xz"
KINDS = ("regression", "scorecard", "trees")
TABLES = {"rows": 120, "columns": 2, "batch": 110, "client_columns": 1, "overlap": 0.9}


def set_up(folder, job, point):
    """`run.json` says how the folder was run, so that a sample outlives changes to this file."""
    overrides = trials.set_up(job, point, folder, CATALOG)[1]
    (folder / "run.json").write_text(json.dumps({"point": point.model_dump(), "overrides": overrides}))
    return lambda *more: cli("simulate", folder, *as_options([*overrides, *more]))


def change_three_matches(folder, provider):
    table, asked = (polars.read_csv(folder / f"{side}.csv") for side in (provider, "client"))
    chosen = polars.col("id").is_in(table.join(asked, on="id")["id"].head(3).implode())
    table.with_columns(x0=polars.col("x0") + 900 * chosen).write_csv(folder / f"{provider}.csv")


def providers(folder):
    """Two providers under noise: a base and a delta, a profile, each kind of model, and two promotions."""
    little_noise = {"epsilon": 60, "monthly_epsilon": 10_000}
    settings = {
        "provider.privacy": little_noise,
        "client.privacy": little_noise,
        "provider.policy.client.profile": {},
        "provider.policy.client.predict.reasons": 1,
    }
    point = Point(
        rows=220, columns=1, batch=200, client_columns=1, overlap=0.8, providers=2, settings=settings
    )
    simulate = set_up(folder, "predict", point)
    for kind in KINDS:
        jobs = ["join"] * (kind == KINDS[0]) + ["train", "predict"]
        simulate(f"client.jobs={jobs}", f"client.train={{kind: {kind}, name: {kind}, trees: 6}}")
    with Store(folder / "state" / "client", logs.make_log()) as store:
        for kind in KINDS[1:]:
            registry.promote(store, registry.id_of(store, kind))
    change_three_matches(folder, "provider1")
    simulate("client.jobs=[join, profile]")
    for kind in KINDS:
        simulate("client.jobs=[predict]", f"client.predict.model={kind}")
        shutil.copy(folder / "out" / "client" / "scores.csv", folder / f"scores-{kind}.csv")


def lookup(folder):
    """A base and a delta, at the cloud too, and a pinned cover."""
    simulate = set_up(folder, "lookup", Point(**TABLES))
    simulate("client.lookup.cover=16")
    change_three_matches(folder, "provider")
    simulate()


def shuffled(folder):
    settings = {
        "provider.join.mask": "lwr",
        "provider.join.candidate_filter": "client",
        "client.join.flow": "shuffled",
    }
    set_up(folder, "join", Point(**TABLES, settings=settings))()


def periods(folder):
    """Monthly snapshots with categories and empty cells, then a changes file. The client has weights."""
    draw, people = np.random.default_rng(0), np.arange(1000, 1060)
    months = polars.DataFrame({"month": ["2024-01-31", "2024-02-29", "2024-03-31"]})
    table = months.join(polars.DataFrame({"id": people}), how="cross").with_columns(
        balance=polars.Series(draw.integers(0, 5000, 180)).scatter(range(0, 180, 9), None),
        region=draw.choice(["north", "south", "isles"], 180, p=[0.6, 0.38, 0.02]),
    )
    table.write_csv(folder / "provider.csv")
    table[61:64].with_columns(balance=polars.col("balance") + 1).write_csv(folder / "changes.csv")
    applicants = {
        "id": people + 1,
        "applied": ["2024-03-10"] * 30 + ["2024-04-10"] * 30,
        "weight": draw.integers(1, 4, 60),
        "label": draw.integers(0, 2, 60),
    }
    polars.DataFrame(applicants).write_csv(folder / "client.csv")
    tables = "--provider", folder / "provider.csv", "--client", folder / "client.csv", "--id", "id"
    dates = "--date", "applied", "--period", "month:month", "--by", "applied"
    cli("init", "profile", folder, *tables, *dates, "--label", "label", "--exact")
    overrides = ["client.data.weight=weight"]
    (folder / "run.json").write_text(json.dumps({"point": {}, "overrides": overrides}))
    cli("simulate", folder, *as_options(overrides))
    cli("simulate", folder, *as_options(overrides), "--changes", folder / "changes.csv")


def aggregate(folder):
    set_up(folder, "aggregate", Point(rows=100, columns=2))()


def without_owner(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for make in (providers, lookup, shuffled, periods, aggregate):
            (folder := Path(scratch, make.__name__)).mkdir()
            make(folder)
            shutil.rmtree(folder / "identities")
            for path in [*folder.glob("out/*/log.jsonl"), *folder.glob("out/**/*.html")]:
                path.unlink()
        for path in Path(scratch).rglob("*"):
            assert path.is_dir() or scratch.encode() not in path.read_bytes(), f"{path} names this machine"
        with tarfile.open(NEWEST, "w:xz") as sample:
            for folder in sorted(Path(scratch).iterdir()):
                sample.add(folder, folder.name, filter=without_owner)
