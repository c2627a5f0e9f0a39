"""What a bureau's daily changes cost, with its services running."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import polars

import blindjoin
from benchmarks.measuring import changed, ours_on_hosts, row, serving, session_s
from run_party import CATALOG
from runtime.sim.experiments.design import Point
from runtime.sim.experiments.trials import trial_of
from tests.support.commands import cli

CHANGES = 10_000


def _publish(hosts, *arguments):
    """The command's own time, as its user waits for it, and the service's notes."""
    start = time.perf_counter()
    cli("publish", hosts.config("provider"), *arguments)
    return time.perf_counter() - start, _prepared(hosts)[-1]


def _prepared(hosts):
    entries = map(json.loads, (hosts.folder / "state/provider/audit.jsonl").read_text().splitlines())
    return [entry for entry in entries if "sealed_rows" in entry and entry["step"] == "prepare"]


def _peak_mb(pid):
    """A process's and its workers', added up, as reports have it."""
    children = [
        child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
    ]
    own = int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
    return own + sum(map(_peak_mb, children))


def _uncache(store):
    for path in store.rglob("*.rows"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def changes(rows=3 * 10**7):
    """The targets for changes are set for 10M rows, and only get harder with more."""
    small, point = (
        ours_on_hosts("join", rows=rows // 30, columns=20, batch=10_000),
        {"rows": rows, "columns": 20, "batch": 10_000},
    )
    with serving("join", **point) as hosts:
        full_s = _prepared(hosts)[0]["wall_s"]
        yield row(f"Prepare {rows:,} x 20", full_s, " s")
        yield row(
            "... time a row, over that for a thirtieth", full_s / 30 / small["prepare.wall_s"], "x", 1.25
        )
        for name, process in hosts.processes.items():
            yield row(f"... the {name}'s memory", _peak_mb(process.pid), " MB", 2000)
        yield row(
            "A session of 10,000 ids, over one against a thirtieth",
            session_s(hosts, "join") / small["session_s"],
            "x",
            1.25,
        )
        yield row(
            "... with none of the cloud's table in memory",
            session_s(hosts, "join", partial(_uncache, hosts.folder / "state/cloud")),
            " s",
        )
        changed(hosts.folder, CHANGES, 0).write_csv(hosts.folder / "changes.csv")
        seconds, notes = _publish(hosts, "--changes", hosts.folder / "changes.csv")
        yield row(f"... {notes['sealed_rows']:,} changes, from a changes file", seconds, " s", 3)
        yield row("... traffic", notes["bytes"] / 1e6, " MB", 10)
        changed(hosts.folder, CHANGES, 1, in_place=True)
        seconds, notes = _publish(hosts)
        yield row(
            f"... {notes['sealed_rows']:,} changes in a whole new file, over a full prepare",
            seconds / full_s,
            "x",
            0.25,
        )
        hosts.run("client")
        trial_of("join", CATALOG).verify(hosts.folder, Point(**point), CATALOG, "client")


def scoring_while_publishing(rows=10**6):
    """From before a new base of scores is sealed, until the open link has fetched it and moved over."""
    with serving("predict", rows=rows, columns=20, batch=10_000, client_columns=3, exact=True) as hosts:
        records, times = polars.read_csv(hosts.folder / "client.csv", infer_schema=False).to_dicts(), []
        tables = hosts.folder / "state/client/items/scores/provider"
        [old] = tables.iterdir()
        with blindjoin.Scorer(hosts.config("client")) as scorer, ThreadPoolExecutor() as pool:
            scorer.score(records[0])
            publishing = pool.submit(_publish, hosts, "--full")
            while not publishing.done() or (publishing.result() and old.exists()):
                start = time.perf_counter()
                scorer.score(records[len(times) % len(records)])
                times.append(time.perf_counter() - start)
                time.sleep(0.02)
    yield row(
        f"The slowest of {len(times):,} scores while {rows:,} rows are published",
        1000 * max(times),
        " ms",
        100,
    )
    yield row("... the 99th percentile", 1000 * sorted(times)[len(times) * 99 // 100], " ms")
