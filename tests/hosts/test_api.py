"""The Python API, as docs/python.md gives it."""

import pandas
import polars
import pytest

import blindjoin
from protocols.trials.samples import write_samples
from tests.support.hosts import Hosts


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
    steps = blindjoin.run(config, data=pandas.DataFrame(young.to_dict(as_series=False)))["steps"]
    assert (
        steps["join"]["matches"]
        == len(young.join(bureau, on="customer_id"))
        == len(blindjoin.open_join(hosts.folder))
    )
    assert steps["predict"]["rows"] == 100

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


def test_a_result_never_overwrites_an_input(hosts):
    table = hosts.folder / "bank_a.csv"
    before = table.read_bytes()
    assert (
        "is an input" in hosts.run("client", command="lookup", arguments=["1", "-o", table], status=2).stderr
    )
    assert table.read_bytes() == before
