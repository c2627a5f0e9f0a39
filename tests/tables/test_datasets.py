"""SAS, Stata and SPSS files. No free library writes .sas7bdat, so SAS is tested on its transport files."""

from datetime import date, datetime

import pandas as pd
import polars as pl
import pyreadstat
import pytest

from protocols.tables.read import chunks
from protocols.tables.records import read_records
from protocols.tables.settings import DataSettings

JOBS = {1: "clerk", 2: "Köchin"}


def records(path, **settings):
    return pl.concat(block.frame for block in read_records(path, DataSettings(id="id", **settings)))


@pytest.mark.parametrize(
    ("write", "options"),
    [
        (pyreadstat.write_xport, {}),
        (pyreadstat.write_dta, {"version": 12}),
        (pyreadstat.write_sav, {"compress": True}),
    ],
)
def test_a_file_in_chunks_gives_its_rows(write, options, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_CELLS", 8)
    frame = pl.DataFrame(
        {
            "id": [f"{number:03}" for number in range(36)],
            "amount": [1.5, None, -2250.25] * 12,
            "day": [date(1959, 12, 31), date(2024, 2, 1), None] * 12,
            "seen": [datetime(2022, 2, 6, 11, 9, 23), None] * 18,
        }
    )
    write(frame, tmp_path / "table", **options)
    assert records(tmp_path / "table").rows() == frame.rows()


def test_stata_labels_periods_and_special_missing_values(read, tmp_path):
    path, ages = tmp_path / "a.dta", [".a", ".b", *range(52, 90)]
    frame = pd.DataFrame({"id": range(40), "job": [1, 2, 3, "a"] * 10, "y": [0, 1] * 20, "month": 671})
    frame["age"] = [age[1] if isinstance(age, str) else age for age in ages]
    labels = {"id": {0: "first"}, "job": JOBS, "y": {0: "kept", 1: "sold"}, "age": {89: "89 or older"}}
    special = {"age": ["a", "b"], "job": ["a"]}
    pyreadstat.write_dta(
        frame,
        path,
        variable_value_labels=labels,
        missing_user_values=special,
        variable_format={"month": "%tm"},
    )
    table = read(path, binned=True, label="y", missing={"age": ".a"})
    assert (table.ids[0], table.encoding.label.positive, table["month"][0]) == (b"0", "1", date(2015, 12, 1))
    assert table["job"][:4] == ["clerk", "Köchin", "3", None]
    assert (table["age"], table.labels("age")[:2]) == ([None, None, *ages[2:]], [".a", "missing"])
    assert records(path, types={"job": "integer"})["job"].head(4).to_list() == [1, 2, 3, None]


def test_encoded_ids_are_their_texts_and_a_count_of_none_is_zero(read, tmp_path):
    path, people = tmp_path / "a.dta", {code: f"P{100 + 3 * code}" for code in range(1, 25)}
    frame = pd.DataFrame({"id": list(people), "children": [0, 1, 2] * 8})
    pyreadstat.write_dta(frame, path, variable_value_labels={"id": people, "children": {0: "None"}})
    table = read(path)
    assert (table.ids, table["children"]) == ([own.encode() for own in people.values()], [0, 1, 2] * 8)
    assert records(path, types={"id": "integer"})["id"].to_list() == list(people)


def test_spss_declares_its_missing_values(read, tmp_path):
    path = tmp_path / "a.sav"
    frame = pl.DataFrame(
        {"id": range(4), "income": [-9, -8, 5, 7], "job": [1, 2, 9, 1], "y": [1, 2] * 2, "took": 93601}
    )
    pyreadstat.write_sav(
        frame,
        path,
        variable_value_labels={"job": JOBS | {9: "refused"}, "y": {1: "bad", 2: "good"}},
        missing_ranges={"income": [{"lo": -9, "hi": -1}], "job": [9]},
        variable_format={"took": "TIME8"},
    )
    assert records(path).drop("id").rows()[1:3] == [
        (None, "Köchin", "good", "26:00:01"),
        (5, None, "bad", "26:00:01"),
    ]
    table = read(path, binned=True, label="y", missing={"income": -9})
    assert (table.labels("income")[:2], table.encoding.label.positive) == (["-9", "missing"], "bad")


def test_the_librarys_reason_is_passed_on(refusal, tmp_path):
    pyreadstat.write_sav(pl.DataFrame({"id": range(100)}), path := tmp_path / "a.sav")
    assert "SPSS file cannot be read: File did not contain the expected number" in refusal(
        path.read_bytes()[:-400]
    )
    assert "SAS file cannot be read: " in refusal(bytes(12) + b"\xc2\xea\x81\x60" + bytes(400))


def test_a_transport_file_that_was_cut_short_is_refused(refusal, tmp_path):
    pyreadstat.write_xport(pl.DataFrame({"id": range(100)}), path := tmp_path / "a.xpt")
    assert "cut short" in refusal(path.read_bytes()[:-100])


def test_only_sass_own_formats_make_times(tmp_path):
    formats = {
        "visit": "TIMEPT",
        "phase": "DATEGRP",
        "took": "TIME8.",
        "day": "YYMMDD10.",
        "id": "E8601DT26.6",
    }
    frame = pl.DataFrame({**dict.fromkeys(formats, 3.0), "id": [2e9 + 1e-6, -0.25]})
    pyreadstat.write_xport(frame, path := tmp_path / "a.xpt", variable_format=formats)
    table = records(path)
    assert table.drop("id").row(0) == (3, 3, "00:00:03", date(1960, 1, 4))
    assert table["id"].to_list() == [
        datetime(2023, 5, 18, 3, 33, 20, 1),
        datetime(1959, 12, 31, 23, 59, 59, 750_000),
    ]


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav])
def test_a_scale_is_told_from_all_rows_of_a_sorted_file(write, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_CELLS", 8)
    frame = pl.DataFrame({"id": range(60), "job": [1, 2] * 30, "age": [row // 2 + 61 for row in range(60)]})
    write(frame, path := tmp_path / "a", variable_value_labels={"job": JOBS, "age": {90: "90 or older"}})
    assert records(path).rows() == frame.with_columns(job=pl.col("job").replace_strict(JOBS)).rows()
