"""What the held-out metrics reveal of one held-out row."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from protocols.models.evaluation import measuring, substituting
from protocols.models.evaluation.scores import Scores
from protocols.models.holdout import Holdout, Split
from protocols.mpc.fixed import Fixed, encode
from protocols.privacy.accounting import rho_of
from protocols.privacy.level import Level
from protocols.roles import CLIENT
from protocols.train import training
from protocols.train.shape import Shape, Task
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


def measure_three_providers(logistic, first_row):
    """All that follows the fit. A row is each side's part, a label, and whether it is held out."""
    draw = np.random.default_rng(0)
    table = np.vstack([draw.normal(size=(4, 300)), draw.integers(2, size=(2, 300))])
    table[:, 0] = first_row
    task = Task.model_construct(logistic=logistic, holdout=Holdout(part=0.5), slots=300)
    shape = Shape.model_construct(
        task=task, providers=[None] * 3, rows=300, keep="all", level=Level(epsilon=5)
    )

    def compute(engine):
        values = Fixed.private(engine, CLIENT, table[:5], 18, 2**12)
        held_out, ones = (Fixed.private(engine, CLIENT, own, 0, 1) for own in (table[5], np.ones(300)))
        weights = Split((ones - held_out).within(1), held_out)
        known = {"labels": values[4], "weights": weights, "found": lambda _seat: ones}
        sample = SimpleNamespace(engine=engine, shape=shape, own=None, baseline=None, **known)
        training._measured(sample, Scores(values[:4].sum(axis=0), values[:4], alone=values[3]))

    threads.run(compute, providers=3)


@pytest.mark.parametrize(
    ("logistic", "held_out", "part"), [(True, 1, 1), (False, 1, 1), (True, 0, substituting.PART)]
)
@pytest.mark.statistical
def test_what_each_provider_is_worth_costs_no_more_than_was_charged(logistic, held_out, part):
    far = 4e3 if held_out else 1.2
    rows = (far, -far, far, far, 1 if logistic else far, held_out), (-far, far, far, -far, 0, held_out)
    cost = replayed_rho(*(partial(measure_three_providers, logistic, row) for row in rows))
    assert part / 8 < cost / rho_of(5) <= part
