"""IV, KS and PSI: the textbook's values on exact counts, and close to them on noised ones."""

import numpy as np
import pytest

from protocols.profile import statistics

RANGES, EXACT = ["range"] * 31, np.zeros(2)


def counts(draw, slope, rows=20_000, rate=0.15):
    sizes = draw.multinomial(rows, [1 / 31] * 31)
    bad = draw.binomial(sizes, 1 / (1 + (1 / rate - 1) * np.exp(slope * np.linspace(-1.7, 1.7, 31))))
    return np.stack([sizes - bad, bad]).astype(float)


def test_exact_values_are_those_worked_by_hand():
    table = np.array([[10.0, 50, 30, 10], [20, 10, 30, 40]])
    iv = 0.1 * np.log(2) + 0.4 * np.log(5) + 0.3 * np.log(4)
    assert statistics.divergence(table, RANGES[:4], EXACT) == (pytest.approx(iv), None)
    assert statistics.ks(table, RANGES[:4], EXACT).value == pytest.approx(0.3)
    assert statistics.ks(table, ["missing", *RANGES[:3]], EXACT).value == pytest.approx(0.4)
    assert statistics.divergence(table * [[1], [0]], RANGES[:4], EXACT).value is None


@pytest.mark.parametrize("noise", [5, 18])  # The default's, for 20 columns and for 300.
def test_under_noise_iv_ranks_columns_and_intervals_hold_the_exact_values(noise):
    draw = np.random.default_rng(noise)
    tables = [counts(draw, slope) for slope in np.linspace(0, 1, 100)]
    noised = [own + noise * draw.standard_normal(own.shape) for own in tables]
    for statistic in (statistics.divergence, statistics.ks):
        exact = np.array([statistic(own, RANGES, EXACT).value for own in tables])
        found = [statistic(own, RANGES, EXACT + noise) for own in noised]
        values, (low, high) = (
            np.array([own.value for own in found]),
            np.array([own.interval for own in found]).T,
        )
        assert np.corrcoef(exact.argsort().argsort(), values.argsort().argsort())[0, 1] > 0.95
        assert abs((values - exact).mean()) < 0.02
        assert ((low <= exact) & (exact <= high)).mean() > 0.85


def test_a_column_of_noise_gets_an_iv_near_zero_only_once_corrected():
    draw = np.random.default_rng(0)
    noised = [counts(draw, 0) + 18 * draw.standard_normal((2, 31)) for _ in range(50)]
    naive, corrected = (
        np.mean([statistics.divergence(own, RANGES, EXACT + noise).value for own in noised])
        for noise in (0, 18)
    )
    assert corrected < 0.02 < 0.04 < naive
