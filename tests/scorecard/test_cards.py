"""The scorecard's logic in the clear: merging, choosing, points, and the card as SQL."""

import contextlib
import csv
import sqlite3

import numpy as np
import polars
import pytest
from sklearn.metrics import roc_auc_score

from protocols.models.scorecard import binning, choosing, clear, sql
from protocols.models.scorecard.card import Card, CardColumn, Scale, coarsened
from protocols.tables.features import read_features
from protocols.tables.settings import DataSettings
from protocols.tables.table import Table

KINDS = ["no record", "missing", "special", "special", *["range"] * 28]


def merged(rates, rows=400, noise=0.0, seed=0, kinds=KINDS):
    draw, sizes = np.random.default_rng(seed), np.r_[0, np.broadcast_to(rows, 31)]
    bad = draw.binomial(sizes, np.r_[0, rates])
    counts = np.stack([sizes - bad, bad]) + noise * draw.standard_normal((2, 32))
    return binning.merge_all(counts[None], [kinds], noise, np.ones(2))[0]


@pytest.mark.parametrize("noise", [0, 8])
def test_a_trend_gives_monotone_ranges_and_special_codes_keep_their_own_woe(noise):
    for seed in range(20):
        woe = merged([0.6, 0.03, 0.6, *np.linspace(0.05, 0.4, 28)], noise=noise, seed=seed).woe
        assert (np.diff(woe[4:]) <= 0).all() and len(set(woe[4:])) >= 4
        assert woe[1] < -1 and woe[2] > 1 and woe[3] < -1 and woe[0] == 0


def test_a_clear_valley_is_kept():
    woe = merged([0.2] * 3 + [*(0.05 + 0.4 * np.linspace(-1, 1, 28) ** 2)]).woe[4:]
    peak = woe.argmax()
    assert 8 < peak < 20 and (np.diff(woe[: peak + 1]) >= 0).all() and (np.diff(woe[peak:]) <= 0).all()


def test_levels_are_merged_by_their_rates_and_a_rare_one_is_neutral():
    kinds = ["no record", "missing", *["level"] * 30]
    woe = merged([0.2, *[0.05, 0.5] * 14, 0.5, 1], rows=[*[2000] * 30, 3], kinds=kinds).woe
    assert woe[2:30:2].min() > 1 > -0.5 > woe[3:30:2].max() and len(set(woe)) < 16 and woe[31] == 0


@pytest.mark.parametrize("noise", [0, 8])
def test_a_column_of_noise_has_next_to_no_iv(noise):
    assert np.mean([merged([0.2] * 31, noise=noise, seed=seed).iv for seed in range(20)]) < 0.004


def test_twins_and_wrong_signs_are_left_out():
    def candidate(contrast):
        return binning.Binning(np.zeros(32), contrast, 1, 0)

    gram = np.eye(4)
    gram[0, 1] = gram[1, 0] = 0.9
    gram[1, 2] = gram[2, 1] = 0.7
    reasons = choosing.left_out([*map(candidate, (0.9, 1, 0.3, 0.1))], 1000 * gram)
    assert reasons == {0: choosing.CORRELATED, 2: choosing.WRONG_SIGN}


def test_the_scale_is_the_usual_one():
    assert Scale().points(-np.log([50, 100, 25])).tolist() == [600, 620, 580]


def test_coarse_points_add_up_to_at_most_256_totals():
    points = [*np.random.default_rng(0).integers(-60, 60, (12, 32))]
    assert all((own == kept).all() for own, kept in zip(points[:2], coarsened(points[:2]), strict=True))
    totals = {0}
    for own, coarse in zip(points, coarsened(points), strict=True):
        totals = {total + value for total in totals for value in coarse.tolist()}
        assert abs(own - coarse).max() <= 3
    assert 200 < len(totals) <= 256


def read(source, settings, tmp_path):
    with contextlib.closing(Table(source, settings, tmp_path, binned=True)) as table:
        return table.encoding


def bins_of(source, settings, encoding):
    return np.vstack([block.bins for block in read_features(source, settings, encoding)])


def test_a_card_in_the_clear_is_calibrated_and_follows_the_weights(tmp_path):
    draw, settings = np.random.default_rng(0), DataSettings(id=["id"], label="y")
    x, z = draw.standard_normal((2, 20_000))
    y = draw.random(len(x)) < 1 / (1 + np.exp(2 - 1.5 * x))
    table = {"id": np.arange(len(x)), "x": x, "twin": 2 * x + 0.01 * z, "z": z, "y": y.astype(int)}
    encoding = read(table, settings, tmp_path)
    bins = bins_of(table, settings, encoding)
    even, weighted = (clear.fit(bins, y, own, encoding, Scale()) for own in (np.ones(len(x)), 1 - 0.75 * y))
    assert len({"x", "twin"} & {own.name for own in even.columns}) == 1
    assert roc_auc_score(y, -even.total(bins, encoding)) > roc_auc_score(y, x) - 0.003
    assert (1 / (1 + np.exp(-even.logits(bins, encoding)))).mean() == pytest.approx(y.mean(), abs=0.01)
    assert (weighted.total(bins, encoding) - even.total(bins, encoding)).mean() == pytest.approx(40, abs=2)


@pytest.mark.parametrize("typed", [False, True])
def test_sqlite_gives_the_same_points_whatever_the_names_and_cells(tmp_path, typed):
    draw, rows = np.random.default_rng(0), 3000
    evil = 'a"; DROP TABLE applicants; --'
    levels = ["it's", "') THEN 9 --", "Élan", "ab", "AB", "7", "back\\slash", "", "NA", "rare?"]
    columns = {
        "id": np.arange(rows),
        evil: draw.choice([*draw.normal(0, 1e-3, 300).round(7).astype(str), *["", "-9999", ".a"] * 20], rows),
        "count": draw.choice([*map(str, range(50)), "n/a", "-9999"], rows),
        "level": draw.choice(levels, rows, p=[0.111] * 9 + [0.001]),
        "day": draw.choice([*(np.datetime64("2020-01-01") + np.arange(400)).astype(str), *[""] * 20], rows),
    }
    settings = DataSettings(id=["id"], missing=["-9999", ".a"])
    polars.DataFrame(columns).write_csv(path := tmp_path / "table.csv")
    encoding = read(path, settings, tmp_path)
    unseen = [["-5", "-9999.0", level, "1999-01-01"] for level in ("new", "IT'S", "Ab", " ab ", "7.0")]
    with path.open("a", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([rows + row, *own] for row, own in enumerate(unseen))
    card = Card(
        scale=Scale(),
        base_points=500,
        columns=[
            CardColumn(name=own.name, points=draw.integers(-9, 9, len(own.bins)).tolist())
            for own in encoding.feature_columns
        ],
    )
    assert [own.kind for own in encoding.columns] == ["number", "integer", "category", "date"]

    with contextlib.closing(sqlite3.connect(":memory:")) as database, path.open(newline="") as file:
        number, quoted = "NUMERIC" if typed else "TEXT", evil.replace('"', '""')
        database.execute(f'CREATE TABLE applicants (id, "{quoted}" {number}, count {number}, level, day)')
        cells = [[own or None if typed else own for own in row] for row in [*csv.reader(file)][1:]]
        database.executemany("INSERT INTO applicants VALUES (?, ?, ?, ?, ?)", cells)
        points = [row[-1] for row in database.execute(sql.query(card, encoding))]
    assert points == card.total(bins_of(path, settings, encoding), encoding).tolist()


def test_variants_of_one_column_do_not_crowd_out_the_others():
    sources = np.repeat(np.arange(45), 2)
    gram = np.where(sources[:, None] == sources, 0.75, 0) + 0.25 * np.eye(90)
    candidates = [binning.Binning(np.zeros(32), 1 - 0.005 * source, 1, 0) for source in sources]
    kept = np.delete(sources, [*choosing.left_out(candidates, gram)])
    assert kept.tolist() == [*range(choosing.MOST_COLUMNS)]
