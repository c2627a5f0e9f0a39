"""A scorecard as a user trains, scores with and exports it: real processes, TLS and files."""

import contextlib
import sqlite3

import numpy as np
import polars
import pytest
from sklearn.metrics import roc_auc_score

import blindjoin
from protocols.blocks.marks import lots_of
from protocols.models.holdout import lot_cut
from runtime import logs
from runtime.store.store import Store
from tests.support.commands import cli
from tests.support.hosts import Hosts, editing, wait_for
from tests.support.joins import init
from tests.train.test_commands import half_at

ROWS, MATCHES, DEBT = 7000, 6000, '=debt "ratio"'


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """Risk rises with debt, with its code -1, with one tier and with the client's `loan`."""
    folder, draw = tmp_path_factory.mktemp("scorecard"), np.random.default_rng(0)
    debt, loan, noise = draw.normal(5, 1, (3, ROWS)).round(2)
    tier, fate = draw.choice(["a", "it's", "=1+1", "NA"], ROWS), draw.choice(3, ROWS, p=[0.8, 0.1, 0.1])
    risk = np.choose(fate, [debt - 5, 2.5, -1]) + (tier == "it's") + 0.7 * (loan - 5) - 2
    debt = polars.Series(np.choose(fate, [debt, -1, np.nan]), nan_to_null=True)
    ids = np.arange(ROWS) + 10**9
    provider = polars.DataFrame({"id": ids, DEBT: debt, "noise": noise, "tier": tier})
    client = polars.DataFrame(
        {"id": ids, "loan": loan, "twin": 3 * loan, "bad": risk + draw.logistic(size=ROWS) > 0}
    )
    client = client.with_columns(polars.col("bad").cast(int), weight=4 - 3 * polars.col("bad"))
    provider.head(MATCHES).write_csv(folder / "provider.csv"), client.write_csv(folder / "client.csv")
    files = [
        f"--{name}={folder / own}.csv"
        for name, own in (("provider",) * 2, ("client",) * 2, ("score", "client"))
    ]
    init("predict", folder, *files, "--id", "id", "--label", "bad", "--kind", "scorecard")
    for side, data in (("provider", {"missing": {DEBT: -1}}), ("client", {"drop": "weight"})):
        with editing(folder / f"{side}.yaml") as config:
            config["data"].update(data)
    with Hosts(folder, tap=True) as hosts:
        hosts.start("cloud"), hosts.start("provider")
        hosts.plain, hosts.risk = client.join(provider.head(MATCHES), on="id").sort("id"), risk[:MATCHES]
        yield hosts


def trained(hosts, *settings):
    hosts.run("client", *settings)
    paths = [hosts.folder / "out" / side / "model.json" for side in ("provider", "client")]
    wait_for(
        lambda: paths[0].exists() and half_at(paths[0]).id == half_at(paths[1]).id, "the provider's copy"
    )
    return *map(half_at, paths), polars.read_csv(hosts.folder / "out/client/scores.csv")


def in_sqlite(hosts, side, tmp_path):
    cli("export", hosts.folder, "--party", side, "--model", "-o", path := tmp_path / "card.sql")
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        names = ", ".join('"' + name.replace('"', '""') + '"' for name in hosts.plain.columns)
        database.execute(f"CREATE TABLE applicants ({names})")
        database.executemany(
            f"INSERT INTO applicants VALUES ({','.join('?' * hosts.plain.width)})", hosts.plain.rows()
        )
        return np.array([row[-1] for row in database.execute(path.read_text())])


@pytest.mark.parametrize("epsilon", ["exact", 5])
@pytest.mark.statistical
def test_predict_and_both_owners_sql_give_the_same_whole_points(hosts, epsilon, tmp_path):
    theirs, own, scored = trained(hosts, f"privacy.epsilon={epsilon}", "train.pdo=50", "train.base_odds=10")
    parts = [in_sqlite(hosts, side, tmp_path) for side in ("provider", "client")]
    points, labels = sum(parts), hosts.plain["bad"].to_numpy()
    assert scored["points"].to_list() == [*points, *[None] * (ROWS - MATCHES)]
    chances = scored["score"].head(MATCHES).to_numpy()
    assert chances == pytest.approx(1 / (1 + 10 * 2 ** ((points - 600) / 50)), rel=1e-12)
    assert chances.mean() == pytest.approx(labels.mean(), abs=0.02)
    assert roc_auc_score(labels, chances) > roc_auc_score(labels, hosts.risk) - 0.015
    with blindjoin.Scorer(hosts.config("client")) as scorer:
        assert scorer.score(hosts.plain.row(7, named=True)) == chances[7]

    with contextlib.closing(Store(hosts.folder / "state" / "client", logs.make_log())) as store:
        held = lots_of(store, [str(key).encode() for key in hosts.plain["id"]]) >= lot_cut(0.2)
    metrics = hosts.report("client")["steps"]["train"]["metrics"]
    slack = 0.005 if epsilon == "exact" else 0.05
    assert metrics["auc"] == pytest.approx(roc_auc_score(labels[held], chances[held]), abs=slack)
    assert metrics["client_only"]["auc"] < metrics["auc"] - 0.05 and own.baseline.kind == "scorecard"

    debt = theirs.card.columns[0]
    assert debt.name == DEBT and debt.evidence is None and theirs.card.base_points is None
    assert (
        debt.points[2] < min(0, debt.points[5])
        and debt.points[1] > 0
        and (np.diff(debt.points[3:]) <= 0).all()
    )
    assert len(own.card.columns) == 1 and "correlated" in "".join(own.card.left_out.values())
    assert "ratio" not in own.model_dump_json() + repr(hosts.view("client")) + repr(hosts.view("cloud"))
    if epsilon != "exact":
        step = np.gcd.reduce(parts[0])
        assert step > 1 and sum(np.ptp(each.points) for each in theirs.card.columns) < 256 * step


def test_the_table_is_safe_in_a_spreadsheet_and_weights_move_the_base(hosts, tmp_path):
    before = trained(hosts)[2]["points"].mean()
    theirs, _, scored = trained(hosts, "data.drop=[]", "data.weight=weight")
    assert scored["points"].mean() - before == pytest.approx(40, abs=3)  # Four times the odds.
    cli("export", hosts.folder, "--party", "provider", "--model", "-o", path := tmp_path / "card.csv")
    table = polars.read_csv(path)
    assert table["points"].to_list() == [
        0,
        *(each for column in theirs.card.columns for each in column.points),
    ]
    assert {f"'{DEBT}", "tier"} <= {*table["column"]} and {"'=1+1", "-1"} <= {*table["bin"]}


@pytest.mark.parametrize(
    ("settings", "error"),
    [(["data.label=loan"], "more than two values"), (["privacy.epsilon=0.1"], "too few for a scorecard")],
)
def test_what_is_refused(hosts, settings, error):
    assert error in hosts.run("client", *settings, status=None).stderr
