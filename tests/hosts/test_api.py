"""The Python API, as docs/python.md gives it."""

import asyncio
import signal
import threading
import uuid

import pandas
import polars
import pytest

import blindjoin
from protocols.trials.samples import write_samples
from runtime.tasks import run_blocking
from tests.support.hosts import Hosts, editing


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    write_samples(folder, 2000, 1000)
    tables = "--provider", folder / "bureau.csv", "--client", folder / "bank_a.csv", "--id", "customer_id"
    inputs = "--label", "defaulted", "--score", folder / "applicants.csv", "--exact", "--kind", "regression"
    blindjoin.init("predict", folder, *tables, *inputs)
    with Hosts(folder) as hosts:
        hosts.start("cloud"), hosts.start("provider", "policy.client.lookup={}", "lookup.columns.client=all")
        yield hosts


def test_every_job_of_a_client_takes_a_data_frame(hosts):
    config, out = hosts.config("client"), hosts.folder / "out" / "client"
    bureau, bank = (polars.read_csv(hosts.folder / name) for name in ("bureau.csv", "bank_a.csv"))
    young = bank.filter(polars.col("age") < 60)

    async def inside_a_running_loop():
        return blindjoin.run(config, data=young.to_pandas())

    steps = asyncio.run(inside_a_running_loop())["steps"]
    assert (
        steps["join"]["matches"]
        == len(young.join(bureau, on="customer_id"))
        == len(blindjoin.open_join(hosts.folder))
    )
    assert steps["predict"]["rows"] == 100
    own, theirs = blindjoin.open_model(config), blindjoin.open_model(hosts.folder, "provider")
    assert dict(own.table.rows())["age"] == own.document["coefficients"]["age"]
    assert own.metrics.row(0)[:3] == ("joint", "auc", steps["train"]["metrics"]["auc"])
    assert "balance" in theirs.table["column"] and theirs.metrics.is_empty()

    blindjoin.run(config, data=young.head(7), overrides="jobs=[predict]")
    assert polars.read_csv(out / "scores.csv")["customer_id"].equals(young.head(7)["customer_id"])
    blindjoin.run(config, data=bureau.head(3).select("customer_id"), overrides=["jobs=[lookup]"])
    assert polars.read_csv(out / "rows.csv").equals(bureau.head(3))


def test_mistakes_are_input_errors(hosts, tmp_path):
    for words, mistake in {
        'no job "nope"': lambda: blindjoin.init("nope", tmp_path),
        "required: --provider": lambda: blindjoin.init("join", tmp_path),
        "config of a service": lambda: blindjoin.run(hosts.config("cloud")),
    }.items():
        with pytest.raises(blindjoin.InputError, match=words):
            mistake()
    with blindjoin.Lookup(hosts.config("client")) as bureau:
        assert bureau.fetch(3459).misses == [3459]
        with pytest.raises(blindjoin.InputError, match="not a table"):
            bureau.fetch(polars.DataFrame({"customer_id": ["1"]}))


def test_init_saves_frames_privately_and_overwrites_nothing(tmp_path):
    ids = [uuid.UUID(int=number) for number in range(3)]
    frame = pandas.DataFrame({"id": ids, "born": [1980, 1990, 2000], "bad": [True, False, True]})
    (data := tmp_path / "data").mkdir()
    (data / "client.parquet").write_text("the user's own")
    options = {"client": frame.set_index("id"), "id": "id", "label": "bad", "positive": True, "exact": False}
    blindjoin.init("train", tmp_path, "--provider", frame[["id", "born"]], **options)
    assert (data / "client.parquet").read_text() == "the user's own"
    with editing(tmp_path / "client.yaml") as config:
        assert (config["data"]["positive"], config["privacy"]["epsilon"]) == ("True", 5)
        saved = tmp_path / config["data"]["path"]
    assert polars.read_parquet(saved).row(1) == (str(ids[1]), 1990, False)
    assert saved.stat().st_mode & 0o77 == 0


def test_a_mistake_beside_a_frame_shows_no_row_and_leaves_none(tmp_path):
    frame = pandas.DataFrame({"id": ["secret"]})
    for inputs, options in (
        ([frame], {}),
        ([], {"provider": frame}),
        ([], {"provider": frame, "client": frame["id"], "id": "id"}),
        ([], {"provider": frame, "client": frame, "id": "id", "nope": frame}),
    ):
        with pytest.raises(blindjoin.InputError) as raised:
            blindjoin.init("join", tmp_path, *inputs, **options)
        assert "secret" not in str(raised.value) and not list(tmp_path.glob("**/*.*"))


def test_ctrl_c_lets_a_blocking_call_clean_up():
    cleaned = []

    async def work():
        try:
            for pause_s in (0.3, 10, 10):  # A signal is lost if it comes just as the wait begins.
                await asyncio.sleep(pause_s)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            await asyncio.sleep(10)
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    # A job in a shell's background starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_blocking(work())
    finally:
        signal.signal(signal.SIGINT, before)
    assert cleaned


def test_a_result_never_overwrites_an_input(hosts):
    table = hosts.folder / "bank_a.csv"
    before = table.read_bytes()
    assert (
        "is an input" in hosts.run("client", command="lookup", arguments=["1", "-o", table], status=2).stderr
    )
    assert table.read_bytes() == before
