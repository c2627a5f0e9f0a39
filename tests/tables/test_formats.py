"""Files as people save them give the clean file's result, or an error that says where and why."""

import bz2
import csv
import gzip
import io
import random
import subprocess
import sys
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas
import polars as pl
import pyarrow
import pytest
import xlsxwriter
from pyarrow import parquet

from protocols.tables.fingerprint import fingerprint
from protocols.tables.read.delimited import DelimitedFile
from protocols.tables.records import read_records
from protocols.tables.settings import DataSettings
from protocols.tables.summary import FOOTER
from runtime.errors import InputError

CLEAN = "id,amount,city\n007,1.5,北京\n008,2250.25,Paris\n009,,Paris\n"
ROWS = [(1.5, "北京"), (2250.25, "Paris"), (None, "Paris")]
FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "quoted header": CLEAN.replace("id,amount,city", '\ufeff"id","amount","city"'),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n") + "  \n,,\n",
    "title": "Loans; January, 2024\n\n" + CLEAN,
    "padded title": "Loans,,\n,,\n" + CLEAN,
    "semicolons": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
    "grouped": CLEAN.replace(",", ";").replace(".", ",").replace("2250", "2.250"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", ", ").replace("Paris", '"Paris"'),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing in rows": CLEAN.replace("\n", ",\n").replace("city,", "city"),
    "trailing in header": CLEAN.replace("city", "city,"),
    "index column": ",id,amount,city\n0,007,1.5,北京\n1,008,2250.25,Paris\n2,009,,Paris\n",
    "Hive": CLEAN.replace(",", "\x01"),
    "ruled header": CLEAN.replace("city\n", "city\n--,------,----\n"),
    "count of rows": CLEAN + "\n(3 rows affected)\n\nCompletion time: 2024-01-02 10:00\n",
    "totals and a note": CLEAN + "Total,2251.75,\n,,\nSource: the loan book,,\n",
    "totals beside no id": CLEAN + ",合计,2251.75\n",
    "trailer": CLEAN.replace("\n", "\r\n") + "TRAILER,3\r\n\x1a",
    "gzip": gzip.compress(CLEAN.encode()),
}


def assert_clean(table):
    assert table.ids == [b"007", b"008", b"009"]
    assert table.frame.columns == ["amount", "city"]
    assert table.frame.rows() == ROWS


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return path


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(form, read):
    assert_clean(read(FORMS[form]))


@pytest.mark.parametrize("encoding", ["gbk", "utf-16", "utf-16-le"])
def test_other_encodings_need_the_setting(encoding, read, refusal):
    assert_clean(read(CLEAN.encode(encoding), encoding=encoding))
    assert "data.encoding" in refusal(CLEAN.encode(encoding))


def test_a_late_undecodable_byte_names_its_line(refusal, small_chunks):
    text = "id,x\n" + "".join(f"{number},a\n" for number in range(300)) + "300,é\n"
    assert "line 302: the text is not utf-8" in refusal(text.encode("cp1252"))


def test_typed_sources_give_the_clean_result(read, tmp_path):
    frame = pl.read_csv(CLEAN.encode(), schema_overrides={"id": pl.String})
    frame.write_parquet(tmp_path / "a[1].parquet")
    sheet = workbook(
        tmp_path / "a.xlsx", notes=[["Read me"]], data=[["Loans"], [], frame.columns, *frame.rows()]
    )
    for source in (frame, frame.to_dict(as_series=False), tmp_path / "a[1].parquet", sheet):
        assert_clean(read(source))


def test_no_cell_of_a_frame_is_cut_or_dropped(read, refusal):
    table = read({"id": [1, 10**40 + 1], "x": [np.int64(1), np.float32(2.5)]})
    assert (table.ids, table["x"]) == ([b"1", b"%d" % (10**40 + 1)], [1, 2.5])
    narrow = pandas.DataFrame({"id": np.float32([123456789, 5])})
    assert "last digits are gone" in refusal(narrow)


def test_a_pandas_frame_may_have_the_id_as_its_index(read):
    frame = pandas.read_csv(io.StringIO(CLEAN), dtype={"id": str})
    for source in (frame, frame.convert_dtypes(), frame.set_index("id"), frame.set_index("id", drop=False)):
        assert_clean(read(source))


def with_error(path, column, error):
    """A sheet from B2 on, whose row 4 has a failed formula."""
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        book.add_worksheet("notes").write_formula(0, 0, "=1/0", None, "#DIV/0!")
        sheet = book.add_worksheet("data")
        sheet.write_row(1, 1, ["id", "x", "city", "day"])
        for row in (2, 3, 4):
            sheet.write_row(row, 1, [row, row / 8 + 1e-11, "Paris", date(2024, 1, row)])
        sheet.write_formula(3, 1 + ["id", "x", "city", "day"].index(column), "=1/0", None, error)
    return path


@pytest.mark.parametrize("error", ["#DIV/0!", "#REF!", "#NAME?"])
@pytest.mark.parametrize("column", ["id", "x", "city", "day"])
def test_an_excel_error_is_no_missing_value(column, error, read, refusal, tmp_path):
    path = with_error(tmp_path / "a.xlsx", column, error)
    assert f'row 4, column "{column}"' in refusal(path)
    if column != "id":
        assert read(path, drop=column).ids == [b"2", b"3", b"4"]
        assert next(read_records(path, DataSettings(id="id"))).frame[column][1] == error


def test_excels_not_available_is_a_missing_value(read, tmp_path):
    path = tmp_path / "a.xlsx"
    assert read(with_error(path, "x", "#N/A"))["x"] == pytest.approx(
        [0.25 + 1e-11, None, 0.5 + 1e-11], abs=1e-13
    )
    assert read(with_error(path, "day", "#N/A"))["day"] == [date(2024, 1, 2), None, date(2024, 1, 4)]
    assert read(with_error(path, "id", "#N/A")).ids == [b"2", b"4"]


def test_excel_cells_keep_their_values(read, refusal, tmp_path):
    rows = [
        ["id", "x", "day"],
        [123, 1.5e-10, date(2024, 2, 1)],
        ["007", "?", None],
        [5, 0, date(2024, 3, 1)],
    ]
    table = read(workbook(tmp_path / "a.xlsx", data=rows))
    assert table.ids == [b"123", b"007", b"5"]
    assert table["x"] == pytest.approx([1.5e-10, None, 0], abs=1e-16)
    assert table["day"] == [date(2024, 2, 1), None, date(2024, 3, 1)]
    for first in (1, "A1"):
        path = workbook(tmp_path / "b.xlsx", data=[[], ["id"], [first], [110101199001011234]])
        assert 'row 4, column "id"' in refusal(path)


def test_a_choice_of_sheets_is_not_guessed(read, refusal, tmp_path):
    path = workbook(tmp_path / "a.xlsx", **{"2023": [["id"], [1]], "2024": [["id"], [2]]})
    assert "data.sheet" in refusal(path)
    assert read(path, sheet=2024).ids == [b"2"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id,x,z\n1,2,3\n2,3\n3,4,5\n", "line 3: the row has 2 cells"),
        ("id,x,z\n1,2\n2,3,4,5\n", "line 2: the row has 2 cells"),
        ("id,x,z\n1,2,3\n2,1,234.5,\n", "line 3: the row has 4 cells"),
        ('id,x\n1,a\n2,"b\n3,c\n', "line 3: a quoted cell does not end"),
        ("id,x,x\n1,2,3\n", 'columns 2 and 3 are both named "x"'),
        ("key,x\n1,2\n", 'no column "id", which data.id names'),
        ("id,x\n", "no usable row"),
        ("", "empty"),
        (gzip.compress(CLEAN.encode())[:-9], "gzip file is damaged"),
        (b"PAR1 and no more", "Parquet file is damaged"),
        (b"PK\x03\x04 and no more", "not a workbook"),
        ("id,x,z\n1,2,3\n2,3", "line 3: the row has 2 cells"),
        ("id,x,z\n1,2,3\n(1 row)\n2,3,4\n", "line 3: the row has 1 cell"),
        ("id,x\n1,a\n2,b\0c\n", "line 3: the text holds a NUL"),
        ("id~x\n1~2\n", "set data.delimiter"),
        ('<table border="1">\n<tr><th>id</th></tr></table>', "is HTML or XML"),
        ('[{"id": 1}]', "is JSON"),
        (bz2.compress(CLEAN.encode()), "is packed"),
        ({"id": [1, 2], "x": [1]}, "equally long"),
        ("id" + ",x" * 20_000 + "\n", "limit of 20,000"),
    ],
    ids=range(20),
)
def test_broken_tables_are_refused(content, expected, refusal):
    assert expected in refusal(content)


def test_a_file_without_a_header_is_not_quoted(refusal):
    assert "Smith" not in refusal("4711,Smith\n4712,Jones\n")


def test_a_setting_names_the_columns_of_a_file_without_a_header(read, refusal, tmp_path):
    names, rows = ["id", "amount", "city"], CLEAN.partition("\n")[2]
    assert "data.header" in refusal(rows)
    sheet = workbook(tmp_path / "a.xlsx", data=[[f"00{7 + number}", *row] for number, row in enumerate(ROWS)])
    for source in (rows, rows.replace(",", "\x01"), CLEAN, sheet):
        assert_clean(read(source, header=names))


@pytest.mark.parametrize("rows", [3, *range(55, 100, 4)])
def test_a_footer_is_counted_wherever_a_chunk_ends(rows, read, small_chunks):
    table = read("id,x\n" + "".join(f"{number},1\n" for number in range(rows)) + "Total,9\n\n(9 rows)\n")
    assert (len(table.ids), table.summary.skipped) == (rows, {FOOTER: 2, "blank": 1})


@pytest.mark.parametrize(
    "last", ["Ann Lee,,", "9,Total,5", '9,"a\nTotal,b",5', '9,5,"a\n(3 rows)"', "note-1,,"]
)
def test_a_last_row_that_only_resembles_a_footer_is_read(last, file):
    (block,) = read_records(file(f"id,x,z\n1,2,3\n{last}\n"), DataSettings(id="id"))
    assert len(block.ids) == 2


@pytest.mark.parametrize("last", ["First National Bank of Omaha", "Page Industries", "Case: 17"])
@pytest.mark.parametrize("rest", ["", ","])
def test_among_names_a_last_row_with_nothing_but_a_name_is_read(last, rest, file):
    text = "id" + ",x" * len(rest) + "\n" + "".join(f"{name}{rest}\n" for name in ("A Ltd", "B Ltd", last))
    for footer in ("", "(3 rows)\n", f"\nSource: the loan book{rest}\n", f"\nTotal{rest}\nBy: us{rest}\n"):
        (block,) = read_records(file(text + footer), DataSettings(id="id"))
        assert block.ids.to_list() == [b"A Ltd", b"B Ltd", last.encode()]


@pytest.mark.parametrize("word", ["Total", "Mean"])
def test_among_names_a_last_row_named_like_a_total_is_not_guessed(word, read, refusal, tmp_path):
    rows = [["id", "x"], ["Shell", 1], ["Eni", 2], [word, 3]]

    def files(rows):
        yield "".join(",".join(map(str, row)) + "\n" for row in rows)
        yield workbook(tmp_path / "a.xlsx", data=rows)

    for source in files(rows):
        assert "could be a total or a mean" in refusal(source)
    for source in files([*rows[:3], [], rows[3], ["Average", 1.5]]):
        assert read(source).ids == [b"Shell", b"Eni"]
    for source in files([rows[0], rows[3], *rows[1:3]]):
        assert read(source).ids == [word.encode(), b"Shell", b"Eni"]
    for source in files([["Loans", ""], rows[0], ["A1", 3], rows[3]]):
        assert read(source).ids == [b"A1"]


def test_a_row_that_was_cut_short_is_no_trailer(read, refusal):
    assert "line 4: the row has 2 cells" in refusal("id,x,z\nT01,1,2\nT02,3,4\nT03,5")
    assert read("id,x,z\n1,1,2\n2,3,4\nT02\n").summary.skipped == {FOOTER: 1}


def test_a_lookup_gets_a_sheets_cells_as_they_are(read, tmp_path):
    path, day = tmp_path / "a.xls", datetime(2024, 2, 1, 10)  # Its name does not decide its format.
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet, clock, span = (
            book.add_worksheet(),
            *(book.add_format({"num_format": form}) for form in ("hh:mm", "[h]:mm")),
        )
        rows = [
            ["id", "limit", "flag", "seen", "visit", "call"],
            [1, 5, True, day],
            [2, "N/A", 2, day.date()],
            ["Total", 5],
        ]
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
        sheet.write_column(1, 4, [time(9, 30), time(14)], clock)
        sheet.write(1, 5, time(1, 5), clock)
        sheet.write(2, 5, timedelta(hours=26), span)
    blocks = read_records(path, DataSettings(id="id"))
    assert next(blocks).frame.rows() == [
        (1, "5", "TRUE", day, time(9, 30), "01:05:00"),
        (2, "N/A", "2", datetime(2024, 2, 1), time(14), "26:00:00"),
    ]
    assert blocks.summary.skipped == {FOOTER: 1}
    assert read(path, columns=["call"])["call"] == [3900, 93600]


def test_parquet_as_other_programs_write_it(read, refusal, tmp_path):
    path, days = tmp_path / "a.parquet", [datetime(9999, 12, 31), datetime(1, 1, 1)]
    parquet.write_table(
        pyarrow.table({"id": [1, 2], "to": days}),
        path,
        use_deprecated_int96_timestamps=True,
        store_schema=False,
    )
    assert next(read_records(path, DataSettings(id="id"))).frame["to"].to_list() == days
    far = pl.Series("seen", [10**15] * 3).cast(pl.Datetime("ms"))
    pl.DataFrame({"id": [1, 2, 2], "x": 5, "meta": far.to_frame().to_struct()}).write_parquet(path)
    assert 'column "meta" has a date outside' in refusal(path)
    assert read(path, drop="meta")["x"] == [5, 5]
    table = pyarrow.table({"id": [1], "x": [Decimal("1.5")]})
    parquet.write_table(table, path, use_dictionary=False, use_byte_stream_split=["x"])
    assert "cannot be read: Not yet supported" in refusal(path)


def test_columns_can_be_picked_and_dropped(read, refusal):
    text = "id,a,b,c,c\n1,2,3,4,5\n"
    assert read(text, columns=["B"]).frame.columns == ["b"]
    assert read(text, drop=["c", "a"]).summary.left_out == {"a": "data.drop", "c": "data.drop"}
    assert read(text, columns=[]).cells.shape == (1, 0)
    assert 'did you mean "amount"' in refusal(CLEAN, drop="amuont")


@pytest.mark.parametrize("seed", range(12))
def test_cells_and_lines_survive_any_chunking(seed, file, small_chunks):
    generator, ending = random.Random(seed), ["\n", "\r\n"][seed % 2]
    pieces = ["a", "é", " ", "1", *([",", '"', "\n", "\r\n"] if seed % 3 else [])]
    text, rows, lines = "id,a,b" + ending, [], []
    for number in range(240):
        if generator.random() < 0.1:
            text += ending
        rows.append(
            [str(number), *("".join(generator.choices(pieces, k=generator.randrange(5))) for _ in "ab")]
        )
        lines.append(text.count("\n") + 1)
        if seed > 5 and generator.random() < 0.05:
            rows[-1][1:] = ['5" disk', "b"]
            text += ",".join(rows[-1]) + ending
        else:
            buffer = io.StringIO()
            quoting = csv.QUOTE_ALL if seed % 4 == 0 else csv.QUOTE_MINIMAL
            csv.writer(buffer, lineterminator=ending, quoting=quoting).writerow(rows[-1])
            text += buffer.getvalue()
    blocks = list(read_records(file(text), DataSettings(id="id")))
    assert len(blocks) > 2
    assert [line for block in blocks for line in block.lines] == lines
    expected = [tuple(cell or None for cell in row) for row in rows]
    assert [row for block in blocks for row in block.frame.rows()] == expected


def test_the_fingerprint_follows_bytes_and_reading(file, tmp_path):
    path, copy, settings = file(CLEAN), tmp_path / "copy.csv", DataSettings(id="id")
    copy.write_text(CLEAN, "utf-8")
    before = fingerprint(path, settings)
    assert fingerprint(copy, DataSettings(id=["id"], path=copy)) == before
    assert fingerprint(path, DataSettings(id="id", drop="city")) != before
    assert fingerprint(file(CLEAN + "010,1,Rome\n"), settings) != before
    with pytest.raises(InputError, match=r"absent\.csv: no such file"):
        fingerprint(tmp_path / "absent.csv", settings)


def test_nothing_that_the_first_release_prepared_has_the_same_fingerprint(file, monkeypatch):
    settings = DataSettings(id="id", label="x", types={"x": "number"})
    expected = "8f9e95aeb201471439011a3691937218ce2011e03c9a2cf016e2b263142d58b5"
    assert fingerprint(file("id,x\n1,2\n"), settings) != expected
    monkeypatch.setattr("protocols.tables.fingerprint.NORMALISATION_VERSION", 1)
    assert fingerprint(file("id,x\n1,2\n"), settings) == expected


def test_a_worker_can_encode_without_polars():
    code = "import sys, protocols.tables.encode.expanding; sys.exit('polars' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_light_modules_load_neither_polars_nor_numpy():
    modules = ", ".join(
        f"protocols.tables.{name}"
        for name in ("settings", "fingerprint", "encode.encoding", "ids.normal_form")
    )
    code = f"import sys, {modules}; sys.exit('polars' in sys.modules or 'numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("cell", ["a", '"a,b"', '"a ""b"""', '"a\n\nb"', '"\n"'])
def test_a_clean_file_is_parsed_by_polars_alone(cell, ending, file, monkeypatch, small_chunks):
    monkeypatch.delattr(DelimitedFile, "_parse_strictly")
    rows = [f"{number},{cell},{number % 2 or ''}" + ending * (number % 9 == 0) for number in range(60)]
    blocks = read_records(file(ending.join(["id,x,z", *rows])), DataSettings(id="id"))
    expected = [(next(csv.reader([cell]))[0], "1" if number % 2 else None) for number in range(60)]
    assert [row[1:] for block in blocks for row in block.frame.rows()] == expected


@pytest.mark.parametrize("seed", range(4))
def test_polars_is_trusted_only_where_the_strict_parser_agrees(seed, file):
    generator, trusted = random.Random(seed), 0
    table = DelimitedFile(file("id,x\n1,2\n"), DataSettings(id="id"), gzipped=False)
    pieces = ["a", "a", ",", ",", "\n", "\n", "\r\n", "\r", '"', '"a"', '"a,"', '""', "a,a\n", '"\n\n",\n']
    for _ in range(400):
        text = "".join(generator.choices(pieces, k=generator.randint(1, 6))).removesuffix("\r") + "\n"
        if not table._has_strays(text.encode()) and (quick := table._parse(text.encode(), 2)):
            strict, line = table._parse_strictly(io.StringIO(text, newline=""), io.StringIO(), 2)
            quick, strict = quick.without_blank_rows(), strict.without_blank_rows()
            assert quick.skipped == strict.skipped
            assert [cells.to_list() for cells in quick.columns] == [list(cells) for cells in strict.columns]
            assert (quick.lines.tolist(), 2 + text.count("\n")) == (strict.lines.tolist(), line)
            trusted += 1
    assert 20 < trusted < 380
