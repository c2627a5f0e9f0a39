"""Operations among the client and several providers, and what the client and one of them see together."""

from itertools import product

import numpy as np
import pytest
from scipy.special import expit

from protocols.mpc import bins, choosing, curves
from protocols.mpc.comparing import absolute, below, floor
from protocols.mpc.engine import DEALER, Engine
from protocols.mpc.fixed import UNBOUNDED, Fixed, encode, mask
from protocols.mpc.shuffling import open_shuffled
from protocols.mpc.wide import widen
from protocols.roles import CLIENT
from tests.mpc.threads import evaluate, run, seats, share

several = pytest.mark.parametrize("providers", [2, 3, 5])


@several
@pytest.mark.parametrize("shift", [1, 23, 48])
def test_truncation_and_narrowing_are_no_further_off_than_with_one(providers, shift):
    values = np.random.default_rng(0).integers(1 - 2**61, 2**61, 20_000)
    values[:1000] = values[:1000] >> shift << shift
    for shorten in (lambda own: own.masked(-shift), lambda own: own.narrowed(-shift, 64 - shift)):
        found = evaluate(shorten, values.view(np.uint64), providers=providers).astype(np.uint64) << shift
        errors = np.ldexp(found.view(np.int64) - values, -shift)
        assert abs(errors).max() <= 1 and abs(errors.mean()) < 0.02
        assert not errors[:1000].any()


@several
def test_array_code_gives_numpy_s_results_at_their_owners(providers):
    draw, (*sides, _) = np.random.default_rng(1), seats(providers)
    x, y = draw.integers(-4000, 4000, (2, 60 * len(sides))) / 64 + [[1 / 128], [0]]
    owners, places = np.resize(sides, len(x)), draw.permutation(len(x))[:50]

    def compute(engine):
        left, right = (Fixed.private(engine, *own, 20, 64) for own in ((owners, x), (sides[-1], y)))
        known = x * engine.leads, places * (engine.seat == sides[1])
        [wide] = widen(left)
        return {
            "product": (left * right).open(owners),
            "absolute": absolute(left).open(owners),
            "below": below(left - right)[0].masked(32).open(owners),
            "floor": floor(right + 0.0078125 * 4).open(None),
            "argmax": choosing.argmax(left.narrowed(8, 32)).open(sides[-1]),
            "gathered": Fixed.gathered(engine, *known, 8, 64).open(None),
            "wide": (wide.blurred() * wide).open(owners),
            "told": engine.tell_all(77 * engine.leads),
        }

    results, _ = run(compute, providers=providers)
    for seat in sides:
        found, own = results[seat], owners == seat
        assert (found["product"] == x * y * own).all() and (found["absolute"] == abs(x) * own).all()
        assert (found["below"] == (x < y) * own).all()
        assert found["wide"] == pytest.approx(x * x * own, abs=1e-4)
        clear = abs((y + 1 / 32) % 1 - 0.5) < 0.47
        assert (found["floor"] == np.floor(y + 1 / 32))[clear].all()
        assert found["argmax"] == x.argmax() * (seat == sides[-1])
        assert (found["gathered"] == x[places]).all()
    assert {own["told"] for own in results.values()} == {77}


@several
def test_the_tables_are_as_right_as_with_one(providers):
    logits = np.r_[np.random.default_rng(2).uniform(-20, 20, 10_000), -1e5, 1e5]
    shares = share(encode(logits, 22), providers=providers)

    def compute(engine):
        shared = Fixed(engine, shares[engine.seat], fraction=22, bound=1e6)
        coarse = curves.coarse_sigmoid(shared.within(UNBOUNDED).narrowed(12, 32), 12)
        found = *curves.sigmoid(shared), curves.softplus(shared, curves.saturation(shared)), coarse
        return [own.open(CLIENT) for own in found]

    (fine, roots, softplus, coarse), exact = run(compute, providers=providers)[0][CLIENT], expit(logits)
    assert abs(fine - exact).max() < 8e-4 and abs(softplus - np.logaddexp(0, logits)).max() < 3e-3
    assert np.allclose(abs(roots), np.sqrt(exact * (1 - exact)), rtol=0.08, atol=2e-3)
    assert abs(np.sign(roots).mean()) < 0.05
    assert coarse.min() >= 0 and coarse.max() <= 1
    errors = (coarse - exact)[abs(logits) < 15]
    assert abs(errors).max() < 0.04 and abs(errors.mean()) < 1e-3


@several
def test_bins_are_summed_tested_and_shuffled_whoever_holds_them(providers):
    draw, widths = np.random.default_rng(3), [32, 2, 8]
    table, vectors = draw.integers(0, widths, (500, 3)).astype(np.uint8), draw.integers(-99, 99, (2, 500))
    shares, holders = share(table, dealer=False, providers=providers), seats(providers)[1:-1]

    def compute(engine):
        shared, own = (
            bins.shared_bins(engine, shares[engine.seat]),
            Fixed.private(engine, CLIENT, vectors, 0, 99, 32),
        )
        sums = [bins.histograms(bins.matrix(shared, widths, seat), own, "fits") for seat in (None, *holders)]
        tested = choosing.is_among(mask(shared.map(np.transpose))[0], holders[-1], 2, 0b101).counted()
        pairs = [open_shuffled(shared[None, :, :2], np.zeros((1, 0, 2), np.uint8), seat) for seat in holders]
        return [own.open(CLIENT) for own in sums], tested.open(CLIENT), pairs

    results, _ = run(compute, providers=providers)
    (sums, tested, pairs), one_hot = (
        results[CLIENT],
        np.hstack([np.eye(n)[own] for n, own in zip(widths, table.T, strict=True)]),
    )
    assert (np.array(sums) == vectors @ one_hot).all() and (tested == np.isin(table[:, 2], (0, 2))).all()
    for [own] in pairs:
        assert sorted(own.tolist()) == sorted(table[:, :2].tolist()) != own.tolist() != table[:, :2].tolist()
    assert not any(np.any(results[seat][2]) for seat in (*holders, DEALER))


OPERATIONS = {
    "split": lambda engine, own: engine.split(own),
    "split by exclusive or": lambda engine, own: engine.split(own, xor=True),
    "mask among sides": lambda engine, own: engine.mask_among_sides(own),
    "deal": lambda engine, own: engine.deal(own),
    "open to the owner": lambda engine, own: engine.open(own, VICTIM),
    "hand over to the owner": lambda engine, own: engine.hand_over(own, VICTIM),
    "hand over to the accomplice": lambda engine, own: engine.hand_over(own, ACCOMPLICE),
}
VICTIM, ACCOMPLICE = "provider2", "provider3"  # The last provider also gets what is dealt.


def telling(operation, providers):
    """Whether a sum or exclusive or of what the client and the accomplice have gives others' shares away.

    It runs twice with other seeds. What is the same both times is under no pad, and must not change with
    those shares. This finds any pad that is left out, used twice, or known to the wrong party.
    """

    def combinations(seed, secret):
        def compute(engine):
            operation(engine, np.full(64, 1 if engine.seat in (CLIENT, ACCOMPLICE) else secret, np.uint8))

        _, wires = run(compute, seed, providers)
        pads, _ = run(
            lambda engine: engine.is_dealer or engine._draw(np.zeros(64, np.uint8)), seed, providers
        )
        known = [
            own
            for seat in (CLIENT, ACCOMPLICE)
            for own in (pads[seat], *wires[seat].swapped, *wires[seat].dealt)
        ]
        factors = np.array([*product((0, 1, 255), repeat=len(known))], np.uint8)
        either = np.bitwise_xor.reduce((factors[..., None] & 1) * known, axis=1)
        return np.vstack([factors @ known, either])

    first, again, other = combinations(0, 5), combinations(1, 5), combinations(0, 6)
    return bool(((first == again).all(axis=1) & (first != other).any(axis=1)).any())


@pytest.mark.parametrize("providers", [3, 4])
@pytest.mark.parametrize("name", OPERATIONS)
def test_the_client_and_one_provider_together_cannot_unmask_another(name, providers):
    assert not telling(OPERATIONS[name], providers)


@pytest.mark.parametrize("name", [name for name in OPERATIONS if name != "deal"])
def test_they_could_if_the_other_providers_drew_no_pads(monkeypatch, name):
    draw = Engine._draw

    def blank(engine, like, side=None):
        return draw(engine, like, side) * np.uint8((side or engine.seat) in (CLIENT, ACCOMPLICE))

    monkeypatch.setattr(Engine, "_draw", blank)
    assert telling(OPERATIONS[name], 3)
