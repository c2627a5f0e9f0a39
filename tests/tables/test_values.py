"""Numbers, dates, categories and labels, as they are spelled in the wild."""

from datetime import date, datetime, time, timedelta

import polars as pl
import pytest

from protocols.tables.parse.labels import positive_class


def test_dressed_numbers_and_missing_values(read, column):
    cells = {"83.70%": 0.837, "1,234.50": 1234.5, "5e+05": 5e5, " 7 ": 7, "$1,000": 1000, "(12.5)": -12.5}
    cells |= {"−3": -3, "1 234": 1234, "12,34,567": 1234567, "4-": -4, ".5": 0.5, "+2 €": 2}
    cells |= {
        "50123元": 50123,
        "HK$5": 5,
        "1.5万元": 15000,
        "Rs. 20": 20,
        "-R$ 3": -3,
        "7 kr": 7,
        "JPY 8": 8,
        "₩9": 9,
    }
    cells |= {"09:30": 34200, "26:00:01": 93601, "12:30 AM": 1800, "1 day, 2:00:00": 93600, "-0:01": -60}
    cells |= dict.fromkeys(["NA", "n/a", "?", "", "NaN", "null", "-", "None"])
    assert read(column(cells))["x"] == pytest.approx(list(cells.values()), abs=1e-6)


@pytest.mark.parametrize("line", [2, 150, 301])
@pytest.mark.parametrize("distinct", [2, 1000])
def test_a_stray_word_is_an_error_with_its_line(line, distinct, refusal, column, small_chunks):
    cells = [number % distinct for number in range(300)]
    cells[line - 2] = "pending"
    message = refusal(column(cells))
    assert f'line {line}, column "x"' in message and "data.types" in message and "pending" not in message


def test_numbers_after_a_chunk_of_words_are_not_a_category(refusal, column, small_chunks):
    assert 'line 2, column "x"' in refusal(column(["pending"] + [""] * 100 + list(range(100))))


def test_a_column_is_typed_by_its_first_values_however_late(read, column, small_chunks):
    assert read(column(["none"] * 100 + [1, 2, 3]))["x"] == [None] * 100 + [1, 2, 3]
    assert read(column(["none"] * 100 + ["bank"]))["x"] == ["none"] * 100 + ["bank"]


def test_regular_words_among_numbers_are_categories(read, column):
    for cells in (
        ["0", "1", "2", "3+"] * 10,
        [f"{prefix}{n}" for n in range(40) for prefix in ("", "1", "A")],
    ):
        assert read(column(cells))["x"] == cells


def test_floats_after_a_thousand_integers(read, column):
    cells = [*range(5000), 0.25]
    assert read(column(cells))["x"] == pytest.approx(cells, abs=1e-6)


@pytest.mark.parametrize(
    ("cell", "delimiter", "values"), [("1,234", ",", (1234, 1.234)), ("1.234", ";", (1.234, 1234))]
)
def test_an_open_decimal_mark_is_not_guessed(cell, delimiter, values, read, refusal, column):
    text = column(["5", cell], delimiter)
    assert 'line 3, column "x"' in refusal(text) and "data.decimal" in refusal(text)
    assert (read(text, decimal=".")["x"][1], read(text, decimal=",")["x"][1]) == values


def test_other_cells_settle_the_decimal_mark(read, refusal, column):
    assert read("id;x;z\n1;1.234;0,5\n2;7;1\n")["x"] == [1234, 7]
    assert read('id,x,z\n1,"1,234",0.5\n2,7,1\n')["x"] == [1234, 7]
    assert read(column(["1,234"] * 300 + ["0.5"]))["x"][0] == 1234
    assert read(column(["1.234", "7"]))["x"] == [1.234, 7]
    assert "line 3" in refusal(column(["1.5", "2,5"]))
    assert "line 3" in refusal(column(["1,234.5", "12,34.5"]))


@pytest.mark.parametrize("cell", ["inf", "1e200"])
def test_infinite_numbers_are_refused(cell, refusal, column):
    assert 'line 3, column "x"' in refusal(column([1, cell]))


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-02-01", "2023-12-25"],
        ["2024/2/1", "2023年12月25日"],
        ["01/02/2024", "25/12/2023"],
        ["2/1/2024 12:00 AM", "12/25/2023"],
        ["01.02.2024", "25.12.2023"],
        ["1 Feb 2024", "December 25, 2023"],
        ["2024-02-01T01:00:00+01:00", "2023-12-25 00:00:00"],
        ["01FEB2024:00:00:00", "25DEC2023"],
        ["Feb-2024", "2023-Dec-25"],
        ["2024-02", "Dec-25-2023"],
        ["2024年2月", "2023-12-25-00.00.00.000000"],
        ["02/2024", "Mon, 25 Dec 2023 05:30:00 +0530"],
        ["2024m2", "Mon Dec 25 00:00:00 UTC 2023"],
    ],
)
def test_dates_are_days(cells, read, column):
    table = read(column([*cells, ""]))
    assert table["x"] == [date(2024, 2, 1), date(2023, 12, 25), None]
    assert table.encoding.words[0].levels == (19716, 19754)


def test_times_survive(read, refusal, column):
    moments = [datetime(1950, 1, 1, 8, 30), datetime(2024, 5, 6, 23, 59, 59, 5000), datetime(2000, 1, 1)]
    assert read({"id": [1, 2, 3], "x": moments})["x"] == moments
    for separator in " T":
        assert read(column([*(moment.isoformat(separator) for moment in moments), ""]))["x"] == [
            *moments,
            None,
        ]
    assert "line 3" in refusal(column(["2024-01-01 10:00:00", "2024-02-30 10:00:00"]))


def test_an_open_date_is_not_guessed(read, refusal, column, small_chunks):
    for cell, form in (("01/02/2024", "%d/%m/%Y"), ("01/02/24", "%d/%m/%y"), ("01-Feb-24", "%d-%b-%y")):
        assert 'line 2, column "x"' in refusal(column([cell])) and "data.date_format" in refusal(
            column([cell])
        )
        assert read(column([cell]), date_format=form)["x"] == [date(2024, 2, 1)]
    assert read(column(["01/02/2024"] * 100 + ["01/13/2024"]))["x"][0] == date(2024, 1, 2)
    assert "line 3" in refusal(column(["13/01/2024", "01/13/2024"]))
    assert "line 3" in refusal(column(["01/02/2024", "01/13/2024"]), date_format="%d/%m/%Y")
    assert "line 3" in refusal(column(["2024-01-01", "2024-02-30"]))


def test_declared_types(read, refusal, column):
    assert read(column(["01", "2", "2.0"]), types={"X": "category"})["x"] == ["01", "2", "2"]
    assert read(column(["20240201"]), types={"x": "date"})["x"] == [date(2024, 2, 1)]
    assert "line 3" in refusal(column([1, 1.5]), types={"x": "integer"})


def test_constant_empty_and_free_text_columns(read):
    rows = "".join(f"{number},0.1,same,,remark {number}\n" for number in range(3000))
    table = read("id,k,c,e,text\n" + rows)
    assert table.frame.unique().rows() == [(0.1, "same")]
    assert not table.cells.any()
    assert "left out (empty): e" in table.summary.lines()
    assert "left out (free text: too many distinct values): text" in table.summary.lines()


@pytest.mark.parametrize(
    ("negative", "positive"),
    [
        ("no", "yes"),
        (1, 2),
        ("good", "bad"),
        (-1, 1),
        ("False", "True"),
        ("-", "+"),
        ("<=50K", ">50K"),
        (0.5, 1.5),
        ("repaid", "defaulted"),
        ("Fully Paid", "Charged Off"),
        ("performing", "non-performing"),
        ("paid", "unpaid"),
        ("no default", "default"),
        ("non_responder", "responder"),
        ("survived", "died"),
        ("did not default", "defaulted"),
        ("正常", "违约"),
        ("f", "t"),
    ],
)
def test_labels(negative, positive, read, column):
    table = read(column([positive, negative, "", negative, "NA"]), label="x")
    assert table["x"] == [positive, negative, negative]
    assert table.cells[:, -1].tolist() == [2**46, 0, 0]
    assert (table.encoding.label.positive, table.encoding.label.negative) == (str(positive), str(negative))
    assert f'the positive class is "{positive}"' in table.summary.lines()
    assert table.summary.skipped == {"missing label": 2}
    chosen = read(column([positive, negative]), label="x", positive=negative)
    assert chosen.cells[:, -1].tolist() == [0, 2**46]
    assert positive_class(negative, positive) == positive_class(positive, negative) == str(positive)


@pytest.mark.parametrize(
    "pair",
    [
        *(("B", "M"), ("F", "M"), ("notified", "unknown"), ("bad", "yes")),
        *(("DiseaseFree", "Recurred"), ("loan not paid", "loan closed")),
    ],
)
def test_classes_whose_words_do_not_say_ask_for_the_positive_one(pair, read, refusal, column):
    assert "--positive" in refusal(column(pair), label="x")
    assert read(column(pair), label="x", positive=pair[0]).encoding.label.positive == pair[0]


def test_quarters_and_typed_times_are_dates_and_seconds(read, column):
    assert read(column(["2024Q2", "Q4 2023"]))["x"] == [date(2024, 4, 1), date(2023, 10, 1)]
    table = read(
        {"id": [1, 2], "at": [time(9, 30), time(0)], "took": [timedelta(hours=26), timedelta(seconds=-1.5)]}
    )
    assert table.frame.rows() == [(34200, 93600), (0, -1.5)]


def test_labels_in_any_case_or_type(read, column):
    assert read(column(["Yes", "no", "YES "]), label="x", positive="yes")["x"] == ["Yes", "no", "Yes"]
    flags = pl.DataFrame({"id": [1, 2], "x": [True, False]})
    assert read(flags, label="x", positive=False).cells[:, 0].tolist() == [0, 2**46]


def test_a_numeric_label_is_standardised(read, column):
    table = read(column([10, 20, 60]), label="x")
    assert (table.encoding.label.kind, table.encoding.words[-1].shift, table["x"]) == (
        "number",
        30,
        [10, 20, 60],
    )
    assert read(column([10, 20]), label="x", types={"x": "number"}).encoding.label.kind == "number"


def test_unusable_labels(refusal, column):
    assert "same value in every row" in refusal(column(["yes", "yes"]), label="x")
    assert "same value in every row" in refusal(column([1, 1]), label="x")
    assert "more than two classes" in refusal(column(["yes", "no", "yse"]), label="x")
    assert "data.positive" in refusal(column(["yes", "no"]), label="x", positive="maybe")
    assert "missing label: 2" in refusal(column(["", ""]), label="x")


def test_truth_words_are_one_level_in_any_letter_case(read, column):
    cells = ["True", "TRUE", "FALSE", "False", "a", "A"] * 10
    for ordered in (cells, cells[::-1]):
        assert read(column(ordered)).encoding.columns[0].categories == ["A", "False", "True", "a"]
