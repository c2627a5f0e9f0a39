"""The binned encoding: bins, missing codes, and neighbouring tables that it does not tell apart."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from pydantic import ValidationError

from protocols.models.regression import fitting
from protocols.models.regression.inputs import Inputs
from protocols.models.regression.shape import Shape
from protocols.mpc.engine import DEALER
from protocols.roles import CLIENT, PROVIDER
from protocols.tables.encode import tallies
from protocols.tables.encode.decoding import decode
from protocols.tables.encode.encoding import MAX_BINS
from protocols.tables.encode.expanding import bin_bytes
from protocols.tables.features import parse_record, read_features
from protocols.tables.profile import read_columns
from protocols.tables.settings import DataSettings
from tests.mpc import threads


def people(rows=2000, seed=0):
    generator = np.random.default_rng(seed)
    columns = {
        "income": generator.lognormal(10, 0.6, rows).round(2),
        "age": generator.integers(18, 80, rows),
        "debt": generator.exponential(500, rows).round() * (generator.random(rows) < 0.3),
        "flag": generator.integers(0, 2, rows),
        "zero": np.zeros(rows, int),
        "job": generator.choice(["admin", "cook", "nurse"], rows, p=[0.6, 0.3, 0.1]),
        "owner": generator.choice(["no", "yes"], rows, p=[0.3, 0.7]),
    }
    return pl.DataFrame(columns).with_row_index("id")


def with_row(frame, **cells):
    row = frame.head(1).with_columns(id=len(frame), **{name: pl.lit(cell) for name, cell in cells.items()})
    return pl.concat([frame, row], how="vertical_relaxed")


def test_bins_of_distinct_values_levels_and_dates(read):
    jobs = ["cook"] * 30 + ["admin"] * 25 + [None] * 3 + ["spy", "judge"]
    days = [date(2024, 1, 1), date(2024, 2, 1)] * 30
    table = read({"id": range(60), "n": [0, 1, 2, 5, 9, None] * 10, "job": jobs, "day": days}, binned=True)
    numbers, levels, _ = (column.bins for column in table.encoding.columns)
    assert [own.label for own in numbers] == ["no record", "missing", "< 1", "1", "2 to 4", "5 to 8", ">= 9"]
    assert [own.ordered for own in numbers] == [False] * 2 + [True] * 5
    assert levels == [(label, False) for label in ("no record", "missing", "other", "admin", "cook")]
    assert table.bins[:6, 0].tolist() == [2, 3, 4, 5, 6, 1]
    assert table.labels("job") == jobs[:55] + ["missing"] * 3 + ["other"] * 2
    assert table.labels("day")[:2] == ["< 2024-02-01", ">= 2024-02-01"]
    assert table["job"] == jobs


@pytest.mark.parametrize("rows", [15, 150, 5000])
def test_every_interval_holds_a_group_and_its_rows(rows, read):
    frame = people(rows).with_columns(tail=np.random.default_rng(1).standard_cauchy(rows) * 1e-7)
    table = read(frame, binned=True)
    for column, bins in zip(table.encoding.columns, table.bins.T, strict=True):
        assert bins.min() > 0 and bins.max() < len(column.bins) <= MAX_BINS
        if column.kind != "category":
            assert np.array_equal(bins - 2, np.digitize(frame[column.name], column.edges))
            assert np.bincount(bins, minlength=len(column.bins))[2:].min() >= 10


def test_edges_are_round_and_near_quantiles(read):
    table = read(people(5000), binned=True)
    income, _, debt, *_ = table.encoding.columns
    assert len(income.edges) >= 26 and all(edge % 100 == 0 for edge in income.edges)
    assert np.bincount(table.bins[:, 0])[2:].max() < 2 * 5000 / 26
    assert len(debt.edges) >= 24 and debt.edges[0] <= 10  # The many zeros take one bin, not most of them.


def test_only_the_commonest_levels_have_bins(read):
    levels = [f"level {number}" for number in range(40) for _ in range(10 + number)]
    table = read({"id": range(len(levels)), "x": levels}, binned=True)
    assert table.labels("x") == [level if int(level[6:]) >= 11 else "other" for level in levels]
    assert table["x"] == levels


def test_the_order_of_rows_does_not_show_in_a_sampled_table(read, monkeypatch):
    monkeypatch.setattr(tallies, "SAMPLE_ROWS", 256)
    monkeypatch.setattr("protocols.tables.read.chunks.CHUNK_CELLS", 400)
    encoding = read(people(), binned=True).encoding
    assert encoding == read(people().sample(fraction=1, shuffle=True, seed=1), binned=True).encoding
    assert 5 < len(encoding.columns[0].edges) < 13


@pytest.mark.parametrize(
    "cells",
    [
        {"income": None, "age": None, "flag": None, "job": None, "owner": None},
        {"income": 1e8, "age": 999, "debt": -1e6},
        {"job": "spy", "owner": "maybe"},
        {"flag": 7, "zero": 5000},
    ],
    ids=str,
)
def test_one_odd_row_shows_in_no_other_rows_cells(cells, read):
    frame = people().with_columns(flag=pl.when(pl.col("id") % 50 > 0).then("flag"))
    neighbour = with_row(frame, **cells)
    usual, odd = read(with_row(frame), binned=True), read(neighbour, binned=True)
    assert np.array_equal(usual.cells[:-1], odd.cells[:-1])
    for one, other in zip(usual.encoding.columns, odd.encoding.columns, strict=True):
        # Any row moves each quantile by a rank, which can tip an edge to the next round number.
        assert len(set(one.edges) - set(other.edges)) <= 3 and len(one.bins) == len(other.bins)
    assert odd.frame.rows() == neighbour.drop("id").rows()
    assert not np.array_equal(read(with_row(frame)).cells[:-1], read(neighbour).cells[:-1])


def test_edges_do_not_tell_an_outlier_from_the_next_value(read):
    near, far = (with_row(people(), income=income) for income in (people()["income"].max(), 1e8))
    assert read(near, binned=True).encoding == read(far, binned=True).encoding


def test_a_group_of_rows_gets_its_words(read):
    def names(group):
        jobs = ["a"] * 20 + ["b"] * (40 - group) + [f"rare {number}" for number in range(group)]
        incomes = [None] * group + list(range(60 - group))
        table = read({"id": range(60), "x": incomes, "job": jobs}, binned=True)
        assert (table["x"], table["job"]) == (incomes, jobs)
        return [word.name for word in table.encoding.words]

    assert names(0) == names(1) == names(9) == ["x", "job=b"]
    assert names(10) == ["x", "x:missing", "job=a", "job=b", "job:other", "job:code"]


def test_a_few_rare_rows_hide_in_the_commonest_level(read):
    table = read(with_row(people(), job="spy"), binned=True)
    (block,) = read_features(with_row(people(), job="spy").tail(1), DataSettings(), table.encoding)
    names = [word.name for word in table.encoding.words]
    assert block.features[0, names.index("job=admin") :][:3].tolist() == [1, 0, 0]


def test_typical_columns_are_near_standard(read):
    values = read(people().drop("zero"), binned=True).cells.view(np.int64) / 2**46
    assert np.abs(values.mean(axis=0)).max() < 0.1
    assert values.std(axis=0).min() > 0.7 and values.std(axis=0).max() < 1.5


@pytest.mark.parametrize(("usual", "outlier"), [(1.0, 1e30), (1.0, -3e4), (0.0, 1e-20), (0.0, 1e9)])
def test_a_far_outlier_stays_in_range_and_opens(usual, outlier, read):
    cells = np.append(np.random.default_rng(0).normal(size=500) * usual, outlier)
    table = read({"id": range(501), "x": cells}, binned=True)
    assert np.abs(table.cells.view(np.int64)).max() < 2**61
    assert table["x"] == pytest.approx(cells, rel=0, abs=1e-6 * cells.std())


def test_rows_without_a_record_open_as_nulls(read):
    table = read(people(50).with_columns(y=pl.col("flag")), binned=True, label="y")
    present = np.arange(50) % 3 > 0
    cells, bins = table.cells * present[:, None], table.bins * present[:, None]
    expected = [row if here else (None,) * 8 for row, here in zip(table.frame.rows(), present, strict=True)]
    assert decode(cells, table.encoding, bins, present).rows() == expected
    assert decode(cells, table.encoding, bins, present & False).rows() == [(None,) * 8] * 50
    with pytest.raises(ValueError, match="bins"):
        decode(cells, table.encoding)


@pytest.mark.parametrize("missing", [[-9999, ".a", "<2"], {"X": [-9999, ".a", "<2"]}])
def test_missing_codes_are_missing_and_have_bins(missing, read, file, column):
    cells = ["-9999", "-9999.0", " .a", "<2", "", "4", "8"] * 10
    settings = DataSettings(id="id", missing=missing)
    for binned in (False, True):
        table = read(column(cells), binned, missing=missing)
        assert table["x"] == ([None] * 5 + [4, 8]) * 10
    assert table.labels("x")[:7] == ["-9999", "-9999", ".a", "<2", "missing", "< 8", ">= 8"]
    assert read_columns(file(column(cells)), settings)[0]["x"].to_list() == table["x"]
    # The encoding keeps its codes, whatever the settings are later.
    (block,) = read_features(file(column(cells)), DataSettings(), table.encoding)
    assert np.array_equal(block.bins, table.bins)
    assert block.features[:7].tolist() == [[4, 1]] * 5 + [[4, 0], [8, 0]]
    for cell, expected in zip([*cells[:7], -9999], [*table.bins[:7], [2]], strict=True):
        _, values = parse_record({"x": cell}, DataSettings(), table.encoding)
        assert bin_bytes(values, table.encoding)[0] == expected


def test_missing_codes_of_dates_labels_and_repeats(read, refusal, column):
    days = [date(2024, 1, 1), date(9999, 12, 31)]
    assert read({"id": [1, 2], "x": days}, missing=days[1])["x"] == [days[0], None]
    assert read(column(["2024-01-01", "31.12.9999", "0"]), missing=[days[1], 0])["x"] == [days[0], None, None]
    for cells in (["no", "yes", "-1"], [0, 1, -1]):
        assert read(column(cells), label="x", missing=-1).summary.skipped == {"missing label": 1}
    assert "repeats line 2" in refusal("id,x\n1,.a\n1,.b\n2,5\n", missing=[".a", ".b"])
    assert "data.missing" in refusal(column([1]), missing={"z": [0]})
    with pytest.raises(ValidationError, match="at most 16 codes"):
        DataSettings(missing=list(range(17)))


def test_prediction_gives_the_bins_of_training(read):
    frame = with_row(people(300), job="spy", income=None)
    table = read(frame, binned=True)
    (block,) = read_features(frame, DataSettings(), table.encoding)
    assert np.array_equal(block.bins, table.bins)
    _, values = parse_record(frame.row(-1, named=True) | {"job": "unseen"}, DataSettings(), table.encoding)
    assert np.array_equal(bin_bytes(values, table.encoding), table.bins[-1:])


def trained_scores(table, frame):
    """The logits of `frame`, from exact training in shares on all of the table's rows."""
    encoding, cells = table.encoding, table.cells
    words = [*encoding.words[: encoding.features], encoding.words[-1]]
    shares = threads.share(cells[:, [*range(encoding.features), -1]].T.copy(), 0, dealer=False)
    counts = {"provider_features": [1], "client_features": encoding.features - 1}
    shape = Shape(kind="logistic", rows=len(cells), held_out=0, strength=1.0, **counts)
    own = {PROVIDER: {0: words[0]}, CLIENT: dict(list(enumerate(words))[1:]), DEALER: {}}

    def compute(engine):
        inputs = Inputs(shape, lambda start, stop: shares[engine.seat][:, start:stop], own[engine.seat])
        return fitting.train(engine, inputs)

    outcomes, _ = threads.run(compute, 0)
    weights = np.add(outcomes[CLIENT].weights, outcomes[PROVIDER].weights)
    (block,) = read_features(frame, DataSettings(), encoding)
    shifts, scales = np.array([(word.shift, word.scale) for word in words[:-1]]).T
    return (block.features - shifts) / scales @ weights[:-1] + weights[-1]


@pytest.mark.parametrize(("odd_rows", "tolerance"), [(0, 1e-3), (3, 0.05), (40, 1e-3)])
def test_exact_training_gives_the_same_model_under_both_encodings(odd_rows, tolerance, read):
    frame = people(1000)
    chance = 1 / (1 + np.exp(2 - frame["age"] / 30 - (frame["job"] == "cook").cast(int)))
    frame = frame.with_columns(
        y=np.random.default_rng(2).random(1000) < chance.to_numpy(),
        age=pl.when(pl.col("id") >= odd_rows).then("age"),
        job=pl.when(pl.col("id") < 1000 - odd_rows).then("job").otherwise(pl.col("id").cast(pl.String) + "x"),
    ).sample(fraction=1, shuffle=True, seed=0)  # As a join's rows are.
    plain, binned = (trained_scores(read(frame, binned, label="y"), frame) for binned in (False, True))
    assert plain.std() > 0.5
    assert np.abs(plain - binned).max() < tolerance
