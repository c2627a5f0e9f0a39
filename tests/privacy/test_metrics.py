"""What the held-out metrics reveal of one held-out row."""

import numpy as np
import pytest

from protocols.models.evaluation import measuring
from protocols.mpc.fixed import Fixed, encode
from tests.mpc import threads
from tests.privacy.auditing import replayed_rho

RHO = 0.4


def measure(logistic, first_row, fraction):
    """A row is two models' scores, a label and a weight."""
    draw = np.random.default_rng(0)
    table = np.vstack([draw.normal(size=(2, 600)), draw.integers(2, size=600), np.ones(600)])
    table[:, 0] = first_row
    shares = threads.share(encode(table[:3], 18)), threads.share(encode(table[3], fraction), 1)

    def compute(engine):
        values = Fixed(engine, shares[0][engine.seat], fraction=18, bound=2**15)
        weights = Fixed(engine, shares[1][engine.seat], fraction=fraction, bound=1)
        (measuring.of_classes if logistic else measuring.of_numbers)(values[:2], values[2], weights, RHO)

    threads.run(compute)


@pytest.mark.parametrize("fraction", [0, 16])
@pytest.mark.parametrize("logistic", [True, False])
@pytest.mark.statistical
def test_no_row_costs_more_than_was_charged_and_halved_noise_would(logistic, fraction):
    rows = [(-3e4, 3e4, 1, 1), (3e4, 1, 1, 1)] if logistic else [(-3e4, -3e4, 3e4, 1), (-3e4, 3e4, 3e4, 1)]
    costs = [
        replayed_rho(lambda: measure(logistic, 0, fraction), lambda row=row: measure(logistic, row, fraction))
        for row in rows
    ]
    assert RHO / 4 < max(costs) <= RHO
