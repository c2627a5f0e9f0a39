"""Trees as a user trains, scores with and exports them: real processes, TLS and files."""

import asyncio

import numpy as np
import polars
import pytest
import xgboost
from sklearn.metrics import r2_score, roc_auc_score

import blindjoin
from protocols.train import client as train_client
from protocols.trials import plain
from runtime.errors import BlindjoinError, InputError
from tests.support.commands import cli
from tests.support.hosts import Hosts, wait_for
from tests.support.joins import init, party_of, run_join
from tests.train.test_commands import half_at, held_out_by_lot

FEW = "train.trees=8", "train.depth=2"


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """Risk rises with `debt` at both ends, and with the client's `loan`. The client has 1,000 strangers."""
    folder, draw, rows = tmp_path_factory.mktemp("trees"), np.random.default_rng(0), 6000
    debt, loan, noise = draw.normal(size=(3, rows)).round(2)
    risk = 2 * (abs(debt) > 1) + loan - 1.5
    ids = np.arange(rows) + 10**9
    provider = polars.DataFrame(
        {"id": ids, "debt": debt, "noise": noise, "tier": draw.choice([*"abc"], rows)}
    )
    client = polars.DataFrame({"id": ids, "loan": loan, "age": draw.integers(18, 70, rows)})
    client = client.with_columns(bad=(risk + draw.logistic(size=rows) > 0).astype(int))
    provider.head(5000).write_csv(folder / "provider.csv"), client.write_csv(folder / "client.csv")
    files = [
        f"--{name}={folder / f'{own}.csv'}"
        for name, own in (("provider",) * 2, ("client",) * 2, ("score", "client"))
    ]
    init("predict", folder, *files, "--id", "id", "--label", "bad")
    with Hosts(folder, tap=True) as hosts:
        hosts.start("cloud"), hosts.start("provider")
        hosts.join = run_join(hosts)
        hosts.table = client.with_columns(loss=5000 + 1000 * risk)
        hosts.plain = hosts.table.join(provider.head(5000), on="id")
        yield hosts


def last_halves(hosts):
    paths = [hosts.folder / "out" / side / "model.json" for side in ("provider", "client")]
    wait_for(
        lambda: paths[0].exists() and half_at(paths[0]).id == half_at(paths[1]).id, "the provider's copy"
    )
    return [*map(half_at, paths)]


def train(hosts, *overrides):
    async def main():
        async with party_of(hosts, "client", *overrides) as party:
            await train_client.train(party)

    asyncio.run(main())
    return last_halves(hosts)


def held_out(hosts):
    return held_out_by_lot(hosts.folder, hosts.plain["id"])


def total(hosts, halves):
    return sum(plain.scores(hosts.plain, half, half.encoding) for half in halves)


@pytest.mark.parametrize("epsilon", ["exact", 5])
@pytest.mark.statistical
def test_init_writes_trees_which_beat_their_baseline_and_score_alike_everywhere(hosts, epsilon):
    hosts.run("client", "jobs=[train]", f"privacy.epsilon={epsilon}", *FEW)
    steps, halves, out = hosts.report("client")["steps"], last_halves(hosts), hosts.folder / "out"
    hosts.run("provider", command="approve", arguments=[halves[0].id])  # Its half is nearly all `debt`.
    hosts.run("client", "jobs=[predict]")
    assert (steps["train"]["kind"], [len(half.forest.trees) for half in halves]) == ("trees", [4, 4])
    assert halves[0].baseline is None and halves[0].forest.importances["debt"] > 0.7

    held, logits, metrics = held_out(hosts), total(hosts, halves), steps["train"]["metrics"]
    alone, labels = (
        plain.scores(hosts.plain, halves[1].baseline, halves[1].encoding),
        hosts.plain["bad"].to_numpy(),
    )
    slack = 0.01 if epsilon == "exact" else 0.06
    for scores, reported in ((logits, metrics), (alone, metrics["client_only"])):
        assert reported["auc"] == pytest.approx(roc_auc_score(labels[held], scores[held]), abs=slack)
    assert roc_auc_score(labels, logits) > roc_auc_score(labels, alone) + 0.04

    scored = polars.read_csv(out / "client" / "scores.csv")
    assert scored["found"].sum() == 5000
    found = hosts.plain.join(scored, on="id", maintain_order="left")["score"].to_numpy()
    assert found == pytest.approx(1 / (1 + np.exp(-logits)), abs=1e-12 if epsilon == "exact" else 0.02)
    with blindjoin.Scorer(hosts.config("client")) as scorer:
        assert scorer.score(hosts.plain.row(7, named=True)) == found[7]
        assert scorer.score_table(hosts.plain.head(50))["score"].to_list() == found[:50].tolist()


def test_chosen_columns_constraints_and_the_export(hosts, tmp_path):
    halves = train(hosts, *FEW, "train.columns=[Loan,debt]", "train.monotone={loan: decreasing}")
    assert [[*half.forest.importances] for half in halves] == [["debt"], ["loan"]]
    table = hosts.plain.select("id", "loan", "debt").sort("loan")
    for part in (halves[1], halves[1].baseline):
        assert (np.diff(plain.scores(table, part, halves[1].encoding)) <= 0).all()
    for half, column in zip(halves, ("debt", "loan"), strict=True):
        cli("export", hosts.folder, "--party", half.side, "--model", "-o", path := tmp_path / "part.json")
        matrix = xgboost.DMatrix(table[column].to_numpy()[:, None], feature_names=[column])
        expected = plain.scores(table, half, half.encoding)
        assert xgboost.Booster(model_file=path).predict(matrix) == pytest.approx(expected, abs=1e-5)
    exporting = "export", hosts.config("client"), "--model", "-o"
    assert "only a scorecard" in cli(*exporting, tmp_path / "trees.sql", status=2).stderr
    assert "would be overwritten" in cli(*exporting, hosts.config("client"), status=2).stderr
    halves = train(hosts, "train.kind=regression", "train.columns=[age,noise,tier]", "privacy.epsilon=5")
    assert [{word.source for word in half.encoding.words} for half in halves] == [
        {"noise", "tier"},
        {"age", "bad"},
    ]


def test_what_is_refused_and_what_the_cloud_and_the_provider_hear(hosts):
    with pytest.raises(BlindjoinError, match='neither side has a column "lone"'):
        train(hosts, "train.columns=[lone]")
    for words, setting in {
        "is the label": "train.columns=[bad]",
        'no column of numbers or dates "debt"': "train.monotone={debt: increasing}",
        "train.depth": "train.depth=7",
    }.items():
        with pytest.raises(InputError, match=words):
            train(hosts, setting)
    hosts.view("cloud"), hosts.view("provider")
    train(hosts, "train.trees=2", "train.columns=[loan,debt]", "privacy.epsilon=5")
    assert {message for _, message, _ in hosts.view("cloud")} == {"Shape", "Charged"}
    assert "loan" not in repr([fields for _, _, fields in hosts.view("provider") if "octets" not in fields])


def test_a_number_with_every_row_kept(hosts):
    run_join(hosts, hosts.table.drop("bad"), "data.label=loss", "join.keep=all")
    halves, held = train(hosts, "train.trees=16", "train.depth=2"), held_out(hosts)
    assert r2_score(hosts.plain["loss"].to_numpy()[held], total(hosts, halves)[held]) > 0.85
    assert halves[1].prediction(np.array([16.0])) == 16


def test_a_label_that_would_set_the_scale_alone_is_refused_before_the_provider_hears(hosts):
    table = hosts.table.drop("bad")
    table[0, "loss"] = 3e10
    run_join(hosts, table, "data.label=loss")
    with pytest.raises(InputError, match="has a value thousands of deviations"):
        train(hosts)
