"""Joins as of a date between real processes, against the plaintext as-of join."""

import json
import re
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

import blindjoin
from protocols.blocks import marks
from protocols.join.opening import open_join
from run_party import CATALOG
from tests.support.commands import cli
from tests.support.hosts import Hosts, editing, wait_for
from tests.support.joins import assert_same_rows, init, run_join
from tests.support.serving import curl, start_serving

PEOPLE = 120
MONTHS = [date(2024, month, 28) for month in (2, 3, 5)]  # April is lacking.


def snapshots(days, column, seed=0):
    """Each lacks a tenth of the people."""
    draw = np.random.default_rng([seed, len(days)])
    table = pl.DataFrame({"taken": days}).join(pl.DataFrame({"id": range(PEOPLE)}), how="cross")
    values = pl.Series(column, draw.integers(0, 1000, table.height))
    return table.with_columns(values).filter(draw.random(table.height) < 0.9)


def applications():
    """One in each of several months, from before the first snapshot to long after the last."""
    draw, rows = np.random.default_rng(1), []
    for person in range(PEOPLE + 10):
        for month in (2, 3, 4 + person % 2, 6 + person % 5):
            rows.append((person, date(2024, month, 1) + timedelta(int(draw.choice([0, 14, 28])))))
    table = pl.DataFrame(rows, ["id", "applied"], orient="row").with_row_index("loan")
    return table.with_columns(pl.col("loan").cast(int), bad=draw.integers(0, 2, table.height))


def as_of(client, provider, every, how="inner"):
    ends = provider.with_columns(end=pl.col("taken").dt.truncate(every).dt.offset_by(every))
    met = client.sort("applied").join_asof(
        ends.select("end").unique().sort("end"), left_on="applied", right_on="end"
    )
    return met.join(ends, on=["id", "end"], how=how).drop("end", "taken")


@pytest.fixture(scope="module")
def bureau(tmp_path_factory):
    folder = tmp_path_factory.mktemp("periods")
    snapshots(MONTHS, "debt").write_csv(folder / "provider.csv")
    applications().write_csv(folder / "client.csv")
    files = "--provider", folder / "provider.csv", "--client", folder / "client.csv"
    files += "--score", folder / "client.csv"
    dated = "--date", "applied", "--period", "taken:month"
    init("predict", folder, *files, *dated, "--id", "id", "--label", "bad", "--kind", "regression")
    with editing(folder / "provider.yaml") as config:
        config["policy"]["client"] |= {"lookup": {}, "profile": {}}
        config["lookup"] = {"columns": {"client": "all"}}
    with Hosts(folder) as hosts:
        hosts.start("cloud"), hosts.start("provider")
        hosts.wait_until("provider", "published")
        hosts.run("client", "jobs=[join, profile, train, predict]")
        yield hosts


def test_each_row_meets_the_last_snapshot_that_ended_before_it(bureau):
    expected = as_of(applications(), snapshots(MONTHS, "debt"), "1mo")
    assert_same_rows(open_join(bureau.folder, CATALOG), expected.drop("id", "applied"))
    profile = json.loads((bureau.folder / "out/client/profile.json").read_text())
    assert {column["name"] for column in profile["columns"]} == {"debt", "loan"}
    checked, newest = (
        bureau.run("provider", command="check").stdout,
        snapshots(MONTHS, "debt").filter(taken=MONTHS[-1]),
    )
    assert f"3 months, starting 2024-02-01 to 2024-05-01; the newest has {len(newest)} rows" in checked
    assert f"{len(newest)} records of" in checked


def test_all_rows_of_a_person_are_held_out_together(bureau):
    lots = run_join(bureau).own_marks()[:, marks.LOT]
    people = applications().with_columns(lot=lots).group_by("id").agg(pl.col("lot").n_unique())
    assert people["lot"].max() == 1
    assert len(set(lots)) > PEOPLE // 2


def test_a_client_without_dates_never_meets_the_future(bureau):
    done = bureau.run("client", "jobs=[join]", "data.period=none", "data.duplicates=first", status=None)
    assert done.returncode
    assert "data.period" in done.stderr


@pytest.mark.parametrize(
    ("days", "error"),
    [
        (["2024-07-01", "2024-08-01"], "repeats row 1"),
        (["2024-01-31", "2024-02-29"], "none of provider's months ended before"),
    ],
)
def test_what_only_the_providers_periods_show_is_refused_before_any_charge(bureau, days, error):
    def used():
        return re.findall(r"join .* ids.*", bureau.run("provider", command="status").stdout)

    before = used()
    with pytest.raises(blindjoin.InputError, match=error):
        run_join(bureau, {"id": [1, 1], "applied": days, "loan": [1, 2], "bad": [0, 1]})
    assert used() == before != []


def test_scores_and_lookups_follow_the_newest_period_and_joins_keep_the_past(bureau):
    """It publishes, so it comes last."""
    old, new = snapshots(MONTHS, "debt"), snapshots([date(2024, 6, 28)], "debt")
    people = [{"id": person, "loan": 1} for person in range(PEOPLE)]
    address = start_serving(bureau, "--timeout", "60")

    def follows(snapshot):
        debts = pl.DataFrame(people).join(snapshot, on="id", how="left", maintain_order="left")["debt"]
        scores, rows = scorer.score_table(pl.DataFrame(people))["score"], lookup.fetch(range(PEOPLE)).rows
        if not (scores.is_null() == debts.is_null()).all() or rows["debt"].to_list() != list(
            map(str, debts.drop_nulls())
        ):
            return False
        served = pl.Series([own["score"] for own in curl(f"{address}/score", people).json], dtype=pl.Float64)
        fetched = [own["debt"] for own in curl(f"{address}/lookup", people).json["rows"]]
        if fetched != rows["debt"].to_list() or not np.allclose(served, scores, 0, 1e-12, equal_nan=True):
            return False
        logits = (scores / (1 - scores)).log().drop_nulls()
        return abs(np.corrcoef(logits, debts.drop_nulls())[0, 1]) == pytest.approx(1)

    with (
        blindjoin.Scorer(bureau.config("client")) as scorer,
        blindjoin.Lookup(bureau.config("client")) as lookup,
    ):
        assert follows(old.filter(taken=MONTHS[-1]))
        new.write_csv(changes := bureau.folder / "june.csv")
        bureau.run("provider", command="publish", arguments=["--changes", changes])
        wait_for(lambda: follows(new), "the new period")
        new = new.with_columns(debt=pl.col("debt") + (pl.col("id") < 9) * 50)
        new.filter(pl.col("id") < 9).write_csv(changes)
        bureau.run("provider", command="publish", arguments=["--changes", changes])
        wait_for(lambda: follows(new), "a correction")
    run_join(bureau)
    expected = as_of(applications(), pl.concat([old, new]), "1mo")
    assert_same_rows(open_join(bureau.folder, CATALOG), expected.drop("id", "applied"))


def test_each_of_several_providers_has_its_own_period_or_none(tmp_path):
    client = applications().with_columns(case=pl.col("loan") + 1000)
    mondays = [date(2024, 2, 12) + timedelta(7 * week) for week in range(40)]
    monthly, weekly = snapshots(MONTHS, "debt"), snapshots(mondays, "calls")
    cases = client.select("case", fee=pl.col("loan") % 17)[::2]
    # Two rows of one person in one week, but in two months, could not both get that week's record.
    client = client.unique(["id", pl.col("applied").dt.truncate("1w")], keep="first", maintain_order=True)
    options = ["--client", tmp_path / "client.csv", "--date", "applied", "--label", "bad"]
    client.write_csv(tmp_path / "client.csv")
    vendors = (weekly, "id", "taken:week"), (cases, "case", "none"), (monthly, "id", "taken:month")
    for number, (table, key, period) in enumerate(vendors):
        table.write_csv(path := tmp_path / f"vendor{number}.csv")
        options += ["--provider", path, "--id", key, "--period", period]
    cli("simulate", init("join", tmp_path, *options))
    expected = as_of(as_of(client, monthly, "1mo", "left"), weekly, "1w", "left").join(
        cases, on="case", how="left"
    )
    columns = ["loan", "bad", "debt", "calls", "fee"]
    assert_same_rows(open_join(tmp_path, CATALOG).select(columns), expected.select(columns))
