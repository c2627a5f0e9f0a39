"""A service under load: what a score waits for, and the memory that sessions reserve against their peaks."""

import asyncio
import contextlib
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import polars

import blindjoin
from benchmarks.measuring import row
from protocols.train.client import train
from run_party import CATALOG
from runtime.sim.experiments import trials
from runtime.sim.experiments.design import Point
from tests.support.hosts import Hosts, editing, wait_for
from tests.support.joins import party_of

SERVICES = ("cloud", "provider")


@contextlib.contextmanager
def _hosts(job, **point):
    with tempfile.TemporaryDirectory() as name:
        trials.set_up(job, Point(exact=point.pop("exact", True), **point), Path(name), CATALOG)
        with Hosts(Path(name)) as hosts:
            yield hosts


def _restart(hosts, *settings):
    for name in SERVICES:
        if name in hosts.processes:
            hosts.stop(name)
        hosts.start(name, *settings)
    hosts.wait_until("provider", "published")


def _train_at_once(hosts, bank, count, go):
    async def main():
        async with party_of(hosts, bank) as party:
            await asyncio.gather(*(train(party) for _ in range(count)))

    os.nice(10)  # Other banks have hosts of their own.
    go.wait()
    asyncio.run(main())


def scoring_under_trainings(trainings=72, banks=3):
    """Small regressions, all started at once by other banks. Then the provider stops under the open link."""
    with _hosts("predict", rows=5000, batch=2000, client_columns=3, parties=banks + 1) as hosts:
        _restart(hosts)
        hosts.run("client")
        others, forking = (
            [f"client{number + 2}" for number in range(banks)],
            multiprocessing.get_context("fork"),
        )
        for bank in others:
            hosts.run(bank, "jobs=[join]")
        go = forking.Event()
        loads = [
            forking.Process(target=_train_at_once, args=(hosts, bank, trainings // banks, go))
            for bank in others
        ]
        for load in loads:
            load.start()
        records, times = polars.read_csv(hosts.folder / "client.csv", infer_schema=False).to_dicts(), []
        with blindjoin.Scorer(hosts.config("client")) as scorer:
            scorer.score(records[0])
            go.set()
            began = time.perf_counter()
            while any(load.is_alive() for load in loads):
                start = time.perf_counter()
                scorer.score(records[len(times) % len(records)])
                times.append(time.perf_counter() - start)
                time.sleep(0.02)
            start = time.perf_counter()
            hosts.stop("provider")
            stopping_s = time.perf_counter() - start
        if any(load.exitcode for load in loads):
            sys.exit("a training failed")
    yield row(
        f"The slowest of {len(times):,} scores under {trainings} trainings", 1000 * max(times), " ms", 500
    )
    yield row("... the median", 1000 * sorted(times)[len(times) // 2], " ms")
    yield row("... all the trainings", start - began, " s")
    yield row("Stopping a provider that a `Scorer` has a link to", stopping_s, " s", 5)


def _status_mb(pid, key):
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{key}:")[2].split()[0]) * 1024 / 1e6


def _peaks(hosts, work, job, *settings):
    """Each service starts afresh, since it keeps memory that it has freed."""
    _restart(hosts)
    pids = {name: hosts.processes[name].pid for name in SERVICES}
    for pid in pids.values():
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # The peak starts again from here.
    before = {name: _status_mb(pid, "VmRSS") for name, pid in pids.items()}
    hosts.run("client", f"jobs=[{job}]", *settings)
    for name, pid in pids.items():
        [entry] = wait_for(
            lambda own=name: [e for e in hosts.events(own, "step ended") if e["step"] == job], job
        )
        growth = _status_mb(pid, "VmHWM") - before[name]
        yield row(
            f"{work}: the {name}'s growth, against what it reserved", growth, " MB", entry["reserved_mb"]
        )


def reserved_memory(shapes=((300_000, 10), (40_000, 100), (6000, 600))):
    """The estimates by which services admit sessions must not be under the real peaks."""
    for rows, columns in shapes:
        size, point = f"{rows:,} x {columns}", {"rows": rows, "columns": columns, "batch": rows, "overlap": 1}
        with _hosts("train", **point, client_columns=2, exact=False) as hosts:
            for name in ("provider", "client"):
                with editing(hosts.config(name)) as config:
                    config["privacy"] = {"monthly_epsilon": 1000}
                    config.get("policy", {"client": {}})["client"] |= {"profile": {}, "overlap": {}}
            _restart(hosts)  # Preparing would leave freed memory for the first session.
            for job in ("overlap", "join", "profile"):
                yield from _peaks(hosts, f"`{job}`, {size}", job)
            for kind in ("regression", "scorecard", "trees"):
                yield from _peaks(hosts, f"{kind}, {size}", "train", f"train={{kind: {kind}, trees: 4}}")
            for name in ("provider", "client"):
                with editing(hosts.config(name)) as config:
                    config["privacy"] = {"epsilon": "exact"}
            yield from _peaks(hosts, f"exact regression, {size}", "train", "train={kind: regression}")
            for name in ("provider", "client"):
                with editing(hosts.config(name)) as config:
                    config["join"] = {"flow": "shuffled"}
            _restart(hosts)
            yield from _peaks(hosts, f"shuffled `join`, {size}", "join")
