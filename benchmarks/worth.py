"""The AUC that a report says is lost without a provider, against training again without that provider."""

import json
import tempfile
from pathlib import Path

import numpy as np
import polars

from benchmarks.measuring import print_table
from tests.support.hosts import Hosts
from tests.support.joins import init

ROWS = 10_000
KINDS = {"regression": (), "scorecard": (), "trees": ("train.trees=36", "train.depth=2")}
SOLD = {"provider1": ["debt"], "provider2": ["debt", "calls"], "provider3": ["noise"]}
"""The second sells all that the first does, and more. The third sells nothing of use."""


def _set_up(folder):
    draw = np.random.default_rng(0)
    debt, calls, noise, loan = draw.normal(size=(4, ROWS)).round(2)
    bad = (debt + 0.8 * calls + 0.6 * loan - 1.5 + draw.logistic(size=ROWS) > 0) * 1
    table = polars.DataFrame(
        {"id": np.arange(ROWS), "debt": debt, "calls": calls, "noise": noise, "loan": loan, "bad": bad}
    )
    inputs = ["--id", "id", "--label", "bad"]
    for name, columns in (SOLD | {"client": ["loan", "bad"]}).items():
        table.select("id", *columns).write_csv(folder / f"{name}.csv")
        inputs += [f"--{name.rstrip('123')}", folder / f"{name}.csv"]
    return init("train", folder, *inputs)


def _trained(hosts, kind, without=None):
    columns = ["loan", *(f"{name}:{own}" for name in SOLD if name != without for own in SOLD[name])]
    chosen = f"train.columns={json.dumps(columns)}"
    hosts.run("client", "jobs=[train]", f"train.kind={kind}", chosen, *KINDS[kind])
    return hosts.report("client")["steps"]["train"]


def worth():
    with tempfile.TemporaryDirectory() as name, Hosts(_set_up(Path(name))) as hosts:
        for service in ("cloud", *SOLD):
            hosts.start(service)
        hosts.run("client", "jobs=[join]")
        for kind in KINDS:
            whole, cells = _trained(hosts, kind), [kind]
            for provider, own in whole["providers"].items():
                again = whole["metrics"]["auc"] - _trained(hosts, kind, provider)["metrics"]["auc"]
                cells.append(f"{own['lost']['value']:.3f} ({again:.3f})")
            yield *cells, None


if __name__ == "__main__":
    print_table(["Kind", *SOLD], worth())
