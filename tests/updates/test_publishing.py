"""Publishing is all or nothing, is checked, costs clients nothing, resumes, and bounds the disk."""

import asyncio
import contextlib
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

import blindjoin
from protocols.blocks.sealed import copies
from protocols.join.sealed import client as sealed
from protocols.models import model
from runtime.store.store import Store
from tests.support.commands import cli, simulate
from tests.support.hosts import Hosts, editing, wait_for
from tests.support.joins import assert_joined, join_folder, run_join
from tests.updates.bureau import BANK, IDS, WEIGHT, Bureau, people


def with_news(table, seed=1):
    return pl.concat([people(IDS[:40], seed), table.filter(~pl.col("id").is_in(IDS[:40]))])


def test_with_the_helper_down_no_job_switches_and_the_next_attempt_seals_nothing_twice(bureau):
    bureau.stop("cloud")
    bureau.write(new := with_news(bureau.table))
    stderr = bureau.publish(status=1).stderr
    assert "cannot be reached" in stderr and "goes on with the data that it had" in stderr
    bureau.start("cloud"), bureau.wait_until("cloud", "listening")
    bureau.assert_serves_table()
    bureau.publish()
    assert bureau.prepared()["sealed_rows"] == 2 * 40  # The join's delta was sealed before.
    bureau.table = new
    bureau.assert_serves_table()


def test_with_one_jobs_limit_exceeded_no_job_switches(bureau):
    with editing(bureau.config("provider")) as config:
        config["lookup"]["max_table_mb"] = 1
    long = "0" * 2000 + pl.col("age").cast(pl.String)
    bureau.write(with_news(bureau.table).with_columns(age=long))
    assert "lookup.max_table_mb" in bureau.publish("--force", status=1).stderr
    bureau.assert_serves_table()


def test_each_of_two_overlapping_commands_hears_its_own_outcome_without_the_audit_log(bureau):
    good = bureau.write(people(IDS[:5], 1), "good.csv")
    bad = bureau.write(people(IDS[5:10], 2).rename({"debt": "owed"}), "bad.csv")
    bureau.processes["cloud"].send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(bureau.publish, "--changes", good)
        wait_for(lambda: len(bureau.items("provider", "versions/join")) == 2, "the first to be under way")
        second = pool.submit(bureau.publish, "--changes", bad, status=1)
        (log := bureau.folder / "state/provider/audit.jsonl").rename(log.with_suffix(".1"))
        bureau.processes["cloud"].send_signal(signal.SIGCONT)
        assert "15 sealed anew" in first.result().stdout and "debt" in second.result().stderr
    bureau.table = bureau.table.update(people(IDS[:5], 1), on="id")
    bureau.assert_serves_table()


BREAKS = {
    "debt": lambda table: table.with_columns((pl.col("debt") * 100).round()),
    "age": lambda table: table.with_columns(age=None),
    "grade": lambda table: table.rename({"grade": "rating"}),
    "600 to 200": lambda table: table.head(200),
}


def test_a_break_is_refused_also_at_a_restart_until_it_is_forced(bureau):
    for named, broken in BREAKS.items():
        bureau.write(broken(bureau.table))
        stderr = bureau.publish(status=1).stderr
        assert named in stderr and "--force" in stderr
    bureau.restart()
    bureau.assert_serves_table()
    bureau.publish("--force")
    bureau.table = bureau.table.head(200)
    bureau.assert_serves_table()


def test_a_model_in_use_holds_up_data_that_it_cannot_score_and_its_loss_costs_no_quota(bureau):
    with editing(bureau.config("provider")) as config:
        config["data"]["columns"] = ["debt", "age"]
    assert "does not fit the model" in bureau.publish(status=1).stderr
    bureau.restart()
    with blindjoin.Scorer(bureau.config("client")) as scorer:
        bureau.assert_scores(scorer)
    bureau.publish("--force")
    before = bureau.quota()
    for _ in range(3):
        with pytest.raises(blindjoin.BlindjoinError, match="no longer fits this model"):
            blindjoin.Scorer(bureau.config("client"))
    assert bureau.quota() == before


def test_a_lost_or_damaged_version_costs_no_quota(bureau):
    before = bureau.quota()
    [path] = bureau.folder.glob("state/cloud/items/layers/provider/*")
    path.rename(bureau.folder / "lost")
    assert "lacks version" in bureau.run("client", status=1).stderr
    [path] = bureau.folder.glob("state/provider/items/versions/predict/*/index.rows")
    path.write_bytes(path.read_bytes()[:-1])
    for table in bureau.folder.glob("state/client/items/scores/provider/*"):
        table.rename(bureau.folder / "dropped")
    blindjoin.Scorer(bureau.config("client")).close()
    # The session that found the damage is given back. The one after it is counted.
    assert bureau.quota() == [
        line.replace("999 of", "998 of") if " predict " in line else line for line in before
    ]
    bureau.assert_serves_table()


def test_a_session_that_a_stop_cuts_short_costs_no_quota(bureau, monkeypatch):
    async def stop_provider(*_arguments):
        await asyncio.to_thread(bureau.stop, "provider")
        await asyncio.sleep(30)

    before = bureau.quota()
    monkeypatch.setattr(sealed, "_send_pads", stop_provider)
    with pytest.raises(blindjoin.BlindjoinError, match="it was stopped"):
        run_join(bureau)
    assert bureau.quota() == before


def test_columns_that_each_pass_are_refused_if_together_they_move_a_models_scores(tmp_path):
    draw = np.random.default_rng(1)
    with Bureau(tmp_path) as bureau:
        bureau.table = bureau.table.with_columns(limit=(pl.col("debt") + draw.normal(0, 50, 600)).round(2))
        bureau.write(bureau.table)
        bureau.store_model({"debt": WEIGHT, "limit": -WEIGHT})
        blindjoin.Scorer(bureau.serve().config("client")).close()
        bureau.write(bureau.table.with_columns(pl.col("limit") + 100))
        assert "its scores are distributed differently" in bureau.publish(status=1).stderr
        bureau.publish("--force")
        blindjoin.Scorer(bureau.config("client")).close()


def test_no_option_is_silently_passed_over_and_force_brings_nobody_back(bureau):
    gone = bureau.write(pl.DataFrame({"id": IDS[:10]}), "gone.csv")
    bureau.publish("--deletions", gone)
    assert "590 rows" in bureau.publish("--force").stdout
    assert "keeps the overrides" in bureau.publish("--set", "data.path=gone.csv", status=1).stderr
    assert (
        "no data to change"
        in bureau.run("cloud", command="publish", arguments=["--deletions", gone], status=1).stderr
    )
    assert "600 rows" in bureau.publish("--revert").stdout
    bureau.assert_serves_table()
    with editing(bureau.config("provider")) as config:
        config["policy"], config["retention"] = {}, {"versions": 1}
    assert "grants no job" in bureau.publish("--deletions", gone, status=1).stderr
    bureau.publish()
    wait_for(
        lambda: not bureau.items("cloud", "layers/provider") + bureau.items("cloud", "records/provider"),
        "tidying",
    )


def test_an_open_link_answers_from_its_old_table_until_it_has_the_new_one(bureau, monkeypatch):
    receive, config = copies.Keeper.receive, bureau.config("client")

    async def slow(*arguments):
        while not downloads_may_end:
            await asyncio.sleep(0.01)
        return await receive(*arguments)

    def has_switched(check, link):
        with contextlib.suppress(AssertionError):
            return check(link) is None

    with blindjoin.Scorer(config) as scorer, blindjoin.Lookup(config) as lookup:
        downloads_may_end = False
        monkeypatch.setattr(copies.Keeper, "receive", slow)
        bureau.write(new := with_news(bureau.table))
        bureau.publish("--full")
        for _ in range(2):
            bureau.assert_scores(scorer), bureau.assert_rows(lookup)
        bureau.table, downloads_may_end = new, True
        wait_for(
            lambda: has_switched(bureau.assert_scores, scorer) and has_switched(bureau.assert_rows, lookup),
            "the switch",
        )
    assert [len(bureau.items("client", f"{shelf}/provider")) for shelf in ("scores", "tags")] == [1, 1]
    sessions = [event for event in bureau.events("provider", "step ended") if event["step"] == "predict"]
    assert [event["sealed_rows"] for event in sessions[1:]] == [0] * len(sessions[1:])


def test_retention_bounds_the_disk_but_spares_a_running_session_and_a_models_join(bureau, monkeypatch):
    with editing(bureau.config("provider")) as provider, editing(bureau.config("client")) as client:
        provider["retention"] = client["retention"] = {"versions": 1, "results": 2}
    [trained_on], [old], send_pads = (
        bureau.items("client", "joins/provider"),
        bureau.items("provider", "versions/join"),
        sealed._send_pads,
    )
    for side, partner in (("provider", "client"), ("client", "provider")):
        with contextlib.closing(Store(bureau.folder / "state" / side, None)) as store:
            half = model.shelf(store, partner).current().facts(model.ModelHalf)
            half.model_copy(update={"id": "f" * 32, "join": trained_on}).save(store, partner)

    async def publish_midway(*arguments):
        for _ in range(2):
            await asyncio.to_thread(bureau.publish, "--full")
        assert old in bureau.items("provider", "versions/join") and old in bureau.items(
            "cloud", "layers/provider"
        )
        await send_pads(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(sealed, "_send_pads", publish_midway)
        assert run_join(bureau).version == old
    assert_joined(bureau.folder, bureau.table, BANK)
    for _ in range(3):
        bureau.publish("--full")
        bureau.assert_serves_table()
    for shelf, count in {"data": 2, "join": 1, "lookup": 1, "predict": 1, "unfinished": 0}.items():
        assert len(bureau.items("provider", f"versions/{shelf}")) == count
    assert [len(bureau.items("cloud", f"{shelf}/provider")) for shelf in ("layers", "records")] == [2, 2]
    for side, partner in (("provider", "client"), ("client", "provider")):
        assert len(joins := bureau.items(side, f"joins/{partner}")) == 3 and trained_on in joins
        assert len(bureau.items(side, f"models/{partner}")) == 2


@pytest.mark.parametrize("stage", ["sealing", "uploading"])
def test_an_interrupted_prepare_goes_on_from_where_it_was(tmp_path, stage):
    table = people([f"{number:018d}" for number in range(40_000)], 1)
    with Hosts(join_folder(tmp_path, table, BANK)) as hosts:
        hosts.start("cloud")
        hosts.start("provider", environment={"KILLED_AT": stage}).wait()
        hosts.start("provider")
        hosts.wait_until("provider", "published")
        [step] = [event for event in hosts.events("provider", "step ended") if event["step"] == "prepare"]
        run_join(hosts)
    assert_joined(tmp_path, table, BANK)
    whole_bytes = next(tmp_path.glob("state/cloud/items/layers/provider/*/sealed.rows")).stat().st_size
    if stage == "sealing":
        assert 0 < step["sealed_rows"] < 30_000
    else:
        assert step["sealed_rows"] == 0 and step["bytes"] < 0.7 * whole_bytes
    assert not list(tmp_path.glob("state/*/items/**/unfinished/**/manifest"))


def test_a_restart_spares_what_an_interrupted_new_base_left(tmp_path):
    with Hosts(
        join_folder(tmp_path, people([f"{number:018d}" for number in range(40_000)], 1), BANK)
    ) as hosts:
        (
            hosts.start("cloud"),
            hosts.start("provider"),
            hosts.wait_until("provider", "published"),
            hosts.stop("provider"),
        )
        (
            hosts.start("provider", environment={"KILLED_AT": "sealing"}),
            hosts.wait_until("provider", "published"),
        )
        assert "stopped" in hosts.run("provider", command="publish", arguments=["--full"], status=1).stderr
        hosts.processes["provider"].wait()
        hosts.start("provider"), hosts.wait_until("provider", "published")
        sealed_rows = (
            hosts.run("provider", command="publish", arguments=["--full"])
            .stdout.split("of which ")[1]
            .split()[0]
        )
    assert 0 < int(sealed_rows.replace(",", "")) < 30_000


def test_simulate_compares_the_file_too_and_takes_the_same_options(tmp_path):
    folder = join_folder(tmp_path, table := people(IDS[:600], 0), BANK, exact=False)
    first = simulate(folder)["steps"]
    with_news(table).write_csv(folder / "provider.csv")
    second = simulate(folder)["steps"]
    assert [steps["prepare"]["sealed_rows"] for steps in (first, second)] == [600, 40]
    assert (
        first["join"]["matches"] == second["join"]["matches"] == 600
    )  # The cloud's, though the sides' is noised.
    own = json.loads((folder / "out/client/report.json").read_text())["steps"]["join"]
    assert own["result"] == f"about {own['matches']} of 900 ids match" and abs(own["matches"] - 600) <= 30
    assert_joined(folder, with_news(table), BANK)
    table.head(100).write_csv(folder / "provider.csv")
    assert "--force" in cli("simulate", folder, status=2).stderr
    cli("simulate", folder, "--force")
    assert_joined(folder, table.head(100), BANK)
