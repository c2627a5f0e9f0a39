"""The check before switching."""

import numpy as np
import polars as pl
import pytest

from protocols.blocks.published import sample
from protocols.blocks.published.data import BreakError, published
from protocols.blocks.published.version import read_sample

AMOUNT = pl.col("amount")


def people(rows, seed=0, first=0):
    rng = np.random.default_rng(seed)
    numbers = np.arange(first, first + rows)
    return pl.DataFrame(
        {
            "id": numbers,
            "amount": rng.lognormal(7, 1, rows).round(2),
            "arrears": rng.lognormal(5, 1, rows).round() * (rng.random(rows) < 0.05),
            "age": rng.integers(18, 80, rows),
            "region": rng.choice(["north", "south", "east"], rows),
            "rare": pl.Series(np.where(rng.random(rows) < 0.15, rng.random(rows), np.nan), nan_to_null=True),
            "seen": pl.Series(rng.integers(0, 30, rows) + 19000 + 100 * seed).cast(pl.Date),
            "serial": numbers + 10_000 * seed,
            "month": 202401 + seed % 12,
            "day": rng.integers(1, 28, rows) + 20240100 + 100 * (seed % 12),
        }
    )


TABLE = people(3000)
BREAKS = {
    '"amount" is gone': TABLE.rename({"amount": "sum"}),
    '"amount" is distributed differently': TABLE.with_columns(AMOUNT * 100),
    '"arrears" is distributed differently': TABLE.with_columns(pl.col("arrears") * 100),
    '"region" is distributed differently': TABLE.with_columns(pl.col("region").str.slice(0, 1)),
    '"age" held numbers, and now holds categories': TABLE.with_columns(age=pl.format("age {}", "age")),
    '"seen" held dates, and now holds numbers': TABLE.with_columns(pl.col("seen").cast(pl.Int32)),
    '"age" was missing in 0% of rows, and now is in 100%': TABLE.with_columns(age=None),
    '"seen" was missing': TABLE.with_columns(seen=pl.lit("NULL")),
    '"rare" was missing': TABLE.with_columns(rare=None),
    "from 3,000 to 2,200": TABLE.head(2200),
    "from 3,000 to 6,100": people(6100),
}


def test_each_break_is_refused_until_it_is_forced(provider):
    first = provider.publish(TABLE)
    for finding, table in BREAKS.items():
        with pytest.raises(BreakError, match=finding) as raised:
            provider.publish(table)
        assert ";" not in raised.value.message
        assert "--force" in raised.value.hint
    assert provider.publish(cause="start").id == published(provider.party).id == first.id
    assert len(provider.party.store.versions("data").names()) == 2
    assert provider.publish(force=True).rows == 6100


def test_every_finding_is_listed_and_no_cell(provider):
    provider.publish(TABLE)
    with pytest.raises(BreakError) as raised:
        provider.publish(TABLE.drop("age").with_columns(AMOUNT * 100, region=pl.lit("west")))
    assert all(f'"{name}"' in raised.value.message for name in ("age", "amount", "region"))
    assert not any(cell in raised.value.message for cell in ("west", "north"))


def test_ordinary_drift_passes(provider):
    def with_notes(table, day):
        return table.with_columns(note=pl.format(f"call {day} of {{}}", "id"))

    provider.publish(with_notes(TABLE, 1))
    drifted = people(3600, seed=1, first=500).with_columns(AMOUNT * 1.15, pl.col("age") + 1, extra=1)
    provider.publish(with_notes(drifted, 2).rename({"age": "Age"}))
    provider.restart(columns=["amount"])
    assert provider.publish(drifted.select("id", "amount", age=pl.lit("none"))).rows == 3600


def test_a_bad_cell_is_left_to_the_jobs_and_hides_no_break(provider):
    def spelled(amounts):
        return TABLE.select("id", amount=amounts.cast(pl.String).str.replace(".", ",", literal=True))

    def with_stray(table):
        return table.vstack(pl.DataFrame({"id": [-1], "amount": ["ask"]}))

    provider.publish(spelled(AMOUNT))
    with pytest.raises(BreakError, match="distributed differently"):
        provider.publish(with_stray(spelled(AMOUNT * 100)))
    assert provider.publish(with_stray(spelled(AMOUNT))).rows == 3001


def test_small_tables_are_not_refused_for_noise(provider):
    for seed, rows in enumerate([3, 20, 1, 12, 30, 30, 50, 50, 100, 100, 200, 200, 200]):
        assert provider.publish(people(rows, seed)).rows == rows


def test_a_changes_file_is_refused_for_mistakes_but_not_for_unusual_rows(provider, monkeypatch):
    monkeypatch.setattr(sample, "MAX_IDS", 1500)
    before = read_sample(provider.publish(TABLE).head)
    assert before.height == 1500
    changes = people(150, seed=1)
    for finding, request in {
        '"amount" fits the table only if .* by 0.01': {"changes": changes.with_columns(AMOUNT * 100)},
        '"amount" fits the table only if .* by 1000': {"changes": changes.with_columns(AMOUNT / 1000)},
        '"region" is empty in all 150': {"changes": changes.with_columns(region=None)},
        "from 3,000 to 2,000": {"deletions": TABLE.head(1000)},
    }.items():
        with pytest.raises(BreakError, match=finding):
            provider.publish(**request)
    provider.publish(changes=changes.head(20).with_columns(region=None))
    richest = TABLE.top_k(150, by="amount")
    data = provider.publish(
        changes=richest.with_columns(AMOUNT * 1.5, rare=None, age=99, region=pl.lit("west"))
    )
    after = read_sample(data.head)
    assert set(after["id"]) == set(before["id"])
    assert 40 < (after["3"] == "99").sum() < 110
