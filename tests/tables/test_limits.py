"""Small files that announce far more than they hold."""

import gzip
import zipfile

import numpy as np
import polars as pl
import pyarrow
import pyreadstat
import pytest
import xlsxwriter
from pyarrow import parquet

from protocols.tables.read import limits

TOO_FAR = "unpacks to more than the limit"


@pytest.fixture
def low_limit(monkeypatch):
    monkeypatch.setattr(limits, "_FREE_BYTES", 2**14)


@pytest.mark.parametrize("cell", ["XFD1048576", "ZZ9000"])
def test_a_far_cell_does_not_take_the_reader_down(cell, refusal, tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["id", 1, 2])
        sheet.write(cell, "a note")
    assert TOO_FAR in refusal(path) and "far from the table" in refusal(path)


def test_one_long_text_in_every_cell_of_a_sheet(refusal, tmp_path, low_limit):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        book.add_worksheet().write_column("A1", ["id", *["a" * 30_000] * 300])
    assert zipfile.is_zipfile(path) and TOO_FAR in refusal(path)


@pytest.mark.parametrize("row", [b"1,2\n", b"\n", b'1,"', b"a"])
def test_a_gzip_file_is_refused_long_before_its_end(row, refusal, low_limit):
    assert TOO_FAR in refusal(gzip.compress(b"id,x\n1,2\n" + row * 2**21)[:-50])


@pytest.mark.parametrize("cell", ["1", '"1"'])
def test_empty_lines_under_a_wide_header_are_not_filled_up(cell, read, monkeypatch):
    parse, sizes = pl.read_csv, []
    monkeypatch.setattr(
        pl, "read_csv", lambda data, **options: sizes.append(data.count(b"\n")) or parse(data, **options)
    )
    table = read("id" + "," * 200 + "\n" * 5001 + cell + "," * 200 + "\n")
    assert (table.ids, table.summary.skipped, sum(sizes) < 10) == ([b"1"], {"blank": 5000}, True)


@pytest.mark.parametrize(
    "columns",
    [
        lambda: {"id": np.zeros(10**5, int)},
        lambda: {"id": [1], "x": ["a" * 10**6]},
        lambda: {"id": [1], "x": [np.zeros(10**5)]},
        lambda: {"id": [1] * 500, "x": ["a" * 10**4] * 500},
    ],
    ids=["rows", "page", "list", "dictionary"],
)
def test_parquet_is_refused_by_what_it_would_unpack_to(columns, refusal, tmp_path, low_limit):
    parquet.write_table(
        pyarrow.table(columns()), path := tmp_path / "a.parquet", compression="zstd", write_statistics=False
    )
    assert TOO_FAR in refusal(path)


def test_a_packed_spss_file_is_refused_by_its_header(refusal, tmp_path, low_limit):
    pyreadstat.write_sav(pl.DataFrame({"id": np.zeros(30_000)}), path := tmp_path / "a.zsav", compress=True)
    assert TOO_FAR in refusal(path)
