"""Row-parallel work on a real two-node Ray cluster on loopback."""

import os
import signal
import tempfile
from pathlib import Path

import pytest

from run_party import CATALOG
from runtime.sim.experiments import trials
from runtime.sim.experiments.design import Point
from tests.support.commands import ROOT
from tests.support.hosts import Hosts, wait_for
from tests.support.joins import assert_joined, join_folder, random_tables


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    # Left alone, Ray looks for a public address, and its dashboard process asks cloud metadata
    # services where it runs, even with usage statistics off. This cluster does neither.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("HOME", str(tmp_path))  # Ray keeps its access token there.
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    pytest.importorskip("ray", reason="needs the ray extra")
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    monkeypatch.setattr(Node, "start_api_server", lambda *_arguments, **_keywords: None)
    node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("RAY_TMPDIR", folder)
        nodes = Cluster(initialize_head=True, head_node_args={**node, "include_dashboard": False})
        try:
            nodes.add_node(**node)
            yield nodes
        finally:
            nodes.shutdown()


def busy_workers(node):
    """The processes of a node of this test's cluster that are in one of our tasks."""
    raylet = node.all_processes["raylet"][0].process.pid
    children = [
        pid for path in Path(f"/proc/{raylet}/task").glob("*/children") for pid in path.read_text().split()
    ]
    return [int(pid) for pid in children if b"_timed" in Path(f"/proc/{pid}/cmdline").read_bytes()]


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="needs Linux's /proc")
def test_a_join_is_right_although_a_worker_is_killed_midway(cluster, tmp_path):
    provider, client = random_tables(31, 300_000, 500, 300)
    with Hosts(join_folder(tmp_path, provider, client)) as hosts:
        hosts.start("cloud"), hosts.start("provider", f"workers.ray={cluster.address}")
        wait_for(lambda: busy_workers(cluster.head_node), "work on the first node")
        [second] = cluster.worker_nodes
        os.kill(wait_for(lambda: busy_workers(second), "work on the second node")[0], signal.SIGKILL)
        hosts.wait_until("provider", "published")
        assert hosts.events("provider", "publishing failed") == []
        hosts.run("client")
        assert hosts.stop("provider") == 0
    assert_joined(tmp_path, provider, client)


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="needs Linux's /proc")
@pytest.mark.parametrize(
    ("job", "point", "settings"),
    [
        ("lookup", Point(rows=100_000, columns=1, batch=100), []),
        ("join", Point(rows=400, columns=10, batch=30), ["join.shuffle=paillier"]),
    ],
    ids=["sealing", "paillier"],
)
def test_other_row_parallel_work_runs_there_too(cluster, tmp_path, job, point, settings):
    trials.set_up(job, point, tmp_path, CATALOG)
    with Hosts(tmp_path) as hosts:
        hosts.start("cloud"), hosts.start("provider", f"workers.ray={cluster.address}", *settings)
        wait_for(lambda: any(map(busy_workers, cluster.list_all_nodes())), "work on the cluster")
        hosts.run("client", *(["join.flow=shuffled"] if job == "join" else []))
    trials.trial_of(job, CATALOG).verify(tmp_path, point, CATALOG, "client")
