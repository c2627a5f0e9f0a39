"""The scorecard on shares, between threads: beside the same logic in the clear, and what one person moves."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from protocols.models import counts
from protocols.models.scorecard import choosing, clear, fitting
from protocols.models.scorecard.card import Scale
from protocols.mpc.noising import Allowance
from protocols.roles import CLIENT, PROVIDER
from protocols.tables.encode.encoding import Column, Encoding
from runtime.errors import RefusedError
from tests.privacy.auditing import replayed_rho
from tests.scorecard.shared import fit

COLUMNS = [Column(name=name, kind="integer", edges=[*range(1, 30)]) for name in "abcde"]
OWNERS = [PROVIDER] * 3 + [CLIENT] * 2
ENCODING = Encoding(words=[], features=0, columns=COLUMNS, binned=True)


def table(rows=4000):
    """`b` goes with the label only through `a`, and against it beside `a`. `c` is noise."""
    draw = np.random.default_rng(0)
    values = draw.standard_normal((5, rows))
    values[1] = 0.7 * (values[0] + values[1])
    risk = [1.6, -0.6, 0, 0.7, -0.4] @ values - 1.5
    bins = (2 + values.argsort().argsort() * 30 // rows).T.astype(np.uint8, order="C")
    return bins, (risk + draw.logistic(size=rows) > 0).astype(float), (draw.random(rows) < 0.8).astype(float)


def total(cards, bins):
    return sum(card.total(bins, ENCODING) for card in cards.values())


@pytest.mark.parametrize(("weighted", "kept_cells"), [(False, fitting.KEPT_CELLS), (True, 0)])
def test_exact_points_are_those_of_the_same_logic_in_the_clear(monkeypatch, weighted, kept_cells):
    monkeypatch.setattr(fitting, "KEPT_CELLS", kept_cells)
    bins, labels, weights = table()
    weights *= np.where(bins[:, 4] > 20, 0.25, 1) if weighted else 1
    cards, logits, _ = fit(bins, labels, weights, COLUMNS, OWNERS)
    plain = clear.fit(bins, labels, weights, ENCODING, Scale())
    found = {own.name: own.points for card in cards.values() for own in card.columns}
    assert "b" not in found and abs(cards[CLIENT].base_points - plain.base_points) <= 1
    for own in plain.columns:
        assert abs(np.subtract(found.get(own.name, 0), own.points)).max() <= 1
    assert logits == pytest.approx((Scale().offset - total(cards, bins)) / Scale().factor, abs=1e-3)
    for own in cards[CLIENT].columns:  # Merged bins get equal points, and safer ones no fewer.
        pairs = sorted({*zip(own.evidence.woe, own.points, strict=True)})
        assert len(pairs) == len({*own.evidence.woe}) and (np.diff([each for _, each in pairs]) >= 0).all()


def test_a_wrong_sign_that_the_screening_missed_gets_no_points(monkeypatch):
    monkeypatch.setattr(choosing, "left_out", lambda *_: {})
    cards, _, _ = fit(*table(), COLUMNS, OWNERS)
    assert {"a", "b"} & {own.name for own in cards[PROVIDER].columns} == {"a"}


def test_held_out_labels_play_no_part():
    bins, labels, weights = table()
    flipped = np.where(weights, labels, 1 - labels)
    first, second = (fit(bins, own, weights, COLUMNS, OWNERS)[0] for own in (labels, flipped))
    assert first == second


@pytest.mark.statistical
def test_under_noise_weights_move_the_base():
    bins, labels, weights = table(8000)
    even, weighted = (
        total(fit(bins, labels, own, COLUMNS, OWNERS, rho=0.46)[0], bins)
        for own in (weights, weights * (1 - labels / 2))
    )
    assert (weighted - even).mean() == pytest.approx(20, abs=6)  # Twice the odds.


def test_a_label_of_one_class_is_refused():
    bins, labels, weights = table(500)
    with pytest.raises(RefusedError, match="one class has too few rows"):
        fit(bins, 0 * labels, weights, COLUMNS, OWNERS)


@pytest.mark.parametrize("in_runs", [False, True])
@pytest.mark.statistical
def test_the_noise_costs_what_is_charged_and_little_accuracy(monkeypatch, in_runs):
    monkeypatch.setattr(fitting.Plan, "counts_runs", in_runs)
    spent, count, take = [], counts.count, Allowance.take
    monkeypatch.setattr(counts, "count", lambda *own: spent.append(own[3].rho) or count(*own))
    monkeypatch.setattr(Allowance, "take", lambda *own: spent.append(rho := take(*own)) or rho)
    bins, labels, weights = table()
    cards, logits, _ = fit(bins, labels, weights, COLUMNS, OWNERS, rho=0.46)
    counted = np.array(cards[CLIENT].columns[0].evidence.good[2:])
    assert np.count_nonzero(counted) == (8 if in_runs else 30)
    assert counted.sum() == pytest.approx(weights @ (1 - labels), abs=120)
    assert sum(spent) / 3 == pytest.approx(0.46)
    plain = clear.fit(bins, labels, weights, ENCODING, Scale()).total(bins, ENCODING)
    assert roc_auc_score(labels, logits) > roc_auc_score(labels, -plain) - 0.015
    assert logits == pytest.approx((Scale().offset - total(cards, bins)) / Scale().factor, abs=1e-3)


@pytest.mark.parametrize("keeps_all", [False, True])
@pytest.mark.statistical
def test_the_most_extreme_person_costs_no_more_than_is_charged(monkeypatch, keeps_all):
    """Given the counts, which `tests/models/test_counts.py` audits. They give missing values a huge WOE."""
    bins, labels, weights = table(2000)
    told = np.array([np.bincount(own + 32 * labels.astype(int), weights, 64) for own in bins.T]).reshape(
        5, 2, 32
    )
    told[:, 1, 1] = 60
    monkeypatch.setattr(counts, "count", lambda *_: told)
    other_bins, other_labels, other_weights = bins.copy(), labels.copy(), weights.copy()
    other_bins[0], other_labels[0], other_weights[0], weights[0] = 1, 0, 1, keeps_all
    rho = replayed_rho(
        lambda: fit(bins, labels, weights, COLUMNS, OWNERS, 0.46, keeps_all),
        lambda: fit(other_bins, other_labels, other_weights, COLUMNS, OWNERS, 0.46, keeps_all),
    )
    assert 0.02 < rho <= 0.46 * (1 - fitting.COUNTS_PART)
