"""Trees on shares, against the same in the clear, scikit-learn's, and XGBoost's reading of their export."""

import json

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import r2_score, roc_auc_score

from protocols.models.trees.boosting import Owner
from protocols.models.trees.plan import LEAF_ROWS
from protocols.models.trees.shared import SharedRows
from protocols.models.trees.xgboost import model_text
from protocols.mpc.bins import shared_bins
from protocols.mpc.fixed import Fixed
from protocols.roles import CLIENT, PROVIDER
from protocols.tables.features import read_features
from protocols.tables.settings import DataSettings
from protocols.tables.table import Table
from runtime.errors import RefusedError
from tests.mpc.threads import run
from tests.trees.plain import in_the_clear, numbers, on_shares, owner_of, plan_for

SIDES = (PROVIDER, CLIENT)
OWNERS = {side: owner_of(numbers(2, 14)) for side in SIDES}


def table(rows, logistic=True, seed=0):
    """A bend, a product within the provider's columns, a missing value that tells, and a column of noise."""
    draw = np.random.default_rng(seed)
    bins = {side: draw.integers(1, 16, (rows, 2)).astype(np.uint8) for side in SIDES}
    (a, b), (c, _) = (own.T.astype(float) for own in bins.values())
    scores = abs(a - 8) / 3 + 1.5 * (a > 5) * (b > 9) + np.where(c == 1, 1.5, c / 8) - 4
    labels = scores + draw.logistic(size=rows) > 0 if logistic else scores + draw.normal(size=rows) / 2
    return bins, labels.astype(float), scores


def total(forests, bins):
    return sum(forests[side].score(bins[side]) for side in SIDES)


@pytest.mark.parametrize("rho", [np.inf, 0.46])
@pytest.mark.statistical
def test_trees_rank_new_rows_as_scikit_learns_do_and_are_calibrated(rho):
    (bins, labels, _), (new_bins, new_labels, _) = table(6000), table(20_000, seed=1)
    forests, scores, _ = on_shares(plan_for(labels, rho, trees=30), OWNERS, bins, labels)
    assert (total(forests, bins) == scores).all()
    theirs = HistGradientBoostingClassifier(max_depth=4).fit(np.hstack([*bins.values()]), labels)
    best = roc_auc_score(new_labels, theirs.decision_function(np.hstack([*new_bins.values()])))
    assert roc_auc_score(new_labels, total(forests, new_bins)) > best - 0.012
    assert np.mean(1 / (1 + np.exp(-scores))) == pytest.approx(labels.mean(), abs=0.02)
    assert forests[CLIENT].importances["x0"] > 0.6 and forests[PROVIDER].start == 0


@pytest.mark.parametrize(("rho", "depth"), [(np.inf, 1), (0.46, 3)])
@pytest.mark.statistical
def test_trees_fit_a_number_despite_a_wild_label(rho, depth):
    bins, labels, truth = table(5000, logistic=False)
    labels[0] = 30_000
    forests, scores, _ = on_shares(plan_for(labels, rho, trees=24, depth=depth), OWNERS, bins, labels)
    assert (total(forests, bins) == scores).all()
    assert r2_score(truth, scores) > 0.8


@pytest.mark.parametrize("logistic", [True, False])
def test_shares_and_the_clear_grow_the_same_weighted_tree_from_several_blocks(logistic, monkeypatch):
    bins, labels, _ = table(4000, logistic)
    first, second = bins[PROVIDER].T > [[8], [4]]
    labels = np.where(np.arange(4000) % 5, first & second, labels)
    weights = np.random.default_rng(2).choice([0, 0.25, 1], len(labels))
    labels[weights == 0] = 1
    for module in ("shared", "clear"):
        monkeypatch.setattr(f"protocols.models.trees.{module}.SEARCH_ROWS", 1500)
    plan, owner = plan_for(labels, trees=1, depth=2), OWNERS[PROVIDER]
    forests, _, _ = on_shares(plan, {PROVIDER: owner, CLIENT: Owner([])}, bins, labels, weights, 16)
    clear = in_the_clear(plan, owner, bins[PROVIDER], labels, weights)
    [found], [expected] = forests[PROVIDER].trees, clear.trees
    assert found.splits == expected.splits and forests[CLIENT].start == pytest.approx(clear.start, abs=0.01)
    assert found.leaves == pytest.approx(expected.leaves, abs=0.02)


def test_scores_that_pass_the_sigmoids_table_do_not_turn_round():
    labels = np.arange(100) < 30

    def compute(engine):
        ones, known = (Fixed.private(engine, CLIENT, own, 0, 1) for own in (np.ones(100), labels))
        bins = {CLIENT: shared_bins(engine, np.zeros((100, 1), np.uint8))}
        rows = SharedRows(plan_for(labels), {CLIENT: Owner([2])}, bins, known, ones)
        for _ in range(3):
            rows.begin(CLIENT)
            rows.add(np.array([7.0]), 7)
        rows.begin(CLIENT)
        return rows.sums()[0, 0]

    assert run(compute)[0][CLIENT] == pytest.approx(-70, abs=0.1)


def test_without_noise_a_leaf_of_a_few_rows_is_poured_into_another():
    bins, labels, _ = table(300, logistic=False)
    bins[PROVIDER][:] = 5
    bins[PROVIDER][:3, 0], labels[:3] = 1, 7
    forests, _, _ = on_shares(plan_for(labels, trees=1, depth=1), OWNERS, bins, labels)
    [tree] = forests[PROVIDER].trees
    assert tree.splits[0].sides(bins[PROVIDER][:, 0]).sum() in (3, 297)
    assert sorted(tree.masses) == [0, 300] and tree.leaves[tree.masses.index(0)] == 0

    bins, labels, _ = table(300)
    forests, _, _ = on_shares(plan_for(labels, trees=2, depth=5), OWNERS, bins, labels)
    for side, forest in forests.items():
        [tree] = forest.trees
        places = sum(own.sides(bins[side][:, own.column]) << at for at, own in enumerate(tree.splits))
        small = np.bincount(places, minlength=32) < LEAF_ROWS
        assert small.any() and any(tree.masses) and not np.array(tree.masses)[small].any()


@pytest.mark.parametrize("direction", [1, -1])
def test_a_monotone_column_moves_the_score_one_way_and_the_others_are_still_fitted(direction):
    bins, labels, _ = table(4000)
    joined = np.hstack([*bins.values()])
    owner = owner_of(numbers(4, 14), directions={"x0": direction})
    forest = in_the_clear(plan_for(labels, trees=40), owner, joined, labels)
    without = in_the_clear(plan_for(labels, trees=40), owner_of(numbers(3, 14)), joined[:, 1:], labels)
    swept = np.array([forest.score(np.column_stack([[own] * 500, joined[:500, 1:]])) for own in range(2, 16)])
    assert (direction * np.diff(swept, axis=0) >= 0).all() and np.ptp(swept, axis=0).max() > 0.1
    assert roc_auc_score(labels, forest.score(joined)) > roc_auc_score(labels, without.score(joined[:, 1:]))


def test_a_plan_whose_noise_would_not_fit_is_refused():
    with pytest.raises(RefusedError, match="would be noise"):
        plan_for(np.zeros(100), 1e-4, trees=500, depth=6)


def test_xgboost_gives_the_same_scores_from_raw_columns(tmp_path):
    draw, rows = np.random.default_rng(0), 3000
    frame = pd.DataFrame(
        {
            "id": np.arange(rows),
            "debt": draw.choice([np.nan, -7, *np.arange(-20, 40, 0.7).round(1)], rows),
            "age": draw.choice(["n.a.", *map(str, range(18, 40))], rows),
            "région": draw.choice([None, "Île", "b", "c", "rare"], rows, p=[0.2, 0.3, 0.3, 0.199, 0.001]),
        }
    )
    frame.loc[:300, "debt"], frame.loc[300:600, "debt"] = -7, np.nan
    frame.to_csv(path := tmp_path / "table.csv", index=False)
    settings = DataSettings(id="id", missing={"debt": ["-7"], "age": ["n.a."]})
    encoding = Table(path, settings, tmp_path, binned=True).encoding
    [block] = read_features(path, settings, encoding)
    labels = (draw.normal(size=(32, 3))[block.bins, np.arange(3)]).sum(axis=1)
    forest = in_the_clear(plan_for(labels, trees=30), owner_of(encoding.feature_columns), block.bins, labels)
    forest = forest.model_copy(update={"scale": 3.0})

    booster = xgboost.Booster(model_file=bytearray(model_text(forest, encoding, settings).encode()))
    codes, levels = (json.loads(booster.attr(name)) for name in ("missing_codes", "categories"))
    raw = frame.drop(columns="id").replace(codes).astype({"age": float})
    positions = {level: place for place, level in enumerate(levels["région"]) if level}
    raw["région"] = raw["région"].map(positions).astype(float)
    matrix = xgboost.DMatrix(raw.to_numpy(), feature_names=list(raw), feature_types=booster.feature_types)
    assert booster.predict(matrix) == pytest.approx(forest.score(block.bins), abs=1e-4)
    assert booster.predict(matrix, pred_contribs=True).sum(axis=1) == pytest.approx(
        forest.score(block.bins), abs=1e-3
    )
