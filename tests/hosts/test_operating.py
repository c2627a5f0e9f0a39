"""Services as an operator meets them."""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import urllib.request
from pathlib import Path

import polars
import pytest
from prometheus_client.parser import text_string_to_metric_families

from protocols.join.sealed import client as sealed
from protocols.join.sealed import steps
from protocols.privacy.level import EXACT
from runtime.errors import AbortedError
from runtime.net import identity
from runtime.session import hello_of, members_for, open_session
from tests.support.commands import RUN_PARTY
from tests.support.hosts import Hosts, editing, free_address, wait_for
from tests.support.joins import assert_joined, join_folder, party_of, random_tables, run_join

PROVIDER, CLIENT = random_tables(11)
CHANGED = PROVIDER.with_columns(polars.col("account") + 1)


@pytest.fixture
def hosts(tmp_path):
    with Hosts(join_folder(tmp_path, PROVIDER, CLIENT)) as hosts:
        yield hosts


@pytest.fixture
def serving(hosts):
    hosts.start("cloud"), hosts.start("provider")
    hosts.wait_until("provider", "published")
    return hosts


def audit(hosts, name):
    return [
        json.loads(line) for line in (hosts.folder / "state" / name / "audit.jsonl").read_text().splitlines()
    ]


def add_bank(hosts, name):
    """Its config and identity, known to the cloud but not yet to the provider."""
    files = {"certificate": f"identities/{name}.crt", "key": f"identities/{name}.key"}
    identity.generate(name, *(hosts.folder / path for path in files.values()))
    with editing(shutil.copy(hosts.config("client"), hosts.config(name))) as config:
        config["identity"] = files
    pin = {"role": "client", "certificate": files["certificate"]}
    with editing(hosts.config("cloud")) as config:
        config["peers"][name] = pin
    hosts.run("cloud", command="publish")
    return pin


def test_parties_start_in_any_order_and_services_stop_cleanly(hosts):
    client = hosts.start("client")
    waiting = hosts.wait_until("client", "waiting for a peer", 2)
    assert {line["peer"]: line["reason"] for line in waiting} == dict.fromkeys(
        hosts.addresses, "connection refused"
    )
    hosts.start("provider")
    hosts.wait_until("provider", "waiting for a peer")
    hosts.start("cloud")
    assert client.wait() == 0, hosts.log("client")
    assert_joined(hosts.folder, PROVIDER, CLIENT)
    assert [hosts.stop(name) for name in ("provider", "cloud")] == [0, 0]


def test_a_peer_that_never_starts_is_named_with_its_address(hosts):
    hosts.start("cloud")
    hosts.wait_until("cloud", "listening")
    stderr = hosts.run("client", "limits.connect_s=0.3", status=1).stderr
    assert f"error: provider at {hosts.addresses['provider']} cannot be reached: connection refused" in stderr


def test_versions_and_quotas_survive_a_restart(serving):
    with editing(serving.config("provider")) as config:
        config["policy"]["client"]["join"] = {"ids": 170}
    serving.run("provider", command="publish")
    first = run_join(serving)
    for name in ("provider", "cloud"):
        serving.stop(name, signal.SIGKILL)
        serving.start(name)
    assert run_join(serving).version == first.version
    assert_joined(serving.folder, PROVIDER, CLIENT)
    assert "170 ids a month has 10 left, not 80" in serving.run("client", status=1).stderr
    assert "998 of 1,000 sessions, 10 of 170 ids" in serving.run("provider", command="status").stdout


def test_a_cloud_that_lost_its_store_is_supplied_again(serving):
    first = run_join(serving)
    serving.stop("cloud")
    shutil.rmtree(serving.folder / "state" / "cloud")
    serving.start("cloud")
    assert "lacks version" in serving.run("client", status=1).stderr
    assert run_join(serving).version == first.version
    assert_joined(serving.folder, PROVIDER, CLIENT)


def test_a_repair_does_not_publish_a_file_that_the_operator_has_not(serving):
    [sealed_rows] = serving.folder.glob("state/cloud/items/layers/provider/*/sealed.rows")
    [own_rows] = serving.folder.glob("state/provider/items/versions/join/*/index.rows")
    for path in (sealed_rows, own_rows):
        path.write_bytes(path.read_bytes()[:-1])
    CHANGED.write_csv(serving.folder / "provider.csv")
    assert "damaged" in serving.run("client", status=1).stderr
    serving.wait_until("provider", "published", 2)
    run_join(serving)
    assert_joined(serving.folder, PROVIDER, CLIENT)
    serving.run("provider", command="publish")
    run_join(serving)
    assert_joined(serving.folder, CHANGED, CLIENT)


def test_a_retry_does_not_publish_a_file_that_the_operator_has_not(hosts):
    hosts.start("cloud", "limits.table_rows=299"), hosts.start("provider")
    assert (
        "may hold 299 rows (limits.table_rows)"
        in hosts.wait_until("provider", "publishing failed")[0]["error"]
    )
    PROVIDER.head(200).write_csv(hosts.folder / "provider.csv")
    assert "may hold 299 rows" in hosts.wait_until("provider", "publishing failed", 2)[1]["error"]
    assert not hosts.events("provider", "published")


def test_a_running_session_finishes_on_its_version_and_old_ones_can_be_removed(serving, monkeypatch):
    send_pads = sealed._send_pads

    async def publish_midway(*arguments):
        CHANGED.write_csv(serving.folder / "provider.csv")
        await asyncio.to_thread(serving.run, "provider", command="publish")
        await send_pads(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(sealed, "_send_pads", publish_midway)
        old = run_join(serving).version
    assert_joined(serving.folder, PROVIDER, CLIENT)
    new = run_join(serving).version
    assert_joined(serving.folder, CHANGED, CLIENT)

    listed = {line.split()[0]: line for line in serving.run("provider", command="status").stdout.splitlines()}
    assert (listed[old].endswith("current"), listed[new].endswith("current")) == (False, True)
    assert (
        "is the current version"
        in serving.run("provider", command="remove", arguments=[new], status=2).stderr
    )
    serving.run("provider", command="remove", arguments=[old])
    serving.run("provider", command="publish")
    assert [path.name for path in serving.folder.glob("state/*/items/*/*/*") if path.name in (old, new)] == [
        new
    ] * 2


def test_the_last_good_version_serves_after_a_bad_publication(serving):
    polars.concat([PROVIDER, CHANGED]).write_csv(serving.folder / "provider.csv")
    assert "repeats line" in serving.run("provider", command="publish", status=1).stderr
    run_join(serving)
    assert_joined(serving.folder, PROVIDER, CLIENT)
    serving.stop("provider")
    assert "repeats line" in serving.run("provider", "store=empty", status=2).stderr
    serving.start("provider")
    assert "repeats line" in serving.wait_until("provider", "publishing failed")[0]["error"]
    run_join(serving)
    assert_joined(serving.folder, PROVIDER, CLIENT)


def test_a_client_is_added_and_revoked_while_serving(serving):
    pin = add_bank(serving, "bank")
    assert "does not accept this party's certificate" in serving.run("bank", status=1).stderr
    with editing(serving.config("provider")) as config:
        config["peers"]["bank"] = pin
    serving.run("provider", command="publish")
    assert "does not grant join" in serving.run("bank", status=1).stderr
    with editing(serving.config("provider")) as config:
        config["policy"]["bank"] = {"join": {}}
    serving.run("provider", command="publish")
    serving.run("bank")
    assert_joined(serving.folder, PROVIDER, CLIENT, "bank")

    async def revoked_midway():
        async with party_of(serving, "bank") as party, open_session(party, steps.SESSION):
            with editing(serving.config("provider")) as config:
                del config["peers"]["bank"], config["policy"]["bank"]
            serving.processes["provider"].send_signal(signal.SIGHUP)
            await asyncio.sleep(30)

    with pytest.raises(AbortedError, match="no longer pinned"):
        asyncio.run(revoked_midway())
    serving.run("bank", status=1)
    serving.run("client")


def test_a_client_cannot_play_the_provider(serving):
    async def pretend():
        async with party_of(serving, "client", "role=provider") as party, open_session(party, steps.PREPARE):
            pass

    with pytest.raises(AbortedError, match="pinned for the role client, not provider"):
        asyncio.run(pretend())
    assert audit(serving, "cloud")[-1]["peers"] == {"dialler": "client"}


def test_a_client_cannot_enter_another_clients_session(serving):
    add_bank(serving, "bank")

    async def intrude():
        victim, intruder = party_of(serving, "client"), party_of(serving, "bank")
        async with victim, intruder, open_session(victim, steps.SESSION) as session:
            hello = hello_of(intruder, steps.SESSION, session.id, members_for(victim, steps.SESSION))
            await intruder.dialer.dial(intruder.config, intruder.trust, "cloud", hello)

    with pytest.raises(AbortedError, match="members of the session"):
        asyncio.run(intrude())


def test_a_batch_past_the_limit_is_refused_before_any_work(serving):
    async def announce():
        async with party_of(serving, "client") as party, open_session(party, steps.SESSION) as session:
            batch = steps.Batch(
                rows=1 << 30, width=steps.Width(columns=0, bins=0), marks=[0], keep="matched", level=EXACT
            )
            await session.send("provider", batch)
            await session.send("provider", steps.MaskSeeds(client=bytes(32), provider=bytes(32)))
            await session.receive("provider", steps.Terms)

    with pytest.raises(AbortedError, match=r"limits\.batch_ids"):
        asyncio.run(announce())


def test_a_join_past_a_services_disk_or_memory_is_refused_and_costs_no_quota(serving):
    """A column of 100 levels makes this table 0.8 MB of shares."""
    levels = polars.DataFrame({"id": [f"x{n}" for n in range(1000)], "bad": 0, "loan": 1})
    levels = levels.with_columns(town=polars.format("town {}", polars.int_range(1000) % 100))
    wide = polars.concat([CLIENT, levels], how="diagonal_relaxed").with_columns(id=polars.col("id").cast(str))

    def limit(name, **limits):
        with editing(serving.config(name)) as config:
            config["limits"] = limits
        serving.run(name, command="publish")

    limit("provider", stored_mb=1)
    run_join(serving, wide, "join.keep=all")
    with pytest.raises(
        AbortedError, match=r"provider refused.* 1 MB at most.* 0\.9\d? MB are spent.*stored_mb"
    ):
        run_join(serving, wide)
    limit("cloud", memory_mb=20)
    with pytest.raises(AbortedError, match=r"cloud refused.* it has 20 MB.*limits\.memory_mb"):
        run_join(serving)
    said = serving.run("provider", command="status").stdout
    assert "999 of 1,000 sessions" in said and re.search(r"stored for client: (0\.9|1\.0) MB", said)


def test_a_cloud_bounds_the_bytes_of_a_providers_tables(hosts):
    random_tables(11, 15_000)[0].write_csv(hosts.folder / "provider.csv")
    hosts.start("cloud", "limits.tables_mb=1"), hosts.start("provider")
    assert "limits.tables_mb raises it" in hosts.wait_until("provider", "publishing failed")[0]["error"]
    assert not list(hosts.folder.glob("state/cloud/items/**/*.rows"))


def test_audit_log_health_and_metrics(hosts):
    address = free_address()
    hosts.start("cloud"), hosts.start("provider", f"monitor={address}")
    stored = run_join(hosts)
    for name in ("provider", "cloud"):
        [entry] = wait_for(
            lambda name=name: [e for e in audit(hosts, name) if e["step"] == "join"], "the audit"
        )
        assert entry["peers"]["client"] == "client"
        assert [entry[key] for key in ("outcome", "version", "ids", "matches")] == [
            "done",
            stored.version,
            80,
            40,
        ]
    with urllib.request.urlopen(f"http://{address}/health") as health:
        assert health.read() == b"ok\n"
    with urllib.request.urlopen(f"http://{address}/metrics") as metrics:
        families = text_string_to_metric_families(metrics.read().decode())
    samples = [sample for family in families for sample in family.samples]
    joins = {own.name: own.value for own in samples if own.labels == {"step": "join", "outcome": "done"}}
    assert joins["blindjoin_steps_total"] == joins["blindjoin_latency_seconds_count"] == 1
    assert joins["blindjoin_step_seconds_total"] == joins["blindjoin_latency_seconds_sum"] > 0
    assert joins["blindjoin_sent_bytes_total"] > 0
    assert {"blindjoin_sessions_queued", "blindjoin_memory_reserved_bytes"} <= {own.name for own in samples}
    assert {"blindjoin_sessions_running", "blindjoin_latency_seconds_bucket"} <= {own.name for own in samples}


def test_a_frozen_peer_is_noticed_and_the_other_service_goes_on(serving, monkeypatch):
    async def freeze(*_arguments):
        serving.processes["cloud"].send_signal(signal.SIGSTOP)
        await asyncio.sleep(30)

    with monkeypatch.context() as patch, pytest.raises(Exception, match="cloud was silent for 2 s"):
        patch.setattr(sealed, "_send_pads", freeze)
        run_join(serving, None, "limits.silence_s=2")
    serving.processes["cloud"].send_signal(signal.SIGCONT)
    assert run_join(serving).matches == 40


def test_two_services_cannot_share_a_store(serving):
    assert "another service is running" in serving.run("cloud", f"listen={free_address()}", status=2).stderr


def test_check_passes_and_uses_no_quota(serving):
    assert "80 rows" in serving.run("client", command="check").stdout
    assert "link to the cloud" in serving.run("provider", command="check").stdout
    assert "1,000 of 1,000 sessions" in serving.run("provider", command="status").stdout


def test_check_says_which_thing_is_wrong(serving):
    folder = serving.folder
    identity.generate("old", folder / "old.crt", folder / "old.key", days=-3)
    swapped = (
        "peers.provider.certificate=identities/cloud.crt",
        "peers.cloud.certificate=identities/provider.crt",
    )
    for settings, status, words in [
        (["peers.cloud.certificate=old.crt"], 2, "old.crt expired on"),
        (["identity.key=old.key"], 2, "is not the unencrypted key of"),
        (swapped, 1, "showed a certificate other than the pinned cloud.crt"),
        ([f"peers.cloud.address={free_address()}"], 1, "cannot be reached: connection refused"),
        (["data.id_case=fold"], 1, '"data.id_case" differs'),
        (["data.id=absent"], 2, "absent"),
    ]:
        stdout = serving.run("client", *settings, command="check", status=status).stdout
        assert any(line.startswith("FAIL") and words in line for line in stdout.splitlines()), stdout


def descendants(pid):
    children = [
        int(child)
        for path in Path(f"/proc/{pid}/task").glob("*/children")
        for child in path.read_text().split()
    ]
    return children + [further for child in children for further in descendants(child)]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(
    not Path(f"/proc/self/task/{os.getpid()}/children").exists(), reason="needs Linux's /proc"
)
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_simulation_leaves_no_process(tmp_path, how):
    folder = join_folder(tmp_path, *random_tables(12, 400_000))
    with subprocess.Popen([*RUN_PARTY, "simulate", folder], stderr=subprocess.PIPE, text=True) as simulation:
        # The fork server, three parties and a worker process.
        wait_for(lambda: len(descendants(simulation.pid)) >= 5, "the workers")
        started = descendants(simulation.pid)
        simulation.send_signal(how)
        stderr = simulation.communicate(timeout=30)[1]
    wait_for(lambda: not any(map(alive, started)), "every process to end", 10)
    assert "Traceback" not in stderr
    assert how == signal.SIGKILL or "error: stopped before the job finished" in stderr
