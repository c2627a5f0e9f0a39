"""Training and export as a user runs them: real processes, TLS and files."""

import asyncio
import contextlib
import json
import shutil

import msgpack
import numpy as np
import polars
import pytest
from sklearn.metrics import r2_score, roc_auc_score

from protocols.blocks.marks import lots_of
from protocols.join.opening import open_join
from protocols.models.holdout import lot_cut
from protocols.models.model import ModelHalf
from protocols.tables.features import read_features
from protocols.tables.settings import DataSettings
from protocols.train import client as train_client
from protocols.trials.samples import write_samples
from run_party import CATALOG
from runtime import logs, scaffold
from runtime.errors import BlindjoinError, InputError
from runtime.job import PartyPlan
from runtime.sim.experiments.design import Point
from runtime.sim.experiments.trials import run_trial
from runtime.store.store import Store
from tests.support.commands import cli, shared_file, simulate
from tests.support.credit import credit_table
from tests.support.hosts import Hosts, wait_for
from tests.support.joins import init, party_of, run_join
from tests.train.plain import log_loss, optimum

REGRESSION = "--kind", "regression"
HISTOGRAM_SUMS = 2 * 4 * 128  # Opened to the client: for each model, four sums in each bin.


def half_at(path):
    return ModelHalf.parse(json.loads(path.read_text()), path)


def applied(halves, table):
    """The encoded features of a plaintext table, and the sum of the halves' scores."""
    parts = [
        np.vstack([block.features for block in read_features(own, DataSettings(), half.encoding)])
        for half, own in zip(halves, table, strict=True)
    ]
    return np.hstack(parts), sum(
        half.linear(half.encoding)(part) for half, part in zip(halves, parts, strict=True)
    )


def categories_of(halves):
    words = [(half.side, word) for half in halves for word in half.encoding.words[: half.encoding.features]]
    levels = {}
    for position, (side, word) in sorted(enumerate(words), key=lambda pair: -pair[1][1].shift):
        if word.kind in ("level", "pooled"):
            levels.setdefault((side, word.source), []).append(position)
    return levels.values()


def held_out_by_lot(folder, ids):
    with contextlib.closing(Store(folder / "state" / "client", logs.make_log())) as store:
        return lots_of(store, [str(key).encode() for key in ids]) >= lot_cut(0.2)


def public(name, **options):
    return polars.read_csv(shared_file(f"data/{name}"), infer_schema_length=None, **options)


def split(table, label):
    table = table.drop("ID", strict=False).with_row_index("id")
    features = [column for column in table.columns[1:] if column != label]
    return table.select("id", *features[::2]), table.select("id", *features[1::2], label), label


def students():
    host, guest = (
        polars.read_csv(shared_file(f"data/student_hetero_{side}.csv")) for side in ("host", "guest")
    )
    return host, guest, "y"


FILES = {
    "credit cards": lambda: split(credit_table(infer_schema_length=None), "default.payment.next.month"),
    "German credit": lambda: split(public("credit.csv"), "default"),
    "bank marketing": lambda: split(public("bank.csv", separator=";"), "y"),
    "students": students,
}


@pytest.mark.parametrize("name", FILES)
def test_public_files_give_the_plaintext_optimum_and_its_metrics(tmp_path, name):
    *tables, label = FILES[name]()
    tables = [table.sample(fraction=0.9, shuffle=True, seed=seed) for seed, table in enumerate(tables)]
    for side, table in zip(("provider", "client"), tables, strict=True):
        table.write_csv(tmp_path / f"{side}.csv")
    files = "--provider", tmp_path / "provider.csv", "--client", tmp_path / "client.csv"
    step = simulate(init("train", tmp_path, *files, "--id", "id", "--label", label, *REGRESSION))["steps"][
        "train"
    ]

    halves = [half_at(tmp_path / "out" / side / "model.json") for side in ("provider", "client")]
    assert halves[0].id == halves[1].id == step["model"]
    matched = [own.join(other, on="id", how="semi").sort("id") for own, other in (tables, tables[::-1])]
    (features, scores), labels = applied(halves, matched), matched[1][label]
    positive = halves[1].encoding.label.positive
    labels = (labels.cast(str) == positive if positive else labels).to_numpy().astype(float)
    fit = ~(test := held_out_by_lot(tmp_path, matched[1]["id"]))
    assert (step["training_rows"], step["held_out_rows"]) == (fit.sum(), test.sum())
    assert test.mean() == pytest.approx(0.2, abs=2 / len(test) ** 0.5)  # Five deviations.
    best = optimum(features[fit], labels[fit], categories=categories_of(halves))(features)
    if positive:
        assert log_loss(scores[fit], labels[fit]) == pytest.approx(log_loss(best[fit], labels[fit]), abs=1e-5)
        assert step["metrics"]["auc"] == pytest.approx(roc_auc_score(labels[test], best[test]), abs=0.002)
    else:
        assert abs(scores - best).max() < 1e-3
        assert step["metrics"]["r2"] == pytest.approx(r2_score(labels[test], best[test]), abs=1e-4)
    assert step["metrics"]["client_only"].keys() == step["metrics"].keys() - {"client_only", "lift"}


def test_an_experiment_checks_the_model_against_plain_text(tmp_path):
    point = Point(rows=500, columns=3, batch=400, client_columns=2, overlap=0.9, exact=True)
    assert asyncio.run(run_trial("train", point, tmp_path, CATALOG, logs.make_log()))["log_loss_gap"] < 1e-5


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """Running services, and a stored join for each of three clients. `outsider` may not train."""
    folder = tmp_path_factory.mktemp("train")
    write_samples(folder, 2000, 600)
    inputs = ["--provider", folder / "bureau.csv", "--client", folder / "bank_a.csv"]
    provider, cloud, client = scaffold.plans_for(
        "train",
        folder,
        [*inputs, "--id", "customer_id", "--label", "defaulted", "--exact", *REGRESSION],
        CATALOG,
    )
    grants = provider.values["policy"]["client"]
    policy = {"client": grants, "rival": grants, "outsider": {"join": {}}}
    plans = [PartyPlan("provider", "provider", {**provider.values, "policy": policy}), cloud]
    scaffold.write(folder, plans + [PartyPlan(name, "client", client.values) for name in policy], CATALOG)
    with Hosts(folder, tap=True) as hosts:
        hosts.start("cloud")
        hosts.start("provider")
        hosts.join = run_join(hosts)
        for name in ("rival", "outsider"):
            hosts.run(name, "jobs=[join]")
        yield hosts


def run_train(hosts, *overrides, name="client"):
    async def main():
        async with party_of(hosts, name, *overrides) as party:
            return await train_client.train(party)

    return asyncio.run(main())


def providers_half(hosts, name, model):
    path = hosts.folder / "out" / "provider" / "models" / f"{name}.json"
    wait_for(lambda: path.exists() and half_at(path).id == model.id, "the provider's copy")
    return half_at(path)


def test_a_stored_join_is_trained_on_again_and_each_client_keeps_its_model(hosts):
    rivals = run_train(hosts, name="rival")
    first, second = (
        run_train(hosts),
        run_train(hosts, "train.C=0.001", "train.holdout=0", "train.kind=ridge"),
    )
    assert first.join == second.join == hosts.join.id
    assert (first.kind, second.kind) == ("logistic", "linear")
    assert half_at(hosts.folder / "out" / "client" / "model.json").model_dump() == second.model_dump()
    halves = providers_half(hosts, "client", second), second
    assert providers_half(hosts, "rival", rivals).join == rivals.join != first.join
    opened = open_join(hosts.folder, CATALOG, "client")
    features, scores = applied(halves, [opened, opened])
    assert (
        abs(scores - optimum(features, opened["defaulted"].to_numpy() + 2.0, 0.001)(features) + 2).max()
        < 1e-4
    )


def test_what_is_refused(hosts):
    with pytest.raises(BlindjoinError, match="does not grant train"):
        run_train(hosts, name="outsider")
    with pytest.raises(InputError, match="there is no join"):
        run_train(hosts, f"train.join={'f' * 32}")
    for setting in ("train.C=1e9", "train.holdout=0.9"):
        assert setting.partition("=")[0] in hosts.run("client", setting, status=2).stderr


def test_a_client_cannot_train_on_another_s_join(hosts):
    shelves = [hosts.folder / "state" / name / "items" / "joins" / "provider" for name in ("client", "rival")]
    shutil.copytree(shelves[0] / hosts.join.id, shelves[1] / hosts.join.id)
    with pytest.raises(BlindjoinError, match="does not hold its half of this client's join"):
        run_train(hosts, f"train.join={hosts.join.id}", name="rival")


def is_order(places):
    return places.max() <= len(places) and len(np.unique(places)) == len(places)


def test_the_views_hold_only_shapes_flags_and_fresh_noise(hosts):
    views = []
    for _ in range(2):
        for name in ("cloud", "provider"):
            hosts.view(name)
        hosts.run("client", "jobs=[train]")
        views.append({name: hosts.view(name) for name in ("cloud", "provider", "client")})
    assert {message for _, message, _ in views[0]["cloud"]} == {"Shape", "Charged", "Flag"}
    assert not list((hosts.folder / "state" / "cloud").rglob("models"))
    for name, secrets in (("provider", (b"income", b"defaulted")), ("client", (b"balance", b"region"))):
        assert not any(secret in msgpack.packb(views[0][name]) for secret in secrets)
        words = [
            np.frombuffer(data[: len(data) // 8 * 8], np.uint64)
            for view in views
            for data in (fields["octets"][1] for _, _, fields in view[name] if "octets" in fields)
        ]
        # The client is also sent one random order of its rows in each run, whose pairs may well repeat.
        orders = [own for own in words if len(own) > 100 and is_order(own.view(np.uint32))]
        assert len({own.tobytes() for own in orders}) == len(orders) == 2 * (name == "client")
        seen = np.concatenate([own for own in words if not any(own is order for order in orders)])
        assert len(seen) > 100_000
        # Apart from the zeros that stand for results which are not for this side, no word ever repeats.
        assert np.count_nonzero(seen == 0) < 1000 + 2 * HISTOGRAM_SUMS * (name == "provider")
        assert len(np.unique(seen[seen != 0])) == np.count_nonzero(seen)


def test_exported_shares_add_up_to_the_join(hosts, tmp_path):
    cli("export", hosts.config("client"), "-o", tmp_path / "client")
    assert "--join" in cli("export", hosts.config("provider"), "-o", tmp_path, status=2).stderr
    assert "holds no shares" in cli("export", hosts.config("cloud"), "-o", tmp_path, status=2).stderr
    cli("export", hosts.folder, "--party", "provider", "--join", hosts.join.id, "-o", tmp_path / "bureau.npy")
    paths = tmp_path / "client" / "shares.npy", tmp_path / "bureau.npy"
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o600}
    cells = (np.load(paths[0]) + np.load(paths[1])).view(np.int64)
    opened = open_join(hosts.folder, CATALOG, "client")
    for path, name, hidden in zip(paths, ("income", "balance"), ("balance", "income"), strict=True):
        text = path.with_suffix(".json").read_text()
        description = json.loads(text)
        assert hidden not in text
        assert description["join"] == hosts.join.id
        assert cells.shape == (description["rows"], len(description["columns"]))
        [(place, column)] = [
            pair for pair in enumerate(description["columns"]) if pair[1].get("name") == name
        ]
        values = cells[:, place] / 2 ** description["fraction_bits"] * column["scale"] + column["shift"]
        assert np.allclose(values, opened[name], rtol=0, atol=1e-6)
