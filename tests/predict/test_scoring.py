"""Scores from stored halves against a running provider, with no cloud; and the whole pipeline once."""

import asyncio
import contextlib
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from protocols.models import disclosure, model
from protocols.models.model import ModelHalf
from protocols.models.record import Record, Spent
from protocols.predict.api import AsyncScorer, Scorer
from protocols.tables.settings import DataSettings
from protocols.tables.table import Table
from run_party import CATALOG
from runtime.errors import BlindjoinError
from runtime.net import identity
from runtime.store.rowfile import read_rows
from runtime.store.store import Store, new_token
from tests.support.commands import cli, simulate
from tests.support.credit import credit_table
from tests.support.hosts import Hosts, editing, wait_for
from tests.support.joins import init

DRAW = np.random.default_rng(1)
IDS = [f"{number:018d}" for number in range(7, 7 + 13 * 700, 13)]
BUREAU = pl.DataFrame({"id": IDS[:500], "debt": DRAW.normal(5000, 900, 500).round(2)})
BANK = pl.DataFrame(
    {
        "id": IDS[300:],
        "age": DRAW.integers(18, 80, 400),
        "job": ["clerk", "nurse"] * 200,
        "bad": [0, 0, 1, 1] * 100,
    }
).sample(fraction=1, shuffle=True, seed=1)
APPLICANTS = BANK.drop("bad")
ONE = APPLICANTS.filter(id=IDS[300]).row(0, named=True)
REASONS = [f"reason_{number}" for number in (1, 2, 3, 4)]
FIELDS = [
    "score",
    "found",
    "fallback_score",
    *REASONS,
    "unusual",
    "no_record",
    "unavailable",
    "model",
    "data_version",
]


def plain(rows, bureau=BUREAU, link=lambda logit: 1 / (1 + (-logit).exp())):
    nurse = pl.col("job").replace_strict({"clerk": 0, "nurse": 1}, default=0.5, return_dtype=pl.Float64)
    own = 0.02 * pl.col("age").fill_null(BANK["age"].mean()) + 0.5 * nurse - 1
    joined = rows.join(bureau, on="id", how="left", maintain_order="left")
    return joined.select(link(own - 0.001 * pl.col("debt") + 4)).to_series().to_numpy()


def assert_close(scores, expected):
    np.testing.assert_allclose(np.array(scores, float), expected, rtol=0, atol=1e-9)


def store_model(folder, kind="logistic", record=None, **clients_own):
    shared = {"id": new_token(), "kind": kind, "join": new_token(), "version": new_token(), "record": record}
    for side, partner, table, label, intercept in [
        ("provider", "client", BUREAU, None, 4),
        ("client", "provider", BANK, "bad", -1),
    ]:
        with Table(table, DataSettings(id="id", label=label), folder) as read:
            words = read.encoding.words[: read.encoding.features]
        weights = {
            w.name: {"debt": -0.001, "age": 0.02}.get(w.name, 0.5 * ("nurse" in w.name)) for w in words
        }
        fields = shared | (clients_own if side == "client" else {})
        half = ModelHalf(
            **fields, side=side, intercept=intercept, coefficients=weights, encoding=read.encoding
        )
        with contextlib.closing(Store(folder / "state" / side, None)) as store:
            model.shelf(store, partner).make_current(half.save(store, partner))
    return shared["id"]


@pytest.fixture
def hosts(tmp_path):
    for name, table in {"bureau": BUREAU, "bank": BANK, "new": APPLICANTS}.items():
        table.write_csv(tmp_path / f"{name}.csv")
    files = (
        "--provider",
        tmp_path / "bureau.csv",
        "--client",
        tmp_path / "bank.csv",
        "--score",
        tmp_path / "new.csv",
    )
    init("predict", tmp_path, *files, "--id", "id", "--label", "bad")
    identity.generate("other", tmp_path / "other.crt", tmp_path / "other.key")
    with editing(tmp_path / "provider.yaml") as provider, editing(tmp_path / "client.yaml") as client:
        provider["peers"]["other"] = {"role": "client", "certificate": "other.crt"}
        provider["policy"] = {"client": {"predict": {"ids": 2000}}, "other": {"predict": {}}}
        provider["limits"] = {"drain_s": 0}
        client["jobs"] = ["predict"]
    store_model(tmp_path)
    with Hosts(tmp_path, tap=True) as running:
        running.start("provider")
        yield running


def connect(hosts, *overrides):
    return Scorer(hosts.config("client"), CATALOG, overrides)


def sessions(hosts, count):
    def ended():
        own = [event for event in hosts.events("provider", "step ended") if event["step"] == "predict"]
        return own if len(own) >= count else None

    return wait_for(ended, "the audit")


def tables(hosts, name):
    shelf = "versions/predict" if name == "provider" else "scores/provider"
    return list((hosts.folder / "state" / name / "items" / shelf).rglob("index.rows"))


def test_the_job_scores_every_row_in_order_as_typed(hosts):
    rows = pl.DataFrame(
        {
            "id": [IDS[0], IDS[600], None, IDS[0], IDS[1]],
            "age": [30, 40, 50, None, 200],
            "job": ["nurse"] * 4 + ["new"],
        }
    )
    typed = rows.with_columns(id=pl.lit(" ") + pl.col("id"))
    typed.select("job", "id", "age").write_csv(hosts.folder / "later.csv")
    hosts.run("client", "predict.path=later.csv")
    scores = pl.read_csv(hosts.folder / "out/client/scores.csv", schema_overrides={"id": pl.String})
    assert scores.columns == ["id", *FIELDS] and scores["id"].equals(typed["id"])
    assert scores["found"].to_list() == [True, False, False, True, True]
    assert_close(scores["score"], plain(rows))
    assert sessions(hosts, 1)[0]["ids"] == 3

    hosts.run("client", "predict.path=later.csv", "predict.format=parquet")
    assert_close(pl.read_parquet(hosts.folder / "out/client/scores.parquet")["score"], plain(rows))

    rows.drop("age").write_csv(hosts.folder / "later.csv")
    assert 'no column "age"' in hosts.run("client", "predict.path=later.csv", status=2).stderr
    rows.clear().write_csv(hosts.folder / "later.csv")
    hosts.run("client", "predict.path=later.csv")
    assert (hosts.folder / "out/client/scores.csv").read_text() == ",".join(["id", *FIELDS]) + "\n"


def test_concurrent_clients_seal_once_and_agree_with_plain_text(hosts, monkeypatch):
    monkeypatch.setattr("protocols.predict.scoring._WORTH_A_CORE_ROWS", 8)

    async def one():
        async with AsyncScorer(hosts.config("client"), CATALOG) as scorer:
            return await scorer.score_table(APPLICANTS)

    async def main():
        return await asyncio.gather(one(), one(), one())

    for scores in asyncio.run(main()):
        assert_close(scores["score"], plain(APPLICANTS))
    with connect(hosts) as scorer, ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(scorer.score, APPLICANTS.head(40).to_dicts())), plain(APPLICANTS.head(40)))
        assert scorer.score(ONE | {"id": ""}) is None
    assert sorted(event["sealed_rows"] for event in sessions(hosts, 4)) == [0, 0, 0, 500]
    assert sessions(hosts, 4)[-1]["ids"] == 40
    wanted = [fields["first_rows"] for _, kind, fields in hosts.view("provider") if kind == "Wanted"]
    assert wanted[-1] == [None]


def test_the_provider_sees_only_fresh_points_and_the_client_only_sealed_scores(hosts):
    with connect(hosts) as scorer:
        hosts.view("provider")
        views = []
        for own in (IDS[0], IDS[0], IDS[600]):
            scorer.score_table(pl.DataFrame([ONE | {"id": own}] * 2))
            views.append(hosts.view("provider"))
    points = [view[0][2].pop("points") for view in views]
    assert views[0] == views[1] == views[2]
    assert len({data for _, data in points}) == 3 and all(shape == [1, 32] for shape, _ in points)
    store_model(hosts.folder)
    connect(hosts).close()
    first, second = map(read_rows, tables(hosts, "client"))
    assert len(np.unique([first, second])) == 2 * 500 * 5  # The same scores, and no word in common.


def test_an_open_link_follows_published_data_only_and_old_tables_go(hosts):
    changed, one = BUREAU.with_columns(pl.col("debt") * 2), pl.DataFrame([ONE])
    with connect(hosts) as scorer:
        changed.write_csv(hosts.folder / "bureau.csv")
        assert_close([scorer.score(ONE)], plain(one))
        store_model(hosts.folder, "linear")
        with connect(hosts) as linear:
            assert_close([linear.score(ONE)], plain(one, link=lambda value: value))
        hosts.run("provider", command="publish", arguments=["--force"])
        wait_for(
            lambda: scorer.score(ONE) == pytest.approx(plain(one, changed)[0], abs=1e-9), "the new table"
        )
        wait_for(lambda: len(tables(hosts, "client")) == 2, "the old table to go")
        (hosts.folder / "bureau.csv").write_text("id,debt\n1,2\n1,3\n")
        hosts.run("provider", command="publish", arguments=["--force"], status=1)
        assert_close([scorer.score(ONE)], plain(one, changed))
        changed.write_csv(hosts.folder / "bureau.csv")
        with connect(hosts) as linear:
            assert_close([linear.score(ONE)], plain(one, changed, lambda value: value))

        for _ in range(3):
            store_model(hosts.folder)
            connect(hosts).close()
        # The three newest, and that of the open link. The provider also retains the version before.
        assert [len(tables(hosts, name)) for name in ("client", "provider")] == [3 + 1, 3 + 1 + 2]
        assert_close([scorer.score(ONE)], plain(one, changed))


def test_a_link_outlives_idleness_and_a_crash_and_so_does_the_quota(hosts):
    batch = pl.DataFrame({"id": range(1996), "age": 30, "job": "nurse"})
    with connect(hosts) as scorer:
        assert not scorer.score_table(batch)["found"].any()
        first = scorer.score(ONE)
        hosts.stop("provider", 9)
        hosts.start("provider", "limits.idle_s=1")
        assert scorer.score(ONE) == first
        assert "idle" in sessions(hosts, 1)[0]["error"] and sessions(hosts, 1)[0]["sealed_rows"] == 0
        assert scorer.score(ONE) == scorer.score(ONE) == first
        with pytest.raises(BlindjoinError, match="quota of 2000 ids a month has 0 left"):
            scorer.score(ONE)


def test_halves_that_do_not_belong_together_are_refused(hosts):
    with editing(shutil.copy(hosts.config("client"), hosts.config("other"))) as config:
        config["identity"] = {"certificate": "other.crt", "key": "other.key"}
        config["store"] = "state/client"
    assert "no half that belongs" in hosts.run("other", status=1).stderr
    good = store_model(hosts.folder)
    for difference in ({"id": new_token()}, {"join": new_token()}):
        store_model(hosts.folder, **difference)
        with pytest.raises(BlindjoinError, match="no half that belongs"):
            connect(hosts)
    connect(hosts, f'predict.model="{good}"').close()
    assert "run the job train first" in hosts.run("client", "store=empty", status=2).stderr


def test_a_noised_model_whose_training_broke_off_is_rounded_and_counted_all_the_same(hosts):
    """The provider is `exact`, and has stored its half but nothing of what its scores may tell."""
    rows = dict.fromkeys(("matches", "training_rows", "held_out_rows"), 0)
    record = Record(trained="", partner="", settings={}, privacy=Spent(epsilon=5, delta=0, rho=1), **rows)
    stored = store_model(hosts.folder, record=record)
    hosts.run("client", status=None)
    with contextlib.closing(Store(hosts.folder / "state" / "provider", None)) as store:
        assert disclosure.stored(store, "client", stored).noised
        assert store.ledger.get("disclosure/client")["month"]["models"] == 1


def test_a_damaged_table_is_made_again(hosts):
    hosts.run("client")
    for names in (["client"], ["provider", "client"]):  # The provider reads its own only for a download.
        for [path] in (tables(hosts, name) for name in names):
            path.write_bytes(path.read_bytes()[:-1])
        with connect(hosts) as scorer:
            assert_close(scorer.score_table(APPLICANTS)["score"], plain(APPLICANTS))
        assert (hosts.folder / "state" / names[0] / "damaged").exists()


def test_two_raw_tables_become_scores_in_one_command(tmp_path):
    label = "default.payment.next.month"
    table = credit_table(infer_schema_length=None)
    table = table.sample(3000, shuffle=True, seed=1)
    bureau, new = (
        table.head(2500).select("ID", "LIMIT_BAL", "PAY_0", "BILL_AMT1"),
        table.tail(900).select("ID", "AGE"),
    )
    bureau.write_csv(tmp_path / "p.csv"), new.write_csv(tmp_path / "n.csv")
    table[1000:2700].select("ID", "AGE", label).write_csv(tmp_path / "c.csv")
    files = "--provider", tmp_path / "p.csv", "--client", tmp_path / "c.csv", "--score", tmp_path / "n.csv"
    cli(
        "init", "predict", tmp_path, *files, "--id", "ID", "--label", label, "--exact", "--kind", "regression"
    )
    steps = simulate(tmp_path)["steps"]
    assert list(steps) == ["prepare", "join", "train", "predict"]
    assert (steps["predict"]["found"], steps["predict"]["sealed_rows"]) == (400, 2500)

    rows, logit = new.join(bureau, on="ID", how="left", maintain_order="left"), 0
    for side in ("provider", "client"):
        half = json.loads((tmp_path / "out" / side / "model.json").read_text())
        logit += half["intercept"] + sum(
            rows[name].to_numpy() * own for name, own in half["coefficients"].items()
        )
    assert_close(pl.read_csv(tmp_path / "out/client/scores.csv")["score"], 1 / (1 + np.exp(-logit)))

    drift, scores = steps["predict"]["drift"], pl.read_csv(tmp_path / "out/client/scores.csv")
    alone = half["baseline"]["intercept"] + half["baseline"]["coefficients"]["AGE"] * new["AGE"].to_numpy()
    assert_close(scores["fallback_score"], np.where(scores["found"], np.nan, 1 / (1 + np.exp(-alone))))
    assert drift["hit_rate"] == {"provider": 400 / 900} and drift["shifted"] == []
    assert drift["psi"]["score"] > 0 and 0 < drift["psi"]["columns"]["AGE"] < 0.1
