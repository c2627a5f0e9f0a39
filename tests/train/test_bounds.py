"""Bounds follow from the shape alone, so one party shows whether an allowed shape would overflow."""

import itertools

import numpy as np
import pytest

from protocols.models.regression import fitting
from protocols.models.regression.inputs import Inputs
from protocols.models.regression.shape import Shape
from protocols.mpc.engine import DEALER, Engine
from protocols.roles import CLIENT, PROVIDER


class TwoIterations:
    def __init__(self):
        self.flags = iter([True, False, True])

    def send_dealt(self, seat, octets):
        pass

    def receive_flag(self):
        return next(self.flags)


def deal(kind, rows, held_out, features, strength):
    shape = Shape(
        kind=kind,
        rows=rows,
        held_out=held_out,
        provider_features=[features],
        client_features=0,
        strength=strength,
    )
    shape.require_allowed()
    engine = Engine(
        DEALER, [PROVIDER], dict.fromkeys((CLIENT, PROVIDER), bytes(32)), bytes(32), TwoIterations()
    )
    return fitting.train(
        engine, Inputs(shape, lambda start, stop: np.zeros((features + 1, stop - start), np.uint64), {})
    )


@pytest.mark.parametrize("kind", ["logistic", "linear"])
def test_no_bound_passes_its_ring_at_the_ends_of_the_settings(kind):
    shapes = [(20, 0, 1), (20, 0, 4), (40, 20, 8), (532, 20, 3), (1024, 510, 30), (4116, 20, 2)]
    for shape, strength in itertools.product(shapes, np.exp2([-9.96, -9, 0, 1.5, 9, 9.96]).tolist()):
        assert deal(kind, *shape, strength).iterations == 2
