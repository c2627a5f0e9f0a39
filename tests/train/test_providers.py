"""Profiles and each kind of model with several providers, against the plaintext left join."""

import contextlib
import json

import msgpack
import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.metrics import r2_score, roc_auc_score

from protocols.blocks import shares
from protocols.blocks.shares import StoredJoin
from protocols.models.model import ModelHalf
from protocols.privacy.accounting import rho_of
from protocols.tables.features import read_features
from protocols.tables.settings import DataSettings
from protocols.trials import plain
from runtime import logs
from runtime.errors import BlindjoinError, InputError
from runtime.store.store import Store
from tests.reports.pages import Page
from tests.support.commands import cli
from tests.support.hosts import Hosts, wait_for
from tests.support.joins import init, run_join
from tests.train.plain import log_loss, optimum
from tests.train.test_commands import held_out_by_lot, run_train

KINDS = {"regression": [], "scorecard": [], "trees": ["train.trees=12", "train.depth=2"]}


def tables(rows):
    """The first two providers sell the same thing. The third sells another, and lacks mostly bad payers."""
    draw = np.random.default_rng(0)
    debt, calls, loan, noise = draw.normal(size=(4, rows)).round(2)
    known = draw.random((2, rows)) < [[0.9], [0.6]]
    risk = 1.3 * debt * known[0] + np.where(known[1], 1.2 * calls, 1.5) + 0.5 * loan - 1.2
    people = pl.DataFrame({"id": np.arange(rows) + 10**9})
    providers = {
        "provider1": people.with_columns(debt_owed=debt, filler=noise).filter(known[0]),
        "provider2": people.with_columns(balance=100 * debt).filter(known[0]),
        "provider3": people.with_columns(calls_made=calls).filter(known[1]),
    }
    labels = {"bad": (risk + draw.logistic(size=rows) > 0) * 1, "loss": 500 + 100 * (risk + noise[::-1])}
    return providers, people.with_columns(loan=loan, **labels)


def set_up(folder, providers, client):
    inputs = ["--client", folder / "client.csv", "--id", "id", "--label", "bad"]
    client.write_csv(folder / "client.csv")
    for name, table in providers.items():
        table.write_csv(folder / f"{name}.csv")
        inputs += ["--provider", folder / f"{name}.csv"]
    return init("train", folder, *inputs)


PROVIDERS, CLIENT = tables(4000)
HITS = {name: table.height / CLIENT.height for name, table in PROVIDERS.items()}


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with Hosts(set_up(tmp_path_factory.mktemp("providers"), PROVIDERS, CLIENT), tap=True) as hosts:
        with store_of(hosts.folder, "client") as store:
            store.ledger.put("lots", bytes(32))  # So that every run holds out the same rows.
        for name in ("cloud", *PROVIDERS):
            hosts.start(name, *["policy.client.profile={}"] * (name != "cloud"))
        hosts.join = run_join(hosts, None, "data.drop=loss")
        yield hosts


def store_of(folder, name):
    return contextlib.closing(Store(folder / "state" / name, logs.make_log()))


def halves_of(folder, own):
    halves = {}
    for name in own.providers:
        with store_of(folder, name) as store:
            halves[name] = ModelHalf.load(store, "client", own.id)
    return halves


def scored(folder, own, providers=PROVIDERS, client=CLIENT):
    """Each of the client's rows, as scoring adds it up."""
    total = plain.scores(client, own, own.encoding)
    for name, half in halves_of(folder, own).items():
        part = np.full(client.height, half.no_record(half.encoding))
        part[client["id"].is_in(providers[name]["id"].implode())] = plain.scores(
            providers[name], half, half.encoding
        )
        total += part
    return total


def train(hosts, *overrides):
    return run_train(hosts, f"train.join={hosts.join.id}", *overrides)


def test_a_provider_s_rare_flag_is_left_out_although_other_rows_lack_a_record(tmp_path):
    """Both flags are common in the provider's table, but only five of the client's people have `rare`."""
    providers, client = tables(600)
    places = np.arange(400)
    own = pl.DataFrame({"id": 10**9 + 300 + places, "rare": (places >= 295) * 1, "common": places % 2})
    providers = {"provider1": own, "provider2": providers["provider3"]}
    with Hosts(folder := set_up(tmp_path, providers, client.drop("loss"))) as hosts:
        for name in ("cloud", *providers):
            hosts.start(name)
        run_join(hosts)
        run_train(hosts, "train.kind=regression", "train.holdout=0")
        wait_for((copy := folder / "out" / "provider1" / "model.json").exists, "the provider's copy")
    coefficients = json.loads(copy.read_text())["coefficients"]
    assert coefficients["rare"] == 0 and coefficients["common"] != 0


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.statistical
def test_each_kind_learns_what_no_record_means_and_says_what_each_provider_adds(hosts, kind):
    own = train(hosts, f"train.kind={kind}", *KINDS[kind])
    scores, labels = scored(hosts.folder, own), CLIENT["bad"].to_numpy()
    held, lacking = (
        held_out_by_lot(hosts.folder, CLIENT["id"]),
        ~CLIENT["id"].is_in(PROVIDERS["provider3"]["id"].implode()),
    )
    evaluation, worth = own.record.evaluation, own.record.worth()
    assert (
        0.78
        < evaluation.joint.metrics["auc"].value
        == pytest.approx(roc_auc_score(labels[held], scores[held]), abs=0.004)
    )
    assert expit(scores[lacking]).mean() == pytest.approx(labels[lacking].mean(), abs=0.05)

    assert {name: each["hit_rate"] for name, each in worth.items()} == HITS
    first, twin, third = (each["lost"]["value"] for each in worth.values())
    # A few trees of one twin are only a rough substitute for the other's.
    assert max(abs(first), abs(twin)) < (0.04 if kind == "trees" else 0.005) and third > 0.04
    page = Page((hosts.folder / "out" / "client" / "model.html").read_text()).text
    assert "What each provider adds" in page and f"provider3 {HITS['provider3']:.1%}" in page

    for name, half in halves_of(hosts.folder, own).items():
        rows = PROVIDERS[name].filter(pl.col("id").is_in(CLIENT["id"].filter(held).implode()))
        parts, histogram = plain.scores(rows, half, half.encoding), evaluation.parts[name]
        assert sum(histogram.weights) == len(parts)
        assert np.average(histogram.scores, weights=histogram.weights) == pytest.approx(
            parts.mean(), abs=0.07
        )
        assert not any(rival in half.model_dump_json() for rival in PROVIDERS)
        assert half.record.matches == PROVIDERS[name].height


def left_joined(providers, client):
    """As a regression sees it: a missing record is the mean, and has a column of its own."""
    columns = [client["loan"].to_numpy()]
    for table in providers.values():
        joined = client.select("id").join(table, on="id", how="left", maintain_order="left").drop("id")
        columns += [joined.fill_null(strategy="mean").to_numpy(), joined[:, 0].is_null().to_numpy()]
    return np.column_stack(columns)


@pytest.mark.parametrize("count", [2, 5])
@pytest.mark.statistical
def test_a_regression_reaches_the_optimum_of_the_left_join(tmp_path, count):
    providers, client = tables(600)
    more = client.select("id", x=np.random.default_rng(1).normal(size=600))
    every = [
        providers["provider1"],
        providers["provider3"],
        more[::2],
        more[100:].with_columns(pl.col("x") ** 2),
        more[:400].with_columns(pl.col("x").sin()),
    ]
    providers = {f"provider{number}": table for number, table in enumerate(every[:count], 1)}
    with Hosts(folder := set_up(tmp_path, providers, client.drop("loss"))) as hosts:
        for name in ("cloud", *providers):
            hosts.start(name)
        run_join(hosts)
        own, features = run_train(hosts, "train.kind=regression"), left_joined(providers, client)
    fit, labels = ~held_out_by_lot(folder, client["id"]), client["bad"].to_numpy()
    best, found = optimum(features[fit], labels[fit])(features), scored(folder, own, providers, client)
    assert log_loss(found[fit], labels[fit]) == pytest.approx(log_loss(best[fit], labels[fit]), abs=1e-4)
    assert [*own.record.worth()] == [*providers]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.statistical
def test_one_side_s_noise_holds_for_all_and_every_ledger_pays(hosts, kind, whole):
    if kind != "trees" and not whole:
        pytest.skip("with --whole")

    def spent():
        totals = {}
        for name, peer in (("client", "provider2"), ("provider1", "client"), ("provider3", "provider1")):
            with store_of(hosts.folder, name) as store:
                totals[name] = (store.ledger.get(f"privacy/{peer}") or {"ever": {"rho": 0}})["ever"]["rho"]
        return np.array([*totals.values()])

    before, own = spent(), train(hosts, f"train.kind={kind}", *KINDS[kind], "privacy.epsilon=8")
    assert spent() - before == pytest.approx(rho_of(8))
    assert {half.record.privacy.epsilon for half in halves_of(hosts.folder, own).values()} == {8}
    assert roc_auc_score(CLIENT["bad"], scored(hosts.folder, own)) > 0.77
    for each in own.record.worth().values():
        assert each["lost"]["interval"][1] - each["lost"]["interval"][0] > 0.02


def test_a_provider_s_columns_are_chosen_by_its_name(hosts):
    with pytest.raises(InputError, match="is not a column of the client"):
        train(hosts, "train.columns=[loan,calls_made]")
    hosts.view("provider1")
    own = train(hosts, "train.kind=regression", 'train.columns=[loan,"provider3:calls_made"]')
    halves = halves_of(hosts.folder, own)
    assert [[*half.coefficients] for half in halves.values()] == [[], [], ["calls_made"]]
    assert [half.absence != 0 for half in halves.values()] == [False, False, True]
    assert b"calls_made" not in msgpack.packb(hosts.view("provider1"))


def test_a_profile_counts_each_provider_s_bins(hosts):
    hosts.run("client", "jobs=[profile]")
    profiled = json.loads((hosts.folder / "out" / "client" / "profile.json").read_text())
    assert {own["name"]: own["hit_rate"] for own in profiled["providers"]} == HITS
    columns = {(own["owner"], own["name"]): own["bins"] for own in profiled["columns"]}
    for name, table in PROVIDERS.items():
        with store_of(hosts.folder, name) as store:
            encoding = StoredJoin(shares.shelf(store, "client").get(hosts.join.id)).encoding
        bins = np.zeros((CLIENT.height, len(encoding.feature_columns)), int)
        blocks = read_features(table, DataSettings(), encoding)
        bins[CLIENT["id"].is_in(table["id"].implode())] = np.vstack([block.bins for block in blocks])
        for column, own in zip(encoding.feature_columns, bins.T, strict=True):
            due = np.bincount(2 * own + CLIENT["bad"].to_numpy(), minlength=2 * len(column.bins))
            assert [[cell["good"], cell["bad"]] for cell in columns.pop((name, column.name))] == due.reshape(
                -1, 2
            ).tolist()
    assert [*columns] == [("client", "loan")]
    assert "Columns of provider3" in Page((hosts.folder / "out" / "client" / "profile.html").read_text()).text


def runs_of(data):
    """Every eight bytes in a row."""
    return np.concatenate(
        [np.frombuffer(data[at : at + (len(data) - at) // 8 * 8], np.uint64) for at in range(8)]
    )


@pytest.mark.parametrize("kind", ["regression", "trees"])
def test_the_client_and_one_provider_together_see_nothing_of_another_s_shares(hosts, kind):
    """With the others' stored shares, their own would open the join. Yet no run of those reaches them."""
    for name in ("client", "provider3"):
        (hosts.folder / f"{name}.tap").write_bytes(b"")
    few = "train.trees=4", "train.depth=1", "train.holdout=0", "privacy.epsilon=8"
    hosts.run("client", "jobs=[train]", f"train.join={hosts.join.id}", f"train.kind={kind}", *few)
    views = {name: hosts.view(name) for name in ("client", "provider3")}
    assert {sender for sender, _, _ in views["provider3"]} == {"client", "cloud"}
    assert not any(name in msgpack.packb(views) for name in (b"debt_owed", b"balance"))

    arrays = [fields["octets"][1] for view in views.values() for _, _, fields in view if "octets" in fields]
    seen = np.concatenate([np.frombuffer(data[: len(data) // 8 * 8], np.uint64) for data in arrays])
    assert len(seen) > 100_000
    secrets = []
    for name in ("provider1", "provider2"):
        with store_of(hosts.folder, name) as store:
            join = StoredJoin(shares.shelf(store, "client").get(hosts.join.id))
            for file in (join.bins_of("provider2"), join.columns_of("provider2")):
                with file:
                    secrets.append(runs_of(file.read().T.tobytes()))
    assert not np.isin(np.concatenate(secrets), seen).any()


def test_all_sides_exported_shares_add_up_to_the_left_join(hosts, tmp_path):
    sides = [*PROVIDERS, "client"]
    for name in sides:
        cli("export", hosts.config(name), "--join", hosts.join.id, "-o", tmp_path / name)
    cells, present = (
        sum(np.load(tmp_path / name / file) for name in sides)
        for file in ("shares.npy", "shares.present.npy")
    )
    assert (present.mean(axis=0) == [*HITS.values(), 1]).all()
    description = json.loads((tmp_path / "provider3" / "shares.json").read_text())
    assert (description["side"], description["sides"]) == ("provider3", sides)
    [(place, column)] = [pair for pair in enumerate(description["columns"]) if "name" in pair[1]]
    values = cells[present[:, 2] == 1, place].view(np.int64) / 2**46 * column["scale"] + column["shift"]
    assert np.allclose(np.sort(values), PROVIDERS["provider3"]["calls_made"].sort(), rtol=0, atol=1e-9)


def test_a_provider_whose_budget_is_spent_costs_the_others_nothing(hosts):
    def ledgers():
        with store_of(hosts.folder, "provider1") as first, store_of(hosts.folder, "client") as own:
            return first.ledger.get("privacy/client"), own.ledger.get("privacy/provider1")

    before = ledgers()
    with pytest.raises(BlindjoinError, match="the provider's privacy budget"):
        train(hosts, "privacy.epsilon=50", "privacy.monthly_epsilon=100")
    assert ledgers() == before


@pytest.mark.parametrize("kind", ["regression", "trees"])
@pytest.mark.statistical
def test_a_number_is_measured_with_and_without_each_provider(hosts, kind, whole):
    if kind == "trees" and not whole:
        pytest.skip("with --whole")
    if not hasattr(hosts, "losses"):
        hosts.losses = run_join(hosts, None, "data.label=loss", "data.drop=bad")
    own = train(hosts, f"train.join={hosts.losses.id}", f"train.kind={kind}", *KINDS[kind])
    held = held_out_by_lot(hosts.folder, CLIENT["id"])
    r2 = r2_score(CLIENT["loss"].filter(held), scored(hosts.folder, own)[held])
    assert 0.45 < own.record.evaluation.joint.metrics["r2"].value == pytest.approx(r2, abs=0.003)
    first, twin, third = (each["lost"]["value"] for each in own.record.worth().values())
    assert max(abs(first), abs(twin)) < (0.12 if kind == "trees" else 0.01) and third > 0.15
