"""Secret choices, against numpy."""

import numpy as np
import pytest

from protocols.mpc import choosing, curves
from protocols.mpc.bins import shared_bins
from protocols.mpc.fixed import Fixed, mask
from protocols.roles import CLIENT, PROVIDER
from tests.mpc.threads import run, share


@pytest.mark.parametrize("count", [1, 2, 31, 32, 320, 961, 962])
def test_argmax_is_the_first_of_the_largest_and_only_its_owner_learns_it(count):
    draw = np.random.default_rng(count)
    cases = [draw.integers(-(2**17), 2**17, count), draw.integers(0, 3, count), np.arange(count)]

    def compute(engine):
        shared = Fixed.private(engine, CLIENT, cases, 12, 2**17, 32)
        return [choosing.argmax(own).open(PROVIDER)[0] for own in shared]

    results, _ = run(compute)
    assert results[PROVIDER] == [own.argmax() for own in cases]
    assert results[CLIENT] == [0, 0, 0]


def test_a_secret_test_of_a_secret_column_picks_secret_entries():
    draw = np.random.default_rng(0)
    bins, table = draw.integers(0, 32, (1001, 4)).astype(np.uint8), draw.integers(-99, 99, 32) / 4
    tests = [(3, 1), (0, 1 << 31), (1, 0xFFFF0000), (3, 0x12345678), (2, 0)]
    shares = share(bins.T.copy(), dealer=False)

    def compute(engine):
        [masked], known = mask(shared_bins(engine, shares[engine.seat])), engine.seat == PROVIDER
        bits = [choosing.is_among(masked, PROVIDER, *(own if known else (0, 0))).masked(32) for own in tests]
        entries = Fixed.private(engine, PROVIDER, table, 2, 25, 32)
        return [choosing.entry_at(entries[: 1 << depth], bits[:depth]).open(CLIENT) for depth in (1, 2, 5)]

    places = sum(
        (members >> bins[:, at].astype(int) & 1) << level for level, (at, members) in enumerate(tests)
    )
    for depth, found in zip((1, 2, 5), run(compute)[0][CLIENT], strict=True):
        assert (found == table[places % (1 << depth)]).all()


def test_the_coarse_sigmoid_is_right_on_average_and_bounded_for_any_logit():
    logits = np.array([-15.4, -6.3, -2.01, 0, 0.7, 15.4, -400, 77])
    shares = share(np.ldexp(logits, 12).astype(np.int32).view(np.uint32).repeat(4000))

    def compute(engine):
        shared = Fixed(engine, shares[engine.seat], fraction=12, bound=np.inf, ring=32)
        return curves.coarse_sigmoid(shared, 12).open(CLIENT).reshape(len(logits), -1)

    found = run(compute)[0][CLIENT]
    assert found.min() >= 0 and found.max() <= 1
    assert found.mean(axis=1)[:6] == pytest.approx(1 / (1 + np.exp(-logits[:6])), rel=0.02, abs=5e-5)


def test_gathering_shows_the_client_no_place_and_the_provider_no_value():
    values, places = np.arange(5000) % 7, np.arange(3000)[::-1]

    def compute(engine):
        own = values * (engine.seat == CLIENT), places * (engine.seat == PROVIDER)
        return Fixed.gathered(engine, *own, 4, 7).open(CLIENT)

    results, wires = run(compute)
    assert (results[CLIENT] == values[places]).all()
    route = wires[CLIENT].swapped[0].view(np.uint32)
    assert abs(np.corrcoef(route < 3000, np.arange(5000))[0, 1]) < 0.06
    assert len(np.unique(wires[PROVIDER].swapped[0].view(np.uint64))) == 5000
