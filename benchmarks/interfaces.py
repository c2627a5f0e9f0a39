"""How long a user waits for each job through each interface: `python -m benchmarks.interfaces`.

The tables are the demo's, with decimals, categories and missing cells, and no other benchmark uses them.
"""

import asyncio
import logging
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import blindjoin
from benchmarks.measuring import SLOW_LINK, timed
from protocols.crypto import x25519
from protocols.trials.samples import write_samples
from run_party import CATALOG
from runtime import logs
from runtime.sim import simulation
from runtime.sim.slow_link import LinkShape
from tests.support.commands import RUN_PARTY, as_options, cli
from tests.support.hosts import Hosts, editing

SIZES = ((20_000, 5_000), (1_000_000, 50_000))
"""The bureau's rows, and the bank's."""
JOBS = ("join", "overlap", "profile", "train", "predict", "lookup")
OWNERS = ("owner1", "owner2", "owner3")
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def _command_s(*words):
    """In a new process, so that its start counts."""
    return timed(partial(cli, *words, env=os.environ), 1)


def _far_s(folder, *settings):
    far = partial(simulation.simulate, folder, CATALOG, logs.make_log(logging.WARNING), settings)
    return timed(lambda: asyncio.run(far(LinkShape(**SLOW_LINK))), 1)


def _bureau_and_bank(data):
    """Each job is timed once the provider has prepared for it."""
    folder, tables = data / "work", {"provider": data / "bureau.csv", "client": data / "bank_a.csv"}
    options = {"score": tables["client"], "id": "customer_id", "label": "defaulted", "kind": "scorecard"}
    blindjoin.init("predict", folder, **tables, **options)
    for name in tables:
        with editing(folder / f"{name}.yaml") as config:
            config["privacy"] = {"monthly_epsilon": 1000}
            if name == "provider":
                config["policy"]["client"] = {job: {"ids": 10**9} for job in JOBS}
                config["lookup"] = {"columns": {"client": "all"}}
    times = {}
    for job in JOBS:
        only = f"client.jobs=[{job}]"
        simulate = partial(_command_s, "simulate", folder, "--set", only)
        times[job] = {"first": simulate(), "simulate": simulate(), "far": _far_s(folder, only)}
    with Hosts(folder) as hosts:
        hosts.start("cloud"), hosts.start("provider")
        hosts.wait_until("provider", "published")
        for job in JOBS:
            only, client = [f"jobs=[{job}]"], hosts.config("client")
            run = partial(blindjoin.run, client, overrides=only)
            run()  # A new model's scores are sealed at the first query.
            times[job] |= {"run": _command_s("run", client, *as_options(only)), "python": timed(run, 1)}
    return times


def _lenders(data):
    """A job of `aggregate` runs once, so each interface gets a folder of its own."""

    def new(name):
        owners = [data / f"lender_{site}.csv" for site in (1, 2, 3)]
        blindjoin.init("aggregate", data / name, owner=owners, label="defaulted")
        return data / name

    def on_hosts(name, run_owners):
        with Hosts(new(name)) as hosts:
            for service in ("authority", "cloud"):
                hosts.start(service), hosts.wait_until(service, "listening")
            return timed(lambda: run_owners(list(map(hosts.config, OWNERS))), 1)

    def commands(configs):
        started = [subprocess.Popen([*RUN_PARTY, "run", own], **QUIET) for own in configs]
        if {process.wait() for process in started} != {0}:
            raise RuntimeError("an owner failed")

    async def calls(configs):
        await asyncio.gather(*map(blindjoin.run_async, configs))

    return {
        "first": _command_s("simulate", new("near")),
        "far": _far_s(new("far")),
        "run": on_hosts("commands", commands),
        "python": on_hosts("calls", lambda configs: asyncio.run(calls(configs))),
    }


COLUMNS = {
    "first": "First `simulate`",
    "simulate": "Again",
    "far": "... on the slow link",
    "run": "`run`, separate hosts",
    "python": "`blindjoin.run`",
}

if __name__ == "__main__":
    os.environ["no_proxy"] = "*"
    print(f"X25519 from {x25519.backend()}\n\n| Job | Rows | {' | '.join(COLUMNS.values())} |")
    print("|---" * (len(COLUMNS) + 2) + "|")
    for bureau_rows, bank_rows in SIZES:
        with tempfile.TemporaryDirectory() as name:
            write_samples(Path(name), bureau_rows, bank_rows)
            for job, times in (_bureau_and_bank(Path(name)) | {"aggregate": _lenders(Path(name))}).items():
                size = (
                    f"3 x {bank_rows // 2:,}" if job == "aggregate" else f"{bank_rows:,} of {bureau_rows:,}"
                )
                cells = (f"{times[key]:.2f} s" if key in times else "" for key in COLUMNS)
                print(f"| `{job}` | {size} | {' | '.join(cells)} |", flush=True)
