"""Row-parallel work on a real two-node Ray cluster on loopback."""

import asyncio
import contextlib
import secrets
import subprocess
import tempfile
import time
from collections import Counter

import numpy as np
import polars as pl
import pytest

from protocols.blocks.published import digests
from protocols.blocks.published.data import take_up
from protocols.blocks.sealed import sealer
from protocols.blocks.sealed.layers import SUPERSEDED_FILE
from protocols.crypto import curve, pads
from protocols.join.sealed.preparing import _EncodedRows
from protocols.tables import loading
from protocols.tables.encode.tallies import NumberTally
from protocols.tables.read import chunks
from protocols.tables.read.delimited import DelimitedFile
from run_party import CATALOG
from runtime.compute import workers
from runtime.compute.workers import Workers
from runtime.config.schema import WorkerSettings
from runtime.errors import BlindjoinError, InputError
from runtime.job import Request
from runtime.publication import Publication
from runtime.sim.experiments import trials
from runtime.sim.experiments.design import Point
from tests.published.provider import Provider
from tests.support.commands import ROOT
from tests.support.hosts import Hosts, wait_for

pytest.importorskip("ray", reason="needs the ray extra")

WORK = {
    "parsing the file": (DelimitedFile, "_parse"),
    "hashing rows": (digests, "entries_of"),
    "indexing": (digests, "count_ids"),
    "comparing": (digests, "differences"),
    "parsing cells": (loading._RowParser, "parse"),
    "tallying": (NumberTally, "of"),
    "sealing": (pads, "seal"),
}


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        # Left alone, Ray looks for a public address, and its dashboard process asks cloud metadata
        # services where it runs, even with usage statistics off. This cluster does neither.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        patch.setenv("HOME", folder)
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("PYTHONPATH", str(ROOT))
        from ray._private.node import Node
        from ray.cluster_utils import Cluster

        patch.setattr(Node, "start_api_server", lambda *_arguments, **_keywords: None)
        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
        nodes = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
        try:
            nodes.add_node(**node)
            yield nodes
        finally:
            nodes.shutdown()


def workers_on(address):
    return contextlib.closing(Workers(WorkerSettings(ray=address)))


@pytest.fixture(scope="module")
def on_ray(cluster):
    with workers_on(cluster.address) as own:
        yield own


def call(on, function, *arguments):
    return next(on.starmap(function, [arguments], cost_s=100))


@contextlib.contextmanager
def provider_in(folder, monkeypatch, on=None):
    """With small pieces, and with any work large enough for a cluster."""
    folder.mkdir()
    with monkeypatch.context() as patch, contextlib.closing(Provider(folder)) as provider:
        patch.setattr(chunks, "CHUNK_CELLS", 1024)
        if on:
            patch.setattr(workers, "_WORTH_STARTING_S", 0)
            patch.setattr(provider.party.workers, "_cluster", on._cluster)
        yield provider
        patch.undo()


def prepare(provider, table):
    """All that a sealed join's publishing does before the upload."""

    async def main():
        data = await publication.once(take_up)
        return data, await sealer.publish(publication, data, _EncodedRows(party, data))

    party = provider.party
    provider.write(table)
    with Publication(party, "request", Request()) as publication, party.step("prepare"):
        made = asyncio.run(main())
        party.versions.switch(publication.release, 2)
    return made


def test_a_prepare_leaves_the_host_no_work_on_rows_and_gives_the_same_bytes(on_ray, tmp_path, monkeypatch):
    generator, ids = np.random.default_rng(0), np.arange(3000)
    first = pl.DataFrame(
        {
            "id": ids,
            "amount": generator.normal(100, 20, len(ids)).round(2),
            "job": generator.choice(["cook", "judge, retired"], len(ids)),
            "branch": np.where(ids < 2000, "north", "south"),  # One that the first pieces do not show.
        }
    )
    second = first[20:].with_columns(pl.col("amount") + (pl.col("id") % 50 == 0))
    key, here, stored, counts = curve.fresh_scalar(), Counter(), [], []
    monkeypatch.setattr(secrets, "randbits", lambda _bits: 1)
    monkeypatch.setattr(curve, "fresh_scalar", lambda: key)
    for work, (owner, name) in WORK.items():
        original = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *given, own=original, work=work: here.update([work]) or own(*given)
        )

    for name, on in {"host": None, "cluster": on_ray}.items():
        with provider_in(tmp_path / name, monkeypatch, on) as provider:
            prepare(provider, first)
            data, table = prepare(provider, second)
            base, delta = table.items
            paths = [*sorted(data.table.path.glob("*.rows")), *sorted(data.head.path.glob("*.rows"))]
            paths += [base.path / "index.rows", delta.path / SUPERSEDED_FILE]
            stored.append((table.frozen, [path.read_bytes() for path in paths]))
        counts.append(here.copy())
        here.clear()
    assert set(counts[0]) == set(WORK)
    assert not counts[1]
    assert stored[0] == stored[1]


def test_a_bad_row_is_named_as_on_the_host_and_other_hashes_are_refused(on_ray, tmp_path, monkeypatch):
    rows = "".join(f"{number},1\n" for number in range(3000))
    with provider_in(tmp_path / "cluster", monkeypatch, on_ray) as provider:
        with pytest.raises(InputError, match="line 3002: the row has 3 cells") as caught:
            provider.publish(f"id,x\n{rows}a,b,c\n")
        assert "data.delimiter" in caught.value.hint
        monkeypatch.setattr(digests, "canary", lambda _seed: 0)
        with pytest.raises(BlindjoinError, match="hashes rows differently"):
            provider.publish(f"id,x\n{rows}")


def test_a_call_whose_worker_is_killed_runs_again(on_ray, tmp_path):
    once = f"mkdir {tmp_path}/tried && kill -9 $PPID; echo done"
    assert call(on_ray, subprocess.check_output, ["sh", "-c", once]) == b"done\n"
    assert (tmp_path / "tried").exists()


@pytest.mark.parametrize(
    ("job", "settings", "work"),
    [
        ("predict", [], {"published.table", "parse.learning", "sealed.rows", "crypto.sealing"}),
        ("lookup", [], {"published.table", "tables.records", "lookup.covers"}),
        ("join", ["join.shuffle=paillier"], {"crypto.paillier"}),
    ],
    ids=["sealed join and scores", "lookup", "paillier"],
)
def test_a_service_works_there_and_its_results_are_right(cluster, tmp_path, job, settings, work):
    point, sent = Point(rows=120, columns=2, batch=100, overlap=0.9, exact=job != "lookup"), tmp_path / "sent"
    trials.set_up(job, point, tmp_path, CATALOG)
    with Hosts(tmp_path) as hosts:
        hosts.start("cloud")
        hosts.start(
            "provider", f"workers.ray={cluster.address}", *settings, environment={"ALL_ON_RAY": str(sent)}
        )
        hosts.wait_until("provider", "published")
        hosts.run("client", *["join.flow=shuffled"] * bool(settings))
        assert hosts.stop("provider") == 0
    trials.trial_of(job, CATALOG).verify(tmp_path, point, CATALOG, "client")
    assert work <= {".".join(module.split(".")[-2:]) for module in sent.read_text().split()}


def test_a_wrong_token_is_named(cluster, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    with workers_on(cluster.address) as own, pytest.raises(BlindjoinError, match="token is missing or wrong"):
        call(own, abs, -1)


def test_a_party_outlives_its_cluster_and_says_what_is_gone(cluster, monkeypatch):
    """It takes the cluster apart, so it comes last."""

    def fault():
        with pytest.raises(BlindjoinError) as raised:
            call(own, abs, -1)
        return raised.value.message

    monkeypatch.setenv("RAY_gcs_rpc_server_reconnect_timeout_s", "1")
    with workers_on(cluster.address) as own:
        assert call(own, abs, -1) == 1
        running = own._cluster.submit((time.sleep, (1000,)))
        for node in cluster.list_all_nodes():
            node.kill_raylet()
        with pytest.raises(BlindjoinError, match="its Ray cluster failed"):
            running.result()
        monkeypatch.setenv("RAY_gcs_server_request_timeout_seconds", "3")
        # On a busy machine, the head itself may miss so short a deadline.
        wait_for(lambda: "its host is not a node" in fault(), "the lack of a node to be named")
        cluster.head_node.kill_gcs_server()
        assert "cannot be reached" in fault()
