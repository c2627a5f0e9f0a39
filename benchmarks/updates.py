"""What a bureau's daily changes cost, with its services running."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import polars

import blindjoin
from benchmarks.measuring import changed, ours, row, serving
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


def changes(rows=10**7):
    point = {"rows": rows, "columns": 20, "batch": 10_000}
    with serving("join", **point) as hosts:
        full_s = _prepared(hosts)[0]["wall_s"]
        yield row(f"Prepare {rows:,} x 20", full_s, " s")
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


def large(rows=3 * 10**7):
    small, big = (ours("join", rows=count, columns=20, batch=10_000) for count in (10**6, rows))
    yield row(f"Prepare {rows:,} x 20", big["prepare.wall_s"], " s")
    yield row("... largest party's memory", big["peak_rss_mb.largest"], " MB", 2000)
    yield row(
        "... time a row, over that for 1M",
        big["prepare.wall_s"] / rows / small["prepare.wall_s"] * 1e6,
        "x",
        1.25,
    )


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
