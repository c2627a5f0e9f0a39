"""Ids: which match, which do not, and what happens to empty and repeated ones."""

import hashlib
import random
from datetime import date, datetime
from decimal import Decimal

import polars as pl
import pytest

from protocols.tables.ids.forms import differences, form_of
from protocols.tables.ids.normal_form import normalise_id
from protocols.tables.records import read_query
from protocols.tables.settings import DataSettings
from run_party import CATALOG
from runtime.errors import InputError
from runtime.scaffold import plans_for


def ids_of(cells, **settings):
    return read_query({"id": cells}, DataSettings(id="id", **settings))[0].to_list()


def test_ids_are_text(read):
    ids = ["007", "7", "110101199001011234", "110101199001011235", "11010119900101123x", "12E4", "1.50"]
    assert read("id\n" + "\n".join(ids)).ids == [text.encode() for text in ids]


@pytest.mark.parametrize(
    "cells",
    [
        [123, 5],
        [123.0, 5.0],
        ["123.0", "5.00"],
        [Decimal("123"), Decimal("5")],
        [b"123", b"5"],
        ['="123"', "5"],
    ],
)
def test_typed_ids_match_text(cells, tmp_path, read):
    pl.DataFrame({"id": cells}).write_parquet(tmp_path / "ids.parquet")
    assert read(tmp_path / "ids.parquet").ids == read("id\n123\n5\n").ids == [b"123", b"5"]


@pytest.mark.parametrize(
    "spelling", ["1.10101E+17", "1E+17", "1.1e17", "1,10101E+17", "110101199001011232.0"]
)
def test_ids_that_lost_digits_are_refused(spelling, refusal):
    message = refusal(f'id,x\n1,1\n"{spelling}",2\n')
    assert 'line 3, column "id"' in message and "digits are gone" in message and spelling not in message


@pytest.mark.parametrize("cells", [pl.Series([1.0, 1.10101e17]), pl.Series([1, 123456789], dtype=pl.Float32)])
def test_wide_float_ids_are_refused(cells, refusal):
    assert 'row 2, column "id"' in refusal({"id": cells})


@pytest.mark.parametrize(
    "pair",
    [
        (" a1 ", "a1"),
        ("\u00a0a1\u200b", "a1"),
        ("Jose\u0301", "Jos\u00e9"),
        ("１２３Ｘ", "123X"),
        ("Ann@Example.COM", "ann@example.com"),
        ("F6F4061A1BDDC1C04D8109B39F581270", "f6f4061a1bddc1c04d8109b39f581270"),
        ("123E4567-E89B-12D3-A456-426614174000", "123e4567-e89b-12d3-a456-426614174000"),
        ("DE89370400440532013000", "de89370400440532013000"),
        ("11010119900101123X", "11010119900101123x"),
        ("'0123", "0123"),
        ("1989-07-30T00:00:00.000+02:00", "1989-07-30"),
        ("1989-07-30T12:30:00+02:00", "1989-07-30 10:30:00"),
    ],
)
def test_spellings_of_one_id_match(pair):
    assert ids_of(list(pair)) == [pair[1].encode()] * 2


def test_ids_in_which_case_may_count_stay_as_they_are():
    cells = ["0013000000000aB", "001300000000A0B", "dQw4w9WgXcQdQw4w9WgXcQ", "K1", "A1234567"]
    assert ids_of(cells) == ids_of(cells, id_case="email") == [cell.encode() for cell in cells]


def test_settings_give_ids_one_width_or_type():
    assert ids_of(["7", "007", "7.0", "A7"], id_width=4) == [b"0007", b"0007", b"0007", b"A7"]
    assert ids_of([7], id_width={"ID": 3}) == [b"007"]
    assert ids_of(["007", "00"], types={"id": "integer"}) == [b"7", b"0"]
    born = ["02/07/1989", "30/07/1989", "19890730", "30JUL1989:00:00:00", "-"]
    assert ids_of(born, types={"id": "date"}) == [b"1989-07-02", *ids_of([datetime(1989, 7, 30)] * 3), None]
    with pytest.raises(InputError, match="day or its month"):
        ids_of(born[:1], types={"id": "date"})


def test_a_timestamp_id_keeps_every_digit():
    texts = [f"{day} 23:59:59.{end}" for day in ("2024-02-01", "9999-12-31") for end in ("000001", "999999")]
    exact = [text.encode() for text in texts]
    assert ids_of(texts) == ids_of(list(map(datetime.fromisoformat, texts))) == exact
    assert ids_of(["01022024 235959000001"], types={"id": "date"}, date_format="%d%m%Y %H%M%S%f") == exact[:1]
    assert ids_of(["2024.02.01,23:59:59.000001"], types={"id": "date"}) == exact[:1]
    fine = ["2024-02-01 00:00:00.000000001", "2024-02-01 10:00:00.500000", "2024-02-01"]
    moments = pl.Series([*fine[:2], "2024-02-01 00:00:00"]).str.to_datetime("%F %T%.f", time_unit="ns")
    spelled = [fine[0], "2024-02-01T12:00:00.5+02:00", "2024-02-01 00:00:00.000"]
    for cells in (moments, moments.dt.replace_time_zone("UTC"), spelled):
        assert ids_of(cells) == [text.encode() for text in fine]


def test_a_date_id_has_one_order_of_day_and_month_in_all_chunks(read, refusal, small_chunks):
    def text(*runs):
        return "id\n" + "".join(f"{day}/{1900 + year}\n" for day in runs for year in range(60))

    assert read(text("02/07", "30/07"), types={"id": "date"}).ids[::60] == [b"1900-07-02", b"1900-07-30"]
    assert 'line 62, column "id"' in refusal(text("30/07", "07/31"), types={"id": "date"})


@pytest.mark.parametrize("digits", [16, 18])
def test_ids_that_a_spreadsheet_ended_in_zeros_are_refused(digits, read, refusal):
    generator = random.Random(0)
    whole = [str(generator.randrange(10 ** (digits - 1), 10**digits)) for _ in range(60)]
    zeroed = ["11010119900101123X", *(own[:15].ljust(digits, "0") for own in whole)]
    message = refusal({"id": zeroed})
    assert 'row 2, column "id"' in message and "digits are gone" in message and zeroed[1] not in message
    assert len(read({"id": whole + zeroed[:3]}).ids) == 63
    assert len(read({"id": zeroed}, types={"id": "category"}).ids) == 61


PADDED = [f"{number * 37:05}" for number in range(200, 400)]
HASHES = [hashlib.md5(own.encode()).hexdigest() for own in PADDED]


@pytest.mark.parametrize(
    ("theirs", "own", "advice"),
    [
        (PADDED, list(map(int, PADDED)), "set data.id_width: 5"),
        (list(map(int, PADDED)), PADDED, "it needs data.id_width: 5"),
        ([f"AB{own}" for own in PADDED], [f"ab{own}" for own in PADDED], "data.id_case"),
        ([f"AB-{own}" for own in PADDED], PADDED, "those here are digits"),
        (HASHES, [own * 2 for own in HASHES], "none here has that width"),
        ([date(1900 + year, 1, 2) for year in range(50)], ["02.01.1901"], "data.types"),
        (PADDED, PADDED[:3], None),
        (list(range(1000)), [0, 5, 999], None),
        (PADDED[:24], [1], None),
    ],
)
def test_ids_that_differ_in_form_get_a_notice(theirs, own, advice):
    form = form_of(pl.Series(ids_of(theirs)), 1)
    notices = differences(pl.Series(ids_of(own)), ["id"], form, "provider")
    assert [advice in notice for notice in notices] == [True] * bool(advice)
    assert not any(cell in str([form, notices]) for cell in PADDED + HASHES)


def test_init_takes_the_columns_of_one_id_in_several_options(file, tmp_path):
    path = file("a,b\n1,2\n")
    plans = plans_for(
        "join", tmp_path, ["--provider", path, "--client", path, "--id", "a", "--id", "b"], CATALOG
    )
    assert [plan.values["data"]["id"] for plan in plans if "data" in plan.values] == [["a", "b"]] * 2


def test_a_form_is_that_of_a_group():
    def form(cells):
        return form_of(read_query({"a": cells, "b": ["x"] * len(cells)}, DataSettings(id=["a", "b"])).ids, 2)

    usual = [str(number) for number in range(1000, 1100)]
    assert form(usual) == form([*usual, "0", "0123", "ANN", "a@b.org"]) == {"id column 1": "digits width-4"}


def test_letter_case_is_a_term_of_the_handshake():
    cells = ["Ab", "A@b.org"]
    assert ids_of(cells) == [b"Ab", b"a@b.org"]
    assert ids_of(cells, id_case="fold") == [b"ab", b"a@b.org"]
    assert ids_of(cells, id_case="keep") == [b"Ab", b"A@b.org"]
    assert DataSettings(id="a").terms() == DataSettings(id="b", label="y").terms()
    assert DataSettings(id="a").terms() != DataSettings(id="a", id_case="fold").terms()
    assert DataSettings(id="a").terms() != DataSettings(id=["a", "b"]).terms()


def test_two_column_keys_are_unambiguous(read):
    ids = read("a,b\nab,c\na,bc\n1:a,b\n1,a1:b\né,Na\n", id=["a", "b"]).ids
    assert len(set(ids)) == 5
    assert (ids[0], ids[4]) == (b"2:ab1:c", "2:é2:Na".encode())


def test_empty_ids_are_left_out_and_counted(read):
    table = read('a,b,x\n1,1,1\n,2,2\n3, ,3\n"",4,4\nNULL,5,5\n6,6,6\n', id=["a", "b"])
    assert table["x"] == [1, 6]
    assert "skipped 4 rows: empty id" in table.summary.lines()


def test_identical_rows_count_once(read):
    table = read("id,x,c\n1,5,a\n2,,b\n 1,5.0,a\n2,NA,b\n3,8,a\n")
    assert (table.ids, table["x"]) == ([b"1", b"2", b"3"], [5, None, 8])
    assert table.encoding.words[0].shift == 6  # The mean of 5, 8 and the lower of them for the missing one.
    assert table.summary.skipped == {"identical to an earlier row": 2}


def test_differing_rows_name_both_lines(read, refusal):
    text = 'Title\n\nid,x,z\nsecret,1,2\nb,7,8\n\n"c\nd",3,3\nsecret,2,1\n'
    message = refusal(text)
    assert 'line 9: the id in column "id" repeats line 4' in message
    assert "data.duplicates" in message and "secret" not in message
    assert read(text, duplicates="first")["x"] == [1, 7, 3]
    assert read(text, duplicates="last")["x"] == [7, 3, 2]
    assert read("id,x\na,1\na,2\na,1\nb,5\n", duplicates="last")["x"] == [1, 5]


def test_rows_differ_in_columns_that_are_not_used_too(read, refusal, small_chunks):
    text = ",id,name,x\n0,1,Ann,5\n1,2,Bo,6\n2,1,Cy,5\n"
    assert "repeats line 2" in refusal(text, drop="name")
    assert "repeats line 2" in refusal(text, columns=[])
    assert read(text, drop="name", duplicates="first").summary.skipped == {"repeated id": 1}
    assert read(text.replace("Cy", "Ann "), drop="name").ids == [b"1", b"2"]
    notes = "".join(f"{number},1,note {number}\n" for number in range(1100))
    assert "repeats line 9" in refusal(f"id,x,note\n{notes}7,1,another\n")


def test_identical_rows_across_chunks_may_hold_free_text(read, small_chunks):
    rows = [f"{number},{number % 7},note {number}\n" for number in range(1100)]
    table = read("id,x,note\n" + "".join(rows + rows[:3]))
    assert table["x"] == [number % 7 for number in range(1100)]


def test_each_side_names_its_own_column(read):
    assert read(" Customer ID ,x\n1,2\n", id="customerid").ids == read("NO,x\n1,2\n", id="no").ids
    assert read("Customer ID,x\n1,2\n", id="customer_id").ids == [b"1"]


@pytest.mark.parametrize("id_case", ["auto", "fold", "keep"])
def test_one_id_normalises_as_a_column_does(id_case):
    generator, settings = random.Random(1), DataSettings(id=["a", "b"], id_case=id_case, id_width={"b": 4})
    pieces = [
        *'019aZEe@.-+_ ßİ１\u0301\n"=',
        ".0",
        "NA",
        "nan",
        "x@y.org",
        "",
        "'",
        "ABCDEF01",
        "00000000",
        "2024-02-01",
        " 00:00",
    ]
    rows, expected = [], []
    while len(rows) < 3000:
        row = ["".join(generator.choices(pieces, k=generator.randint(1, 4))) for _ in "ab"]
        try:
            expected.append(normalise_id(row, settings))
            rows.append(row)
        except InputError:
            with pytest.raises(InputError):
                read_query({"a": row[:1], "b": row[1:]}, settings)
    assert read_query(pl.DataFrame(rows, ["a", "b"], orient="row"), settings)[0].to_list() == expected


def test_a_float_column_with_decimal_commas_matches_too(read):
    assert read("id;x\n123,0;1\n124,00;2\n125,000;3\n").ids == [b"123", b"124", b"125,000"]
