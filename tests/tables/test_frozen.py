"""Streaming, and later data under a frozen encoding: it opens as it was written, or is refused."""

import itertools
import tracemalloc
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from protocols.tables import stream as stream_module
from protocols.tables.encode import spill, tallies
from protocols.tables.encode.encoding import Encoding, MisfitError
from protocols.tables.encode.expanding import raw_features
from protocols.tables.features import parse_record, read_features
from protocols.tables.read.chunks import Chunk, Reader
from protocols.tables.read.headers import Header
from protocols.tables.settings import DataSettings
from protocols.tables.stream import Encoded
from protocols.tables.table import Table

BASE = pl.DataFrame(
    {
        "id": range(60),
        "amount": [number + 0.5 for number in range(60)],
        "age": range(20, 80),
        "flag": [0, 1] * 30,
        "job": ["admin"] * 30 + ["cook"] * 28 + ["spy", "judge"],
        "paid": ["yes", "no"] * 30,
        "since": [date(2020, 1, 1) + timedelta(number) for number in range(60)],
        "spare": [None] * 60,
    }
)
SPELLED = "id;amount;rate;day\n1;4.336;0,81;01/13/2024\n2;7;0,5;02/03/2024\n3;12;1;03/04/2024\n"


def changed(**cells):
    return pl.DataFrame([BASE.row(0, named=True) | cells]).write_csv()


def test_a_stream_is_the_table_that_is_read_whole(read, stream, small_chunks, monkeypatch):
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 100)
    whole, streamed = read(BASE, binned=True), stream(BASE)
    for table in (streamed, stream(BASE, streamed.encoding)):
        assert (table.ids, table.encoding, table.summary.rows) == (whole.ids, whole.encoding, 60)
        assert np.array_equal(table.cells, whole.cells) and np.array_equal(table.bins, whole.bins)
        assert table.frame.equals(BASE.drop("id", "spare"))


def test_blocks_are_bounded_and_repeatable(stream, tmp_path, monkeypatch):
    monkeypatch.setattr(stream_module, "BLOCK_WORDS", 150)
    for encoding in (None, stream(BASE).encoding):
        with Encoded(BASE, DataSettings(id="id"), tmp_path, encoding) as table:
            for _ in range(2):
                assert [len(ids) for ids, _ in table.blocks()] == [25, 25, 10]
                assert table.rows == 60
            assert not list(tmp_path.iterdir())
    with Encoded(BASE.clear(), DataSettings(id="id"), tmp_path, encoding) as table:
        assert not list(table.blocks())


def test_a_stream_holds_nothing_for_each_row(tmp_path, monkeypatch):
    monkeypatch.setattr(spill, "IN_MEMORY_BYTES", 100)
    monkeypatch.setattr(tallies, "SAMPLE_ROWS", 1024)

    def peak(chunks):
        def read():
            for number in range(chunks):
                yield Chunk([pl.Series(np.arange(4096) + 4096 * number)] * 2, np.arange(4096), "row")

        reader = Reader("rows", "row", Header(["id", "x"], "rows"), read)
        tracemalloc.start()
        try:
            with Encoded(reader, DataSettings(id="id"), tmp_path) as table:
                assert sum(len(ids) for ids, _ in table.blocks()) == 4096 * chunks
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(10) + 4096 * 60 > peak(70)  # Less than a byte for each further row.


@pytest.mark.parametrize(
    "cells",
    [
        dict.fromkeys(BASE.columns[1:]),
        {"amount": -12345.678, "age": 120, "since": date(2031, 5, 6)},
        {"amount": 7, "job": "judge", "flag": 1},
    ],
    ids=str,
)
def test_ordinary_drift_fits_and_opens(cells, stream):
    expected = BASE.drop("id", "spare").row(0, named=True) | cells
    expected.pop("spare", None)
    assert stream(changed(**cells), stream(BASE).encoding).frame.row(0, named=True) == expected


def test_another_order_or_spelling_of_columns_fits(stream):
    later = BASE.select(reversed(BASE.columns)).rename({"age": "AGE"})
    later = later.with_columns(pl.col("paid").str.to_uppercase(), spare=pl.lit("NA"))
    assert stream(later, stream(BASE).encoding).frame.equals(BASE.drop("id", "spare"))


@pytest.mark.parametrize(
    ("name", "cell", "cause"),
    [
        ("job", "pilot", "category is new"),
        ("job", "Admin", "category is new"),
        ("age", 20.5, "not whole"),
        ("flag", 2, "only two values"),
        ("amount", 1e7, "beyond the range"),
        ("amount", "pending", "not a number"),
        ("since", "soon", "not a date"),
        ("spare", "filled", "was empty"),
        ("extra", 1, "is new"),
    ],
)
def test_what_does_not_fit_is_named(name, cell, cause, stream):
    encoding = stream(BASE).encoding
    with pytest.raises(MisfitError, match=f'column "{name}".*{cause}') as caught:
        stream(changed(**{name: cell}), encoding)
    assert isinstance(cell, int) or str(cell) not in caught.value.message


def test_a_lost_column_does_not_fit(stream):
    with pytest.raises(MisfitError, match='column "age" is gone'):
        stream(BASE.drop("age"), stream(BASE).encoding)


@pytest.mark.parametrize(("label", "third"), [("paid", "maybe"), ("flag", 2), ("amount", 1e9)])
def test_a_label_is_frozen_too(label, third, stream):
    base = stream(BASE, label=label)
    later = stream(
        pl.concat([BASE, BASE[0].with_columns(pl.lit(None).alias(label))]), base.encoding, label=label
    )
    assert np.array_equal(later.cells, base.cells) and later.summary.skipped == {"missing label": 1}
    with pytest.raises(MisfitError, match=label):
        stream(changed(**{label: third}), base.encoding, label=label)


@pytest.mark.parametrize("seed", range(8))
def test_whatever_fits_opens_as_it_was_written(seed, stream):
    generator, fitted = np.random.default_rng(seed), 0
    spread = 10 ** int(generator.integers(0, 13))
    base = {"id": range(40), "x": generator.integers(0, 3 * spread, 40)}
    encoding = stream(base).encoding
    for power in range(17):
        cell = int(generator.integers(-(10**power), 10**power))
        try:
            table = stream({"id": [1], "x": [cell]}, encoding)
        except MisfitError:
            assert abs(cell) > 100 * spread
        else:
            assert table["x"] == [cell] and abs(int(table.cells.view(np.int64)[0, 0])) < 2**61
            fitted += 1
    assert 0 < fitted < 17


@pytest.mark.parametrize(
    ("record", "amount", "day"),
    [
        ({"amount": "5.250", "rate": "1", "day": "02/01/2024"}, 5250, date(2024, 2, 1)),
        ({"amount": "5.250", "rate": "0,50", "day": "13/01/2024"}, 5250, date(2024, 1, 13)),
        ({"amount": "5.25", "rate": "1", "day": "2024-02-01"}, 5.25, date(2024, 2, 1)),
        ({"amount": "5.250", "rate": "0.5", "day": "2024-02-01"}, 5.25, date(2024, 2, 1)),
        ({"amount": 5.255, "rate": 1, "day": date(2024, 2, 1)}, 5.255, date(2024, 2, 1)),
    ],
)
def test_the_spelling_is_kept_unless_the_data_shows_another(record, amount, day, read, stream):
    record, expected = {"id": 1} | record, [amount, (day - date(1970, 1, 1)).days]
    for binned in (False, True):
        encoding = read(SPELLED, binned, types={"amount": "number"}).encoding
        (block,) = read_features(pl.DataFrame([record]), DataSettings(), encoding)
        assert block.features[0, ::2].tolist() == expected
        assert (
            raw_features(parse_record(record, DataSettings(), encoding)[1], encoding)[0, ::2].tolist()
            == expected
        )
    assert stream(pl.DataFrame([record]), encoding).frame.select("amount", "day").row(0) == (amount, day)


def test_another_mark_may_show_late(read):
    later = {"amount": ["5.250"] * 500 + ["0.5"], "rate": [1] * 501, "day": [None] * 501}
    assert next(read_features(later, DataSettings(), read(SPELLED).encoding)).features[0, 0] == 5.25


def test_an_encoding_of_the_first_release_reads_as_it_did():
    word = '{"name": "x", "source": "x", "kind": "number", "shift": 3.5, "scale": 2}'
    stored = f'{{"words": [{word}], "features": 1, "columns": [{{"name": "x", "kind": "number"}}]}}'
    (block,) = read_features({"x": ["1.250", None]}, DataSettings(), Encoding.model_validate_json(stored))
    assert block.features.tolist() == [[1.25], [3.5]]


def test_pieces_parsed_side_by_side_give_what_parsing_in_order_does(file, tmp_path, monkeypatch):
    """Later pieces bring new categories, another spelling of one, and the decimal mark."""
    monkeypatch.setattr("protocols.tables.read.chunks.CHUNK_CELLS", 8)
    amounts = ["1"] * 300 + ["2,5"] + ["1.250"] * 299
    jobs = ["yes"] * 200 + [f"job{number // 300}" for number in range(399)] + ["YES"]
    path = file("id\tamount\tjob\n" + "".join(map("{}\t{}\t{}\n".format, range(600), amounts, jobs)))
    settings, parsed = DataSettings(id="id"), []

    def far_ahead(function, calls):
        parsed.append(len(results := list(itertools.starmap(function, calls))))
        return iter(results)

    with (
        Table(path, settings, tmp_path, binned=True) as table,
        Encoded(path, settings, tmp_path, None, far_ahead) as own,
    ):
        values = np.hstack([values for _, values in own.blocks()])
        assert own.encoding == table.encoding
        assert np.array_equal(values, np.hstack(list(table.values())))
    assert values[0, -1] == 1250
    assert max(parsed) > 5
