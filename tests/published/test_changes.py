"""Changes and deletions files, in other forms than the table's."""

from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from protocols.blocks.published.check import BreakError
from protocols.tables.profile import read_columns
from runtime.errors import InputError
from tests.published.provider import records

TEXT = "id,x,y\n" + "".join(f"{n},{n},a\n" for n in range(8))
TYPED = {
    "id": (1, "2"),
    "count": (5, "9007199254740993"),
    "whole": (5, "7.0"),
    "gap": (5, "N/A"),
    "amount": (0.5, '"1,234.5"'),
    "exact": (Decimal("1.25"), "2.5"),
    "flag": (True, "FALSE"),
    "day": (date(2024, 1, 1), "31.12.2024"),
    "moment": (datetime(2024, 1, 1, 12), "2024-03-04 05:06:07"),
    "zoned": (datetime(2024, 1, 1, 12, tzinfo=UTC), "2024-03-04T05:06:07+01:00"),
    "word": ("a", "b"),
}


@pytest.fixture
def typed(provider):
    provider.path = provider.folder / "table.parquet"
    provider.restart()
    table = pl.DataFrame({name: [value] * 6 for name, (value, _) in TYPED.items()})
    provider.publish(table.with_columns(pl.col("word").cast(pl.Categorical), id=pl.int_range(6)))
    return provider


@pytest.mark.parametrize(("kind", "forced"), [("changes", 61), ("deletions", 60)])
def test_ids_that_lost_their_zeros_do_not_pass_for_other_people(provider, kind, forced):
    provider.publish({"id": [f"{number:04}" for number in range(60)], "x": range(60)})
    with pytest.raises(BreakError, match=r"line 3.*lost their leading zeros"):
        provider.publish(**{kind: "id,x\n0001,5\n42,5\n"})
    assert provider.publish(**{kind: "id,x\n42,5\n"}, force=True).rows == forced
    assert provider.publish(deletions="id\n0002\n99\n").rows == forced - 1


def as_csv(**cells):
    row = {name: text for name, (_, text) in TYPED.items()} | cells
    return ",".join(row) + "\n" + ",".join(row.values()) + "\n"


def test_text_takes_the_types_of_the_table(typed):
    assert records(typed.publish(changes=as_csv()))["2"] == [
        (
            *(9007199254740993, 7, None, 1234.5, Decimal("2.50"), False, date(2024, 12, 31)),
            *(datetime(2024, 3, 4, 5, 6, 7), datetime(2024, 3, 4, 4, 6, 7, tzinfo=UTC), "b"),
        )
    ]


@pytest.mark.parametrize(
    "cell",
    [
        {"id": "007"},
        {"id": "x"},
        {"whole": "7.5"},
        {"whole": "many"},
        {"exact": "1.255"},
        {"flag": "2"},
        {"day": "2024-01-01 10:00"},
    ],
)
def test_a_cell_that_would_lose_something_is_refused(typed, cell):
    with pytest.raises(InputError, match=f'changes.csv, line 2, column "{next(iter(cell))}"'):
        typed.publish(changes=as_csv(**cell))


def test_nested_and_empty_columns_are_compared(provider):
    provider.path = provider.folder / "table.parquet"
    provider.restart()
    table = {"id": range(5), "list": [["a"]] * 5, "none": [None] * 5}
    provider.publish(table)
    assert list(provider.publish(table | {"list": [["a"]] * 4 + [["b"]]}).touched()) == [b"4"]


COMMAS = "id;x\n" + "".join(f"{n};{n},5\n" for n in range(8))
POINTS = COMMAS.replace(",", ".").replace(";", ",")


@pytest.mark.parametrize(
    ("table", "changes", "value"),
    [
        (COMMAS, {"id": [9], "x": [1.234]}, 1.234),
        (COMMAS, "id,x\n9,1.234\n", 1.234),
        (COMMAS, "id;x\n9;1.234\n", 1234),
        (POINTS, "id;x\n8;0,5\n9;1.234\n", 1234),
        (POINTS, {"id": [9], "x": [1.234]}, 1.234),
    ],
)
def test_a_number_keeps_its_value_under_another_decimal_mark(provider, table, changes, value):
    provider.publish(table)
    data = provider.publish(
        changes=provider.write(changes, "c.csv" if isinstance(changes, str) else "c.parquet")
    )
    assert read_columns(data.reader(True), data.settings)[0]["x"][-1] == value


def test_dates_in_the_other_order_are_refused(provider):
    provider.publish("id,day\n" + "".join(f"{n},2{n}/01/2024\n" for n in range(8)))
    with pytest.raises(InputError, match="month first"):
        provider.publish(changes="id,day\n1,01/02/2024\n2,01/20/2024\n")


def test_columns_go_by_name_and_ids_by_their_normal_form(provider):
    provider.publish(TEXT)
    data = provider.publish(changes="Y;ID;x\nb; 1.0 ;7\nc;;1\n", deletions="note,id\nx,2\nx,2\nx,99\n")
    assert (records(data)["1"], sorted(data.touched())) == ([("7", "b")], [b"1", b"2"])
    assert "1 id to delete that the data does not hold and 1 row with an empty id" in provider.notes["notice"]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"changes": "id,x,z\n1,1,1\n"}, 'lacks "y", adds "z"'),
        ({"changes": "id,x,y\n1,1,b\n", "deletions": "id\n5\n1\n"}, "line 3: .* also in changes.csv, line 2"),
        ({"deletions": TEXT}, "delete every row"),
        ({"deletions": "1\n2\n"}, 'no column "id"'),
        ({"table": "id,x,y\n,1,a\n"}, "no usable row"),
    ],
)
def test_refusals(provider, request_, message):
    provider.publish(TEXT)
    with pytest.raises(InputError, match=message):
        provider.publish(force=True, **request_)


def test_changes_need_published_data_and_a_file(provider):
    with pytest.raises(InputError, match="nothing has been published"):
        provider.publish(TEXT, changes=TEXT)
    provider.publish()
    with pytest.raises(InputError, match="no such file"):
        provider.publish(changes=provider.folder / "absent.csv")
