"""Ids: which match, which do not, and what happens to empty and repeated ones."""

import random
from decimal import Decimal

import polars as pl
import pytest

from protocols.tables.ids.normal_form import normalise_id
from protocols.tables.records import read_query
from protocols.tables.settings import DataSettings
from runtime.errors import InputError


def ids_of(cells, **settings):
    return read_query({"id": cells}, DataSettings(id="id", **settings))[0].to_list()


def test_ids_are_text(read):
    ids = ["007", "7", "110101199001011234", "110101199001011235", "11010119900101123X", "12E4", "1.50"]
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
    ],
)
def test_spellings_of_one_id_match(pair):
    assert ids_of(list(pair)) == [pair[1].encode()] * 2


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


@pytest.mark.parametrize("id_case", ["email", "fold", "keep"])
def test_one_id_normalises_as_a_column_does(id_case):
    generator, settings = random.Random(1), DataSettings(id=["a", "b"], id_case=id_case)
    pieces = [*'019aZEe@.-+_ ßİ１\u0301\n"=', ".0", "NA", "nan", "x@y.org", ""]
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
