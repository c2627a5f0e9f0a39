"""The encoded matrix: its layout, its exact opening, and its limits."""

import numpy as np
import polars as pl
import pytest

from protocols.tables import table as table_module
from protocols.tables.encode import fitting, spill
from protocols.tables.settings import DataSettings
from protocols.tables.table import Table

JOBS = ["admin"] * 20 + ["cook"] * 15 + [None] * 10 + ["judge"] * 3 + ["spy"] * 2
PEOPLE = {
    "id": range(50),
    "y": ["no", "yes"] * 25,
    "income": [None, 10.5, 20.5, 30.5, 40.5] * 10,
    "job": JOBS,
    "sex": [1, 2, 2, 2, 2] * 10,
    "owner": ["no", "yes"] * 25,
}


def test_layout_and_cells(read):
    table = read(PEOPLE, label="y")
    words = table.encoding.words
    assert [word.name for word in words] == [
        *(
            "income",
            "income:missing",
            "job=admin",
            "job=cook",
            "job:missing",
            "job:other",
            "sex",
            "owner=yes",
        ),
        *("job:code", "y"),
    ]
    assert table.encoding.features == 8
    assert [word.indicator for word in words] == [False, *[True] * 7, False, True]
    assert (words[1].levels, words[6].levels) == ((0, 1), (1, 2))
    assert (words[0].shift, words[0].scale) == pytest.approx((25.5, 10))
    values = table.cells.view(np.int64) / 2**46
    assert values[:5, 0] == pytest.approx([0, -1.5, -0.5, 0.5, 1.5])
    assert values[:, :9].mean(axis=0) == pytest.approx(0, abs=1e-12)
    assert values[:, :9].std(axis=0) == pytest.approx(1)
    assert (table["job"], table["owner"], table["sex"]) == (JOBS, PEOPLE["owner"], PEOPLE["sex"])


def test_the_summary_holds_no_value_but_the_positive_class(read):
    assert read(PEOPLE, label="y").summary.lines() == [
        "the data frame: 50 rows",
        "id: id",
        "number, 10 missing: income",
        "category, 5 levels, 2 pooled as rare: job",
        "integer: sex",
        "category, 2 levels: owner",
        "label, two classes: y",
        'the positive class is "yes"',
    ]


def test_names_stay_unique_and_each_side_keeps_its_own(read):
    table = read({"id": range(20), "a": ["b", "c"] * 10, "a=c": range(20)})
    assert [word.name for word in table.encoding.words] == ["a=c'", "a=c"]
    assert (read("id,x0\n1,5\n")["x0"], read("id,x0\n1,b\n")["x0"]) == ([5], ["b"])


@pytest.mark.parametrize("binned", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_random_tables_open_exactly(seed, binned, read, small_chunks, monkeypatch):
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 1000)
    generator = np.random.default_rng(seed)
    rows = int(generator.integers(1, 120))
    frame = pl.DataFrame(
        {
            "wide": generator.integers(-(10**13), 10**13, rows),
            "offset": 10**15 + generator.integers(0, 5, rows),
            "flag": generator.integers(0, 2, rows),
            "level": [f"level {number}" for number in generator.geometric(generator.uniform(0.1, 0.9), rows)],
            "tiny": generator.normal(size=rows) * 1e-12,
            "tail": generator.standard_cauchy(rows) * 1e9,
        }
    )
    if seed % 2:
        frame = pl.DataFrame([cells.scatter(generator.integers(1, rows, 5), None) for cells in frame])
    table = read(frame.with_row_index("id").write_csv(), binned)
    assert table.frame.drop("tiny", "tail").equals(frame.drop("tiny", "tail"))
    for name in ("tiny", "tail"):
        assert table[name] == pytest.approx(frame[name].to_list(), abs=1e-6 * frame[name].std(ddof=0))
    assert np.abs(table.cells.view(np.int64)).max() < 2**61


def test_integers_too_wide_to_open_are_refused(read, refusal, column):
    text = column([110101199001011234, 220101199001011234, 5])
    message = refusal(text)
    assert 'column "x"' in message and "data.drop" in message and "data.types" in message
    assert read(text, types={"x": "number"})["x"][0] == pytest.approx(110101199001011234)
    assert read(column(["1e20", "3e20"]))["x"] == [1e20, 3e20]


def test_too_many_words_are_refused(refusal, monkeypatch):
    monkeypatch.setattr(fitting, "MAX_COLUMNS", 4)
    assert 'with "job", the encoded table has more than the limit' in refusal(PEOPLE, label="y")


def test_blocks_are_bounded_repeatable_and_leave_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 100)
    monkeypatch.setattr(table_module, "BLOCK_WORDS", 200)
    with Table(PEOPLE, DataSettings(id="id", label="y"), tmp_path) as table:
        assert not list(tmp_path.iterdir())
        for block, again in zip(table.blocks(), table.blocks(), strict=True):
            assert block.flags.c_contiguous and block.dtype == np.uint64 and np.array_equal(block, again)
        assert [block.shape for block in table.blocks()] == [(20, 10), (20, 10), (10, 10)]


@pytest.mark.parametrize(
    ("name", "label", "positive"),
    [
        ("UCI_Credit_Card.csv", "default.payment.next.month", "1"),
        ("credit.csv", "default", "2"),
        ("bank.csv", "y", "yes"),
        ("student_hetero_guest.csv", "y", None),
    ],
)
@pytest.mark.parametrize("binned", [False, True])
def test_public_files_open_exactly(name, label, positive, binned, read, public_data):
    delimiter = ";" if name == "bank.csv" else ","
    expected = pl.read_csv(public_data / name, separator=delimiter, infer_schema_length=None)
    header, *lines = (public_data / name).read_text().splitlines()
    text = "\n".join(f"{key}{delimiter}{line}" for key, line in [("key", header), *enumerate(lines)])
    table = read(text, binned, id="key", label=label)
    assert table.frame.select(expected.columns).rows() == expected.rows()
    assert table.encoding.label.positive == positive
