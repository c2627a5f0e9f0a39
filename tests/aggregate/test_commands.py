"""`aggregate` from the command line, between real processes."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import polars as pl
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import blindjoin
from protocols.aggregate.commands import read_model
from protocols.crypto import summing
from protocols.crypto.paillier import PublicKey
from tests.aggregate.plain import Plain, one_hot, optimum, people, pooled_fit, split
from tests.aggregate.studies import study
from tests.reports.pages import Page
from tests.support.commands import ROOT, cli, simulate
from tests.support.hosts import Hosts

EVERYONE = people(1500, 5)


def init(folder, frames, status=0):
    options = []
    for seat, frame in enumerate(frames):
        frame.write_csv(folder / f"{seat}.csv")
        options += ["--owner", folder / f"{seat}.csv"]
    EVERYONE.write_csv(folder / "test.csv")
    return cli(
        "init", "aggregate", folder, *options, "--label", "ill", "--test", folder / "test.csv", status=status
    )


def test_simulate_then_more_rounds_then_score(tmp_path):
    init(tmp_path, split(EVERYONE, "age"))
    labels, best = EVERYONE["ill"] == "yes", optimum(one_hot(EVERYONE.drop("ill")), EVERYONE["ill"])
    first = simulate(tmp_path)["steps"]["aggregate"]
    assert "the owners" in first["why_rounds"]
    assert "Odds ratio" in Page((tmp_path / "out" / "cloud" / "model.html").read_text()).text
    assert first["metrics"]["auc"] == pytest.approx(roc_auc_score(labels, best), abs=0.005)
    second = simulate(tmp_path, "cloud.aggregate.rounds=8")["steps"]["aggregate"]
    assert second["metrics"]["log_loss"] == pytest.approx(log_loss(labels, best), abs=1e-6)
    assert second["job"] == first["job"]

    model, scored = tmp_path / "out" / "cloud" / "model.json", tmp_path / "scores.csv"
    EVERYONE.drop("ill").with_row_index("n").write_csv(tmp_path / "new.csv", separator=";")
    cli("score", model, tmp_path / "new.csv", "-o", scored, "--id", "n")
    assert pl.read_csv(scored)["n"].to_list() == list(range(1500))
    assert np.allclose(pl.read_csv(scored)["score"], best, atol=1e-6)
    model.write_text(model.read_text()[:-40])
    assert "not a whole model" in cli("score", model, tmp_path / "new.csv", "-o", scored, status=2).stderr


def test_cox_from_init_to_score(tmp_path):
    frames, options = study(1, 3, 300, 0.3, columns=2, family="cox"), ["--label", "y", "--time", "years"]
    for seat, frame in enumerate(frames):
        frame.write_csv(tmp_path / f"{seat}.csv")
        options += ["--owner", tmp_path / f"{seat}.csv"]
    cli("init", "aggregate", tmp_path, *options)
    simulate(tmp_path)
    model = read_model(path := tmp_path / "out" / "cloud" / "model.json")
    names, fit = pooled_fit(Plain(frames, "y", own={"time": "years"}), model)
    assert [model.hazard_ratios[name] for name in names] == pytest.approx(np.exp(fit.params), rel=0.01)
    table = blindjoin.open_model(tmp_path, "cloud").table
    assert table["standard_error"].to_list() == pytest.approx(fit.bse, rel=0.01)
    cli("score", path, tmp_path / "0.csv", "-o", tmp_path / "scores.csv")
    ratios = np.log(pl.read_csv(tmp_path / "scores.csv")["score"].to_numpy())
    assert ratios.std() == pytest.approx((frames[0].select(names).to_numpy() @ fit.params).std(), rel=0.01)


def test_the_cloud_and_the_workers_load_neither_polars_nor_numba():
    modules = "protocols.aggregate.cloud, protocols.crypto.packed_rows, protocols.crypto.summing"
    script = f"import sys, {modules}; print(sorted({{'polars', 'numba'}} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "[]\n"


def test_two_owners_are_too_few(tmp_path):
    assert "at least 3 owners" in init(tmp_path, split(EVERYONE)[:2], status=2).stderr


def test_what_each_party_receives_and_stores(tmp_path):
    init(tmp_path, split(EVERYONE))
    owners = ["owner1", "owner2", "owner3"]
    with Hosts(tmp_path, tap=True) as hosts, ThreadPoolExecutor(3) as pool:
        hosts.start("authority"), hosts.start("cloud")
        list(pool.map(hosts.run, owners))
        hosts.run("owner1", command="fetch")
        views = {name: hosts.view(name) for name in ("authority", "cloud", *owners)}
    fetched, kept = (
        json.loads((tmp_path / "out" / name / "model.json").read_text()) for name in ("owner1", "cloud")
    )
    assert fetched == kept

    def received(name, message):
        return [fields for _, kind, fields in views[name] if kind == message]

    def everything(name):
        files = [path for path in (tmp_path / "state" / name).rglob("*") if path.is_file()]
        return msgpack.packb(views[name]) + b"".join(path.read_bytes() for path in files)

    assert {kind for _, kind, _ in views["authority"]} == {
        "Arrival",
        "Profile",
        "ClassRows",
        "JobId",
        "FrozenSet",
    }
    assert {tuple(fields["rows"]) for fields in received("authority", "ClassRows")} == {(10, 10)}
    secrets = {name: received(name, "OwnerKey")[0]["secret"] for name in owners}
    for name in ("cloud", *owners):
        assert [own for own, secret in secrets.items() if secret in everything(name)] == [name] * (
            name != "cloud"
        )
    values = [np.array(value, order).tobytes() for value in EVERYONE["dose"] for order in ("<f8", ">f8")]
    for seen in map(everything, ("authority", "cloud")):
        assert not any(value in seen for value in values)

    key = PublicKey.from_bytes(received("cloud", "Seating")[0]["job"]["modulus"])
    uploads = [
        int.from_bytes(fields["ciphertexts"][1][:768], "little")
        for fields in received("cloud", "EncryptedSums")
    ]
    # Modulo N a ciphertext is its pad: 1 if it had none, and the same for two owners with one key.
    assert key.bits == 3072 and len({1, *(upload % key.n for upload in uploads)}) == 1 + 3 * kept["rounds"]
    assert received("cloud", "CloudKey") == [{"secret_sum": summing.add_secrets(list(secrets.values()), 2)}]
