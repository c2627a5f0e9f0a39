"""Columns that would spoil a model without a sign."""

import numpy as np
import pytest

from protocols.tables.profile import read_columns
from protocols.tables.settings import DataSettings
from runtime.errors import InputError

DRAW = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("classes", "strays"), [("01", ["2"]), ("01", ["0.5", "9"]), (["no", "yes"], ["yse"])]
)
def test_a_third_class_is_an_error_with_its_line(classes, strays, read, refusal, column, file):
    text = column([*classes] * 30 + strays + [*classes])
    assert 'line 62: the label "x" has more than two classes' in refusal(text, label="x")
    with pytest.raises(InputError, match="line 62"):
        read_columns(file(text), DataSettings(id="id", label="x"))
    assert read(text, label="x", missing=strays).encoding.label.kind == "binary"


def test_a_label_may_be_a_quantity(read, column):
    assert read(column([0, 1, 2] * 10), label="x", types={"x": "number"}).encoding.label.kind == "number"
    assert read(column([0] * 95 + [5, 10, 20, 40, 80]), label="x").encoding.label.kind == "number"


@pytest.mark.parametrize("rows", [100, 1100])
@pytest.mark.parametrize("form", ["{} kg", "{}.5M", "XAF {},50", "2015-W{}"])
def test_quantities_in_an_unknown_spelling_are_refused(form, rows, read, refusal, column):
    text = column(map(form.format, range(rows)))
    message = refusal(text)
    assert 'line 2, column "x"' in message and "amounts or dates" in message
    assert read(text, types={"x": "category"})["x"][1] == form.format(1)


@pytest.mark.parametrize("form", ["AC-{}", "user{}@example.org", "+49 30 555-{}"])
def test_names_that_a_model_cannot_learn_from_get_a_notice(form, read, column):
    table = read(column(map(form.format, range(100))))
    assert table["x"][1] == form.format(1) and "too rare" in table.summary.lines()[-1]


@pytest.mark.parametrize(
    ("usual", "code", "shown"),
    [
        (DRAW.normal(size=180), -9999, "are -9999"),
        (DRAW.integers(0, 90_000, 180), -1, "are -1"),
        (DRAW.integers(18, 90, 180), 999, "are 999"),
        (DRAW.integers(0, 2, 180), 7777, "are the highest one"),
        (DRAW.integers(50_000, 51_000, 180), 0, None),
        (DRAW.integers(0, 99, 180), 99, None),
        (DRAW.integers(0, 2, 180), -1, None),
    ],
)
def test_a_far_value_that_many_rows_share_is_pointed_out(usual, code, shown, read):
    table = {"id": range(200), "x": np.append(usual, [code] * 20)}
    notices = read(table).summary.notices
    assert [f"10% of the values {shown}" in notice for notice in notices] == [True] * bool(shown)
    assert read(table, missing=code).summary.notices == []


def test_what_a_tool_added_is_no_feature(read, stream):
    numbers = {
        "Unnamed: 0": range(30),
        "index": DRAW.permutation(90)[:30],
        "X": range(1, 31),
        "_merge": ["both"] * 30,
    }
    real = {"No": range(100, 130), "level_0": [1, 2, 3] * 10, "age": range(30)}
    table = {"id": range(30)} | numbers | real
    opened = read(table, binned=True)
    assert (opened.frame.columns, set(opened.summary.left_out)) == (list(real), set(numbers))
    assert stream({name: list(cells)[:2] for name, cells in table.items()}, opened.encoding)["age"] == [0, 1]
    assert read_columns(table, DataSettings(id="id"))[0].columns == list(real)
    assert read(table, columns=["X", "Unnamed: 0"]).frame.columns == ["Unnamed: 0", "X"]
    assert read("Unnamed: 0,id,x\n0,1,5\n1,1,5\n2,2,6\n").ids == [b"1", b"2"]
