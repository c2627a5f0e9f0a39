"""What the type of shared numbers keeps track of: ring, fraction bits, bound and owner."""

import numpy as np
import pytest

from protocols.crypto.matrices import dots
from protocols.mpc.comparing import below
from protocols.mpc.engine import DEALER
from protocols.mpc.fixed import UNBOUNDED, Fixed, concatenate, mask, product
from protocols.roles import CLIENT, PROVIDER
from tests.mpc.threads import BrokenBoundError, run

X, Y = np.random.default_rng(0).uniform(-100, 100, (2, 3, 50))


def opened(function):
    """`function` of the client's X and the provider's Y, which differ in their fraction bits."""

    def compute(engine):
        result = function(
            Fixed.private(engine, CLIENT, X, 40, 100), Fixed.private(engine, PROVIDER, Y, 30, 100)
        )
        return result.open(CLIENT), result.bound

    return run(compute)[0][CLIENT]


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, y: -x + y * 3 - 0.25,
        lambda x, y: x * y,
        lambda x, y: x * y * (x / 100) * (y[0] / 100),
        lambda x, y: (x * y).sum(0) / 0.3,
        lambda x, y: (x[1:, ::2] - y[0, :25]).sum(1) / 1024,
    ],
)
def test_array_code_gives_numpy_s_result_within_its_bound(formula):
    result, bound = opened(formula)
    assert abs(result - formula(X, Y)).max() < 2e-6 * bound
    assert bound / 10 < abs(result).max() * 2 <= 2 * bound


def test_masked_and_bare_values_join_on_the_finest_grid():
    result, _ = opened(lambda x, y: concatenate([*mask(y, x), y]))
    assert abs(result - np.vstack([Y, X, Y])).max() < 2**-30


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, _: x * 2**17,
        lambda x, _: x.rounded(57),
        lambda x, _: (x * 2**16).rounded(20),
        lambda x, _: (x * 2**12).sum(),
        lambda x, _: x.narrowed(2, 9),
        lambda x, _: below(x.narrowed(0, 8), (30,)),
        lambda x, y: x.masked(40) * y.masked(30),
        lambda x, y: x.ldexp(20) * y.ldexp(20) * x,
        lambda x, y: product(dots, x, y, 1e6),
    ],
)
def test_an_operation_whose_bound_passes_its_ring_raises(formula):
    with pytest.raises(OverflowError):
        opened(formula)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, _: x.within(90),
        lambda x, y: x.rounded(20).matmul(y.rounded(20).map(np.transpose), 1e4),
        lambda x, y: product(np.multiply, x, y, UNBOUNDED).within("fits"),
        lambda x, _: Fixed.private(x.engine, PROVIDER, Y, 10, 50),
    ],
)
def test_a_declared_bound_that_is_untrue_is_caught(formula):
    with pytest.raises(BrokenBoundError):
        opened(formula)


def test_rings_do_not_mix():
    with pytest.raises(TypeError, match="rings"):
        opened(lambda x, y: x.narrowed(10, 32) + y)


@pytest.mark.parametrize("ring", [8, 21, 32, 64])
def test_each_seat_gives_and_gets_only_its_own(ring):
    def compute(engine):
        offer = np.full(3, {CLIENT: -1.5, PROVIDER: 2, DEALER: 0.5}[engine.seat])
        shared = Fixed.private(engine, [CLIENT, PROVIDER, DEALER], offer, 1, 2, ring)
        return (shared * shared[::-1]).open([PROVIDER, CLIENT, CLIENT]).tolist()

    assert run(compute)[0] == {PROVIDER: [-0.75, 0, 0], CLIENT: [0, 4, -0.75], DEALER: [0, 0, 0]}
