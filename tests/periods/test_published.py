"""Periods in one party's table, and in a provider's published data."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from protocols.blocks.published.check import BreakError
from protocols.tables.ids import periods
from protocols.tables.read import chunks
from protocols.tables.settings import DataSettings
from protocols.tables.table import Table
from runtime.errors import InputError
from tests.published.provider import Provider, records

PEOPLE = 200


def snapshot(month, scale=1, people=PEOPLE):
    amounts = np.random.default_rng(month).integers(100, 999, people) * scale
    return pl.DataFrame({"id": range(people), "taken": f"2024-{month:02}-28", "amount": amounts})


def months(*numbers):
    return pl.concat(map(snapshot, numbers))


def as_records(table):
    return {str(key): [(taken, str(amount))] for key, taken, amount in table.rows()}


@pytest.fixture
def provider(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_CELLS", 1024)
    made = Provider(tmp_path, date="taken", period="month")
    yield made
    made.close()


@pytest.mark.parametrize("period", ["day", "week", "month"])
def test_the_last_period_that_ended_before_a_day_is_that_of_the_calendar(period):
    def start(day):
        return {"day": day, "week": day - timedelta(day.weekday()), "month": day.replace(day=1)}[period]

    days = [date(1969, 11, 1) + timedelta(step) for step in range(900)]
    moments = np.array([(day - date(1970, 1, 1)).days + 0.99 * (day.day % 2) for day in days])
    assert periods.last_ended(moments, period).to_list() == [
        str(start(start(day) - timedelta(1))) for day in days
    ]
    held = sorted({start(day) for day in days[100:700:47]})
    ended = [max((str(own) for own in held if own < start(day)), default=None) for day in days]
    assert periods.last_ended(moments, period, list(map(str, held))).to_list() == ended


@pytest.mark.parametrize(
    ("rows", "settings", "error", "hint"),
    [
        (
            "7,2024-01-31,1\n7,2024-02-01,2\n",
            {},
            r"line 3.* repeats line 2\.",
            r"data.period.*data.id.*remove",
        ),
        (
            "7,2024-01-01,1\n7,2024-01-31,2\n",
            {"period": "month"},
            "line 2 in the same month",
            "one row a month",
        ),
        (",,1\n7,,1\n", {"period": "week"}, 'line 3, column "taken": the date is missing', "needs one"),
        ("7,2024-01-01,1\n8,2024-01,1\n", {"period": "week"}, "line 3.*a whole month", "last day"),
        ("7,202401,1\n8,2024Q1,1\n", {"period": "month"}, "line 3.*a whole quarter", "last day"),
        ("7,01/02/2024,1\n", {"period": "month"}, "its day or its month first", "date_format"),
    ],
)
def test_a_table_whose_rows_cannot_be_told_apart_is_refused(tmp_path, rows, settings, error, hint):
    (path := tmp_path / "table.csv").write_text(f"id,taken,x\n{rows}")
    with pytest.raises(InputError, match=error) as caught:
        Table(path, DataSettings(id="id", date="taken", **settings), tmp_path)
    assert pl.Series([caught.value.hint]).str.contains(hint).all()


def test_jobs_get_the_newest_period_through_any_changes(provider):
    first = provider.publish(months(1, 2, 3, 4, 5, 6).sample(fraction=1, shuffle=True, seed=0))
    assert records(first) == as_records(snapshot(6))
    assert (first.rows, first.all_periods.rows) == (PEOPLE, 6 * PEOPLE)

    july = snapshot(7)
    second = provider.publish(changes=july.with_columns(taken=pl.lit("28.07.2024")))
    assert second.all_periods.lineage == first.all_periods.lineage
    assert second.lineage != first.lineage
    assert records(second).keys() == as_records(july).keys()

    corrections = pl.concat([july[:1], snapshot(2)[1:2]]).with_columns(amount=5)
    third = provider.publish(changes=corrections, deletions={"id": [2, 10**6]})
    assert third.lineage == second.lineage
    assert provider.notes["unknown_deletions"] == 1
    assert records(third)["0"] == [("2024-07-28", "5")]
    assert records(third)["1"][0][1] == str(july["amount"][1])
    assert records(third, third.touched_reader(True)) == records(third) == records(third, third.sample())
    assert set(third.all_periods.facts.periods.values()) == {PEOPLE - 1}

    undone = {"deletions": july.select("id", "taken")}
    with pytest.raises(BreakError, match="the newest period went back from 2024-07-01 to 2024-06-01"):
        provider.publish(**undone)
    assert records(provider.publish(**undone, force=True)) == as_records(
        snapshot(6).filter(pl.col("id") != 2)
    )


@pytest.mark.parametrize(
    ("table", "finding"),
    [
        (
            pl.concat([months(*range(1, 12)), snapshot(12, scale=100)]),
            'newest period.*"amount" is distributed',
        ),
        (pl.concat([months(*range(1, 12)), snapshot(12, people=100)]), "newest period.*from 200 to 100"),
        (pl.concat([months(*range(1, 12)), snapshot(12, people=1)]), "month from 2024-12-01 has 1 row,"),
        (pl.concat([snapshot(1, people=100), months(*range(2, 13))]), "from 2024-01-01 went from 200 to 100"),
        (months(12), "number of periods went from 11 to 1"),
    ],
)
def test_one_bad_period_among_many_is_refused_each_time_until_it_is_forced(provider, table, finding):
    provider.publish(months(*range(1, 12)))
    for _ in range(2):
        with pytest.raises(BreakError, match=finding):
            provider.publish(table)
    assert max(provider.publish(cause="start").facts.periods) == "2024-11-01"
    assert max(provider.publish(force=True).facts.periods) == "2024-12-01"


def test_a_date_under_another_name_does_not_delete_from_every_period(provider):
    provider.publish(months(1, 2, 3))
    with pytest.raises(InputError, match=r'"as_of" beside the ids, but not the date, "taken"'):
        provider.publish(deletions={"id": [2], "as_of": ["2024-01-28"]})
    left = provider.publish(deletions={"id": [2], "Taken": ["2024-01-28"], "why": ["wrong"]})
    assert [*left.all_periods.facts.periods.values()] == [PEOPLE - 1, PEOPLE, PEOPLE]


def test_ids_that_lost_their_zeros_are_refused_with_a_date_or_without(provider):
    provider.publish(months(1, 2).with_columns(pl.col("id").cast(pl.String).str.zfill(3)))
    for edits in ({"changes": snapshot(3)}, {"deletions": snapshot(2)}, {"deletions": {"id": [None, 7]}}):
        with pytest.raises(BreakError, match="lost their leading zeros"):
            provider.publish(**edits)
    assert provider.publish(changes=snapshot(3), force=True).all_periods.rows == 3 * PEOPLE


def test_a_table_may_double_with_its_second_period_and_roll_on(provider):
    for table in (months(1), pl.concat([months(1), snapshot(2, people=PEOPLE + 30)]), months(3, 4)):
        assert provider.publish(table).all_periods.rows == table.height
