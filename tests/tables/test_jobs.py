"""The readers of predict, lookup and aggregate, and the writer of results."""

import random
from datetime import date, datetime
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from python_calamine import CalamineWorkbook

from protocols.tables.encode.expanding import raw_features
from protocols.tables.features import parse_record, read_features
from protocols.tables.profile import read_columns
from protocols.tables.read.headers import header_key
from protocols.tables.records import read_query, read_records
from protocols.tables.settings import DataSettings
from protocols.tables.write import write_table
from runtime.errors import InputError

SETTINGS = DataSettings(id="id", label="y")
TRAINING = {
    "id": range(40),
    "y": [0, 1] * 20,
    "age": [20, 30, 40, 50] * 10,
    "income": [None, 1.0, 2.0, 6.0] * 10,
    "job": ["admin"] * 20 + ["cook"] * 17 + ["spy"] * 3,
    "home": ["own", "rent", "free", "own"] * 10,
    "since": [date(1970, 1, 2), date(1970, 1, 4)] * 20,
}
HEADER = "id,age,income,job,home,since\n"


def encode_record(record, settings, encoding):
    key, values = parse_record(record, settings, encoding)
    return key, raw_features(values, encoding)[0]


@pytest.fixture
def encoding(read):
    return read(TRAINING, label="y").encoding


def test_prediction_treats_rows_as_training_did(read):
    table = read(TRAINING, label="y")
    (block,) = read_features(TRAINING, SETTINGS, table.encoding)
    words = table.encoding.words[: table.encoding.features]
    standardised = (block.features - [word.shift for word in words]) / [word.scale for word in words]
    assert np.array_equal(np.rint(standardised * 2**46), table.cells.view(np.int64)[:, : len(words)])


def test_missing_values_unseen_categories_and_no_label(file, encoding):
    text = "Since,extra,HOME,job,income,age,id\n,x,boat,pilot,,,007\n1970-01-11,x,Rent,cook,5,33.5,\n"
    blocks = read_features(file(text + ",x,,,1,1,007\n"), SETTINGS, encoding)
    (block,) = blocks
    # age, income and its flag, admin, cook and other, free, own and rent, since
    assert block.features.tolist() == [
        [35, 3, 1, 0, 0, 1, 0, 0, 0, 1],
        [33.5, 5, 0, 0, 1, 0, 0, 0, 1, 10],
        [1, 1, 0, 0, 0, 1, 0, 0, 0, 1],
    ]
    assert block.ids.to_list() == [b"007", None, b"007"]
    assert block.typed_ids.to_dict(as_series=False) == {"id": ["007", None, "007"]}
    assert (blocks.summary.rows, blocks.summary.empty_ids) == (3, 1)


def test_a_file_without_ids_can_be_scored(encoding):
    (block,) = read_features(pl.DataFrame(TRAINING).drop("id"), DataSettings(), encoding)
    assert block.features.shape == (40, 10) and block.ids.null_count() == 40


def test_a_missing_column_or_stray_word_is_an_error_at_prediction(file, encoding):
    with pytest.raises(InputError, match='no column "income"'):
        read_features(file("id,age\n1,2\n"), SETTINGS, encoding)
    with pytest.raises(InputError, match='no column "income"'):
        encode_record({"id": 1, "age": 2}, SETTINGS, encoding)
    with pytest.raises(InputError, match='line 2, column "age"'):
        list(read_features(file(HEADER + "1,old,,,,\n"), SETTINGS, encoding))
    with pytest.raises(InputError, match='column "age"'):
        encode_record(dict.fromkeys(TRAINING, "old"), SETTINGS, encoding)


def test_a_record_may_come_from_pandas(encoding):
    class NotATime(datetime):
        def __eq__(self, _other):
            return False

        def __str__(self):
            return "NaT"

    names = ["id", *(column.name for column in encoding.feature_columns)]
    key, features = encode_record(dict.fromkeys(names, NotATime(1, 1, 1, 1)), SETTINGS, encoding)
    assert key is None
    assert features.tolist() == encode_record(dict.fromkeys(names), SETTINGS, encoding)[1].tolist()
    with pytest.raises(InputError, match="the record is not usable"):
        encode_record("007", SETTINGS, encoding)


def test_one_record_encodes_as_a_table_does(encoding):
    generator = random.Random(2)
    typed = {
        "id": [7, 123, None],
        "age": [1, -40, None],
        "income": [2.5, 1e-7, float("nan"), None],
        "job": ["admin", "spy", None],
        "home": [True, False],
        "since": [datetime(2024, 2, 1), datetime(1999, 1, 2, 6), None],
    }
    spelled = {
        "ID": ["007", " a ", "A@b.org", "", "12.0", None],
        "age": ["1", " 2 ", "83.70%", "1,234.50", "5e+05", "+.5", "1.234", "NA", "", "-", None],
        "Income": ["3", "(4)", "$5", "nan", "?"],
        "job": ["admin", " Cook", "spy", "pilot", "n/a", None],
        "home": ["own", "RENT", "boat", ""],
        "since": ["2024-02-01", "25/12/2023", "1 Feb 2024 10:30", "", None],
    }
    for choices in (typed, spelled):
        records = [{name: generator.choice(cells) for name, cells in choices.items()} for _ in range(200)]
        (block,) = read_features(pl.DataFrame(records), SETTINGS, encoding)
        singles = [encode_record(record, SETTINGS, encoding) for record in records]
        assert [key for key, _ in singles] == block.ids.to_list()
        assert np.array_equal([features for _, features in singles], block.features)


def test_records_come_back_unchanged(file):
    long = "文" * 3000
    text = f'note,ID,secret,n\n"a, ""b""\nc", 007 ,s,1.50\n{long},007,s,NA\nlost,,s,1\n=1+1,8,s,\n'
    blocks = read_records(file(text), DataSettings(id="id", drop="secret"))
    (block,) = blocks
    assert block.frame.columns == ["note", "ID", "n"]
    assert block.frame.rows() == [('a, "b"\nc', " 007 ", "1.50"), (long, "007", "NA"), ("=1+1", "8", None)]
    assert (block.ids.to_list(), block.lines.tolist()) == ([b"007", b"007", b"8"], [2, 4, 6])
    assert (blocks.summary.rows, blocks.summary.skipped) == (3, {"empty id": 1})


def test_typed_records_keep_their_types(tmp_path, small_chunks):
    frame = pl.DataFrame(
        {"id": range(50), "d": Decimal("1.10"), "day": date(2024, 1, 1), "list": [[1, 2]] * 50}
    )
    write_table(frame, tmp_path / "rows.parquet")
    blocks = list(read_records(tmp_path / "rows.parquet", DataSettings(id="id")))
    assert pl.concat(block.frame for block in blocks).equals(frame)
    assert np.concatenate([block.lines for block in blocks]).tolist() == list(range(1, 51))


def test_a_query_keeps_every_row(file):
    query = read_query(file("id,x\n 1,a\n,b\n1,c\n"), DataSettings(id="id"))
    assert (query.ids.to_list(), query.typed_ids["id"].to_list()) == ([b"1", None, b"1"], [" 1", None, "1"])
    assert "1 row with an empty id, which never matches" in query.summary.lines()
    ids, typed, _ = read_query(file("id\n"), DataSettings(id="id"))
    assert (ids.dtype, len(ids), typed.columns) == (pl.Binary, 0, ["id"])


def test_an_owners_columns(file):
    text = "Site 3\nY;Blood Pressure;ward;day;spare\nYes;1,5;a;1970-01-03;\n;2;b;;\nyes;NA;?;;\n"
    frame, summary = read_columns(file(text), DataSettings(label="y"))
    assert frame.columns == ["Blood Pressure", "ward", "day", "spare", "Y"]
    assert frame.dtypes == [pl.Float64, pl.String, pl.Float64, pl.Null, pl.String]
    assert frame.rows() == [(1.5, "a", 2.0, None, "yes"), (None, None, None, None, "yes")]
    assert (summary.rows, summary.skipped) == (2, {"missing label": 1})
    assert header_key(" Blood  Pressure") == header_key("bloodpressure") != header_key("blood")


def test_owners_columns_pair_whatever_their_separators(file):
    assert len({header_key(name) for name in ("Loan Amount 2", "loan_amount_2", "loan-amount2")}) == 1
    assert len({header_key(name) for name in ("x1_11", "x11_1", "x111", "x-111")}) == 4
    with pytest.raises(InputError, match='"a b" and "a_b" have almost the same name'):
        read_columns(file("a b,a_b,y\n1,2,3\n"), DataSettings(label="y"))
    assert read_columns(file("a b,a_b,y\n1,2,3\n"), DataSettings(label="y", drop="a b"))[0].row(0) == (2, 3)


@pytest.mark.parametrize("name", ["joined.xls", "joined.csv.gz", ""])
def test_a_result_is_not_written_under_a_name_that_misleads(name, tmp_path):
    with pytest.raises(InputError, match="cannot hold a table"):
        write_table(pl.DataFrame({"x": [1]}), tmp_path / name)


def test_a_csv_result_cannot_run_a_formula(tmp_path):
    formulas = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "\tx", "\rx", " =1", "-1-1"]
    plain = ["-5", "-1.5e-3", "+49 30 123", "-", "-2%", "a=b", 'a, "b"\nc', "文" * 3000, None]
    path = tmp_path / "out" / "rows.csv"
    write_table(pl.DataFrame({"=name": formulas + plain, "n": -1.5}), path)
    written = pl.read_csv(path, infer_schema=False)
    assert written["'=name"].to_list() == ["'" + cell for cell in formulas] + plain
    assert set(written["n"]) == {"-1.5"}
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
def test_no_formula_appears_where_a_spreadsheet_splits_otherwise(suffix, tmp_path):
    cells = {"x;=1+1;": "x;'=1+1;", "a\n@b\t +c": "a\n'@b\t' +c", 'x;"=1': "x;'\"=1", "＝1+1": "'＝1+1"}
    cells |= {"1;-5;+3": "1;-5;+3", "a,=1": "a,=1" if suffix == ".csv" else "a,'=1"}
    write_table(pl.DataFrame({"n": 1, "text": list(cells)}), path := tmp_path / f"rows{suffix}")
    written = pl.read_csv(path, separator="," if suffix == ".csv" else "\t")
    assert written["text"].to_list() == list(cells.values())


def test_a_workbook_keeps_text_as_text_and_values_in_their_types(tmp_path):
    texts = ["=1+1", "{=1}", "007", "北京 é", "<r><t>a</t></r>", "https://example.org", "_x0041_\x1b", None]
    frame = pl.DataFrame({"=text": texts, "n": -1.5, "day": date(2024, 2, 1), "flag": True, "id": 10**17 + 1})
    write_table(frame.with_columns(born=date(1899, 1, 1)), path := tmp_path / "rows.xlsx")
    names, *rows = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
    assert names == [*frame.columns, "born"]
    assert rows == [
        [text or "", -1.5, date(2024, 2, 1), True, str(10**17 + 1), "1899-01-01"] for text in texts
    ]
    for large in ({"x": ["a" * 2**15]}, {"x": np.zeros(2**20)}):
        with pytest.raises(InputError, match=r"cell of over|a sheet holds"):
            write_table(pl.DataFrame(large), path)


def test_every_type_can_be_written_as_csv(tmp_path):
    frame = pl.DataFrame(
        {"b": [b"=x"], "l": [[1]], "c": pl.Series(["@a"], dtype=pl.Categorical), "n": [None]}
    )
    write_table(frame, tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "b,l,c,n\n'=x,[1],'@a,\n"
    write_table(frame.clear(), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "b,l,c,n\n"


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("no space")

    write_table(pl.DataFrame({"x": [1]}), tmp_path / "a.csv")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="no space"):
        write_table(pl.DataFrame({"x": [2]}), tmp_path / "a.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["x\n1\n"]
