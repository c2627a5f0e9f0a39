"""Counts by bin on shares: exact ones, the size of their noise, and an audit of its epsilon."""

import math

import numpy as np
import pytest

from protocols.models import counts
from protocols.models.counts import Cells
from protocols.mpc.bins import shared_bins
from protocols.mpc.engine import DEALER
from protocols.mpc.fixed import Fixed, encode
from protocols.privacy.accounting import DELTA, rho_of
from protocols.roles import CLIENT, PROVIDER
from runtime.errors import RefusedError
from tests.mpc import threads


def count(bins, classes, cells, weights=None, fraction=0):
    shared = [threads.share(own.astype(np.uint8), 1) for own in (bins, classes)]
    shared.append(threads.share(encode(0 if weights is None else weights, fraction), 2))

    def compute(engine):
        *octets, words = (own[engine.seat] for own in shared)
        own = None if weights is None else Fixed(engine, words, fraction=fraction, bound=1)
        own_bins, own_classes = (shared_bins(engine, share) for share in octets)
        return counts.count(own_bins, [PROVIDER] * cells.columns, own_classes, cells, own)

    results, _ = threads.run(compute)
    assert not results[PROVIDER].any() and not results[DEALER].any()
    return results[CLIENT]


def plain(bins, classes, cells, weights):
    table = np.zeros((cells.columns, cells.classes + 1, cells.width))
    np.add.at(table, (np.arange(cells.columns), classes[:, None], bins), weights[:, None])
    return table[:, 1:]


def table(rows, columns, classes):
    draw = np.random.default_rng(0)
    return draw.integers(0, 32, (rows, columns)), draw.integers(1, classes + 1, rows), draw.random(rows)


@pytest.mark.parametrize("fraction", [None, 0, 16])
def test_exact_counts_are_the_plaintext_ones(monkeypatch, fraction):
    monkeypatch.setattr(counts, "_BLOCK_CELLS", 2000)
    (bins, classes, weights), cells = table(900, 5, 11), Cells(5, 11, False, math.inf)
    weights = np.ones(900) if fraction is None else np.rint(weights * 2**fraction) / 2**fraction
    found = count(bins, classes, cells, None if fraction is None else weights, fraction or 0)
    assert (found == plain(bins, classes, cells, weights)).all()


def test_each_provider_s_columns_are_shuffled_by_it_and_by_no_rival(monkeypatch):
    """The client and a rival together could undo the rival's shuffle."""
    (bins, classes, _), owners = table(300, 4, 2), ["provider1", "provider2", "provider2", CLIENT]
    shared = [threads.share(own.astype(np.uint8), providers=2) for own in (bins, classes)]
    cells, seen, original = Cells(4, 2, True, math.inf), [], counts.open_shuffled

    def watched(pairs, dummies, holder):
        seen.extend([holder] * len(pairs) * pairs.engine.leads)
        return original(pairs, dummies, holder)

    def compute(engine):
        own_bins, own_classes = (shared_bins(engine, own[engine.seat]) for own in shared)
        return counts.count(own_bins, owners, own_classes, cells)

    monkeypatch.setattr(counts, "open_shuffled", watched)
    assert (threads.run(compute, providers=2)[0][CLIENT] == plain(bins, classes, cells, np.ones(300))).all()
    assert seen == [*owners[:3], "provider1"]


def test_a_row_of_no_weight_is_opened_as_zeros(monkeypatch):
    """Or the client would see the held-out rows' bins without noise."""
    seen, original = [], counts.open_shuffled
    monkeypatch.setattr(counts, "open_shuffled", lambda *own: seen.append(got := original(*own)) or got)
    bins, classes, weights = table(500, 2, 2)
    count(bins, classes, Cells(2, 2, False, 0.5), weights < 0.5)
    [pairs] = [own.reshape(-1, 2) for own in seen if own.any()]
    assert (pairs[:, 1] == 0).sum() >= 2 * (weights >= 0.5).sum()
    assert not pairs[pairs[:, 1] == 0].any()


@pytest.mark.parametrize("fraction", [0, 16])
@pytest.mark.parametrize(("keeps_all", "variance"), [(False, 50), (True, 100)])
@pytest.mark.statistical
def test_each_count_has_independent_noise_of_the_due_size(fraction, keeps_all, variance):
    (bins, classes, _), cells = table(200, 50, 2), Cells(50, 2, keeps_all, 0.5)
    noise = count(bins, classes, cells, np.ones(200), fraction) - plain(bins, classes, cells, np.ones(200))
    assert abs(noise.mean()) < 6 * math.sqrt(variance / noise.size)
    assert noise.var() == pytest.approx(variance, rel=0.15)
    assert 0.3 < noise.sum(axis=(1, 2)).var() / 64 / variance < 2.6


def audited_epsilon(without, with_one):
    """A lower bound from a test at each threshold, with six deviations of room for chance."""
    cuts, runs = np.quantile(with_one, np.linspace(0.05, 0.95, 19)), len(without)
    false, true = ((own >= cuts[:, None]).sum(axis=1) for own in (without, with_one))
    most_false, least_true = (np.sqrt(false) + 3) ** 2, np.maximum(np.sqrt(true) - 3, 1e-9) ** 2
    return np.log(np.maximum(least_true / runs - DELTA, 1e-12) / (most_false / runs)).max()


@pytest.mark.parametrize("keeps_all", [False, True])
@pytest.mark.statistical
def test_an_audit_finds_no_more_than_epsilon_and_catches_too_little_noise(monkeypatch, keeps_all):
    """The best test for one person in a table of 4 columns. Each 4 columns of a wide table are one run."""
    runs, epsilon = 1200, 3.0

    def scores(present, rho):
        cells = Cells(4 * runs, 1, keeps_all, rho * runs, width=2)
        row = np.full((1, cells.columns), present), np.array([present or keeps_all], int)
        found = count(*row, cells).reshape(runs, 4, 2).sum(axis=1)
        return found[:, 1] - keeps_all * found[:, 0]

    without, with_one = (scores(present, rho_of(epsilon)) for present in (0, 1))
    assert audited_epsilon(without, with_one) <= epsilon
    separation = (with_one.mean() - without.mean()) / without.std()
    assert separation == pytest.approx(math.sqrt(2 * rho_of(epsilon)), abs=0.21)
    assert audited_epsilon(*(scores(present, 200 * rho_of(epsilon)) for present in (0, 1))) > epsilon


def test_too_few_rows_are_refused_by_name():
    Cells(20, 2, False, math.inf).require_rows(0, "a profile")
    Cells(20, 2, False, 0.4).require_rows(320, "a profile")
    with pytest.raises(RefusedError, match=r"319 rows are too few for a profile of 20 columns.*exact"):
        Cells(20, 2, False, 0.4).require_rows(319, "a profile")
