"""Held-out AUC of trees and scorecards against their plaintext peers, and the profile's IV under noise.

Run it with `make accuracy`. Each model is joined and trained by real parties over TLS. docs/accuracy.md has
the method and the figures.
"""

import contextlib
import json
import sys
import tempfile
from argparse import ArgumentParser
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from benchmarks import real_tables
from benchmarks.measuring import drive, print_table
from benchmarks.real_tables import LABEL
from protocols.models.model import ModelHalf
from protocols.tables.features import read_features
from protocols.tables.settings import DataSettings
from tests.support.hosts import Hosts, wait_for
from tests.support.joins import init

KINDS = ("trees", "scorecard")
MOST_ROWS, MOST_EXACT_MATCHES, PROFILE_MATCHES = 50_000, 25_000, 20_000
LEAST_IV_CORRELATION, MOST_IV_FROM_NOISE = 0.9, 0.01
UNCAPPED = "privacy.monthly_epsilon=1e6"


@dataclass(frozen=True)
class Setting:
    title: str
    matches: int
    epsilon: str
    bounds: tuple[float, float]
    """How far each of `KINDS` may fall short of its peer, on the mean over tables and runs."""


SETTINGS = {
    "exact": Setting("`exact`", MOST_EXACT_MATCHES, "exact", (0.005, 0.005)),
    "10000": Setting("Default noise, 10,000 matches", 10_000, "5", (0.01, 0.01)),
    "4000": Setting("Default noise, 4,000 matches", 4_000, "5", (0.03, 0.02)),
}


def with_ids(table):
    table = table.sample(min(len(table), MOST_ROWS), random_state=0)
    return table.assign(id=[f"person{number}" for number in range(len(table))])


def owners_columns(table):
    """The client has the first, third, fifth... feature and the label, and the provider the others."""
    features = [name for name in table if name not in ("id", LABEL)]
    return ["id", *features[::2], LABEL], ["id", *features[1::2]]


def cross_products(alone):
    """A label from two products across the owners' columns, and two plain terms unless `alone`."""
    draw = np.random.default_rng(0)
    x = draw.normal(size=(6, 30_000))
    logits = x[0] * x[1] + x[2] * x[3] + (0 if alone else x[4] + x[5])
    return pd.DataFrame(
        {f"x{n}": own for n, own in enumerate(x)} | {LABEL: 1 * (logits > draw.logistic(size=30_000))}
    )


def split(folder, table, matches, run):
    """Four fifths of the matches train, as by default. All other rows of the table are held out."""
    if not (folder / "test.csv").exists():
        folder.mkdir(parents=True, exist_ok=True)
        shuffled, rows = table.sample(frac=1, random_state=run), int(0.8 * min(matches, len(table)))
        shuffled[:rows].to_csv(folder / "training.csv", index=False)
        shuffled[rows:].to_csv(folder / "test.csv", index=False)
    return folder


def run_peers(folders):
    if lacking := [folder for folder in folders if not (folder / "peers.json").exists()]:
        drive("plain_models", *(folder.resolve() for folder in lacking))


@contextlib.contextmanager
def services(job, table):
    """A provider with its columns of the whole table, and a cloud. The client's setting decides on noise."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for owner, columns in zip(("client", "provider"), owners_columns(table), strict=True):
            table[columns].to_csv(folder / f"{owner}.csv", index=False)
        files = "--provider", folder / "provider.csv", "--client", folder / "client.csv"
        with Hosts(init(job, folder, *files, "--id", "id", "--label", LABEL, "--exact")) as hosts:
            hosts.start("cloud"), hosts.start("provider", UNCAPPED)
            hosts.wait_until("provider", "published")
            yield hosts


def join(hosts, rows, epsilon):
    rows[owners_columns(rows)[0]].to_csv(hosts.folder / "client.csv", index=False)
    hosts.run("client", "jobs=[join]", f"privacy.epsilon={epsilon}", UNCAPPED)


def held_out_auc(hosts, test):
    """Of the sum of the two halves' scores."""
    paths = [hosts.folder / "out" / owner / "model.json" for owner in ("client", "provider")]

    def halves():
        return [ModelHalf.parse(json.loads(path.read_text()), path) for path in paths]

    wait_for(lambda: paths[1].exists() and len({half.id for half in halves()}) == 1, "the provider's half")
    total = 0
    for half in halves():
        blocks = read_features(test, DataSettings(), half.encoding)
        total += np.concatenate([half.score(block.values) for block in blocks])
    return roc_auc_score(pd.read_csv(test, usecols=[LABEL])[LABEL], total)


def measure(table, cases, kinds):
    """For each setting and kind, our AUC and the peer's in each run."""
    figures = defaultdict(list)
    with services("train", table) as hosts:
        for setting, folder in cases:
            join(hosts, pd.read_csv(folder / "training.csv"), setting.epsilon)
            peers = json.loads((folder / "peers.json").read_text())
            for kind in kinds:
                options = f"train.kind={kind}", "train.holdout=0", f"privacy.epsilon={setting.epsilon}"
                hosts.run("client", "jobs=[train]", *options, UNCAPPED)
                figures[setting, kind].append((held_out_auc(hosts, folder / "test.csv"), peers[kind]))
    return figures


def model_rows(tables, settings, kinds, runs, cache, bounded=True):
    cases = {
        name: [
            (setting, split(cache / f"{name}-{setting.matches}-{run}", table, setting.matches, run))
            for setting in settings
            for run in range(1 if setting.epsilon == "exact" else runs)
            if setting.epsilon == "exact" or len(table) >= setting.matches
        ]
        for name, table in tables.items()
    }
    run_peers([folder for own in cases.values() for _, folder in own])
    means = defaultdict(dict)
    for name, table in tables.items():
        for key, pairs in measure(table, cases[name], kinds).items():
            means[key][name] = np.mean(pairs, axis=0)
            print(name, key[0].title, key[1], means[key][name].round(4), file=sys.stderr, flush=True)
    for kind in kinds:
        for setting in settings:
            for name, (ours, peer) in means[setting, kind].items():
                yield kind, setting.title, name, f"{ours:.4f}", f"{peer:.4f}", f"{ours - peer:+.4f}", "", None
            if bounded and means[setting, kind]:
                (ours, peer), bound = (
                    np.mean([*means[setting, kind].values()], axis=0),
                    setting.bounds[KINDS.index(kind)],
                )
                figures = f"{ours:.4f}", f"{peer:.4f}", f"{ours - peer:+.4f}", f"-{bound}"
                yield kind, setting.title, "**mean**", *figures, bool(peer - ours <= bound)


def profile_rows(tables):
    """IV under default noise against that of the exact profile. Each owner gains a random column."""
    for name, table in tables.items():
        if len(table) < PROFILE_MATCHES:
            continue
        noise = np.random.default_rng(0).normal(size=(2, len(table)))
        table, values = table.assign(noise1=noise[0], noise2=noise[1]), []
        with services("profile", table) as hosts:
            for epsilon in ("exact", "5"):
                join(hosts, table[:PROFILE_MATCHES], epsilon)
                hosts.run("client", "jobs=[profile]", f"privacy.epsilon={epsilon}")
                columns = json.loads((hosts.folder / "out" / "client" / "profile.json").read_text())[
                    "columns"
                ]
                values.append(pd.Series({column["name"]: column["iv"] for column in columns}).sort_index())
        start, correlation = ("profile", "Default noise, 20,000 matches"), spearmanr(*values).statistic
        met = bool(correlation >= LEAST_IV_CORRELATION)
        yield (
            *start,
            f"{name}: IV's rank correlation",
            f"{correlation:.3f}",
            "",
            "",
            f"{LEAST_IV_CORRELATION}",
            met,
        )
        exact, noised = (own[["noise1", "noise2"]].max() for own in values)
        figures = f"{noised:.4f}", f"{exact:.4f}", f"{noised - exact:+.4f}", f"+{MOST_IV_FROM_NOISE}"
        yield *start, f"{name}: IV of a random column", *figures, bool(noised - exact <= MOST_IV_FROM_NOISE)


def rows(arguments):
    folder = arguments.tables or arguments.cache / "tables"
    if not folder.exists():
        real_tables.gather(folder, arguments.public)
    paths = [path for path in sorted(folder.glob("*.csv")) if path.stem in (arguments.names or [path.stem])]
    tables = {path.stem: with_ids(pd.read_csv(path)) for path in paths}
    if kinds := [kind for kind in KINDS if kind in arguments.only]:
        settings = [SETTINGS[name] for name in arguments.settings]
        yield from model_rows(tables, settings, kinds, arguments.runs, arguments.cache)
    if "products" in arguments.only:
        generated = {"products_and_sums": cross_products(False), "products_alone": cross_products(True)}
        generated = {name: with_ids(table) for name, table in generated.items()}
        setting = Setting("`exact`", 10_000, "exact", (1, 1))
        yield from model_rows(generated, [setting], ["trees"], 1, arguments.cache, bounded=False)
    if "profile" in arguments.only:
        yield from profile_rows(tables)


if __name__ == "__main__":
    parts = [*KINDS, "products", "profile"]
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path, help="a folder of CSV files with a 0/1 column `label`")
    parser.add_argument("--public", type=Path, default=real_tables.PUBLIC, help="the UCI files' folder")
    parser.add_argument(
        "--cache", type=Path, default=Path("results/accuracy"), help="delete it if tables change"
    )
    parser.add_argument("--names", nargs="+", help="only these tables")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--settings", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--runs", type=int, default=2, help="under noise, each on another sample")
    print_table(
        ["Kind", "Setting", "Table", "blindjoin", "Peer", "Difference", "Bound"], rows(parser.parse_args())
    )
