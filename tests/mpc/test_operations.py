"""Each operation on shares against plain arithmetic, and what the parties see of it."""

import numpy as np
import pytest
from scipy.special import expit

from protocols.crypto.matrices import combinations, dots, sketch
from protocols.mpc import comparing, curves, digits
from protocols.mpc.comparing import Bits, below
from protocols.mpc.engine import DEALER, WIDE_BITS
from protocols.mpc.fixed import UNBOUNDED, Fixed, product, stack
from protocols.mpc.fixed import encode as words
from protocols.mpc.inverse import invert, least_resolved
from protocols.mpc.wide import Wide, widen
from protocols.roles import CLIENT, PROVIDER
from tests.mpc.threads import evaluate, run, share


@pytest.fixture
def draw():
    return np.random.default_rng(1)


def integers(draw, bits, *shape):
    return draw.integers(1 - 2**bits, 2**bits, shape).view(np.uint64)


def numbers(values, fraction=0):
    return np.ldexp(values.view(np.int64), -fraction)


def test_the_kernels_agree_with_numpy(draw):
    rows, weights, turns = integers(draw, 63, 5, 2100), integers(draw, 63, 2, 2100), integers(draw, 63, 7, 3)
    assert np.array_equal(dots(rows, weights), rows @ weights.T)
    short = rows.astype(np.uint16)
    assert np.array_equal(dots(short, short), short @ short.T)
    assert np.array_equal(dots(rows[:3], rows), rows[:3] @ rows.T)
    assert np.array_equal(combinations(rows, weights[:, :5]), weights[:, :5] @ rows)
    runs = np.pad(weights[:, None] * rows, [(0, 0), (0, 0), (0, 140)]).reshape(2, 5, 7, 320)
    tables = [
        sum(np.roll(runs[:, :, run], turns[run, table] % 320, -1) for run in range(7)) for table in range(3)
    ]
    assert np.array_equal(sketch(rows, weights, turns, 320), np.concatenate(tables, axis=-1))


def test_products_are_exact(draw):
    left, right = integers(draw, 63, 4, 9), integers(draw, 63, 4, 9)
    assert np.array_equal(evaluate(lambda x, y: x * y, left, right), left * right)
    result = evaluate(lambda x, y: product(dots, x, y, UNBOUNDED), left, right)
    assert np.array_equal(result, left @ right.T)


@pytest.mark.parametrize("shift", [1, 8, 23, 32, 48])
@pytest.mark.parametrize("masking", [False, True])
def test_truncation_never_wraps_and_is_unbiased(draw, shift, masking):
    values = integers(draw, 62, 50_000)
    values[:2000] = np.array([2**62 - 2 ** (shift + 1), 2 ** (shift + 1) - 2**62] * 1000).view(np.uint64)

    def truncate(own):
        return own.masked(-shift) if masking else own.rounded(-shift)

    errors = numbers((evaluate(truncate, values) << shift) - values, shift)
    assert abs(errors).max() <= 1.5
    assert abs(errors.mean()) < 0.01 + 1.5 / 2**shift


@pytest.mark.parametrize("shift", [8, 31, 36])
@pytest.mark.parametrize("providers", [1, 2])
def test_a_join_s_shares_are_truncated_and_masked_among_the_sides(draw, shift, providers):
    values = integers(draw, 61, 50_000)
    values[:2000] = np.array([2**61, -(2**61)] * 1000).view(np.uint64)
    shares = share(values, dealer=False, providers=providers)

    def compute(engine):
        masked = Fixed(engine, shares[engine.seat], fraction=0, bound=2**61).masked_among_sides(-shift)
        return masked.own, (masked * masked.within(UNBOUNDED)).own

    short, squares = sum(map(np.array, run(compute, providers=providers)[0].values()))
    errors = numbers((short << shift) - values, shift)
    assert abs(errors).max() <= 1 and abs(errors.mean()) < 0.02
    assert np.array_equal(squares, short * short)


@pytest.mark.parametrize("masking", [False, True])
def test_small_values_are_truncated_as_well_in_narrower_messages(draw, masking):
    values = integers(draw, 48, 20_000)
    values[:2] = np.array([2**48, -(2**48)]).view(np.uint64)

    def truncate(own):
        return own.masked(-20) if masking else own.rounded(-20)

    errors = numbers((evaluate(truncate, values, bound=2**48) << 20) - values, 20)
    assert abs(errors).max() <= 1.5 and abs(errors.mean()) < 0.02


@pytest.mark.parametrize("bits", [6, 16, 21, 41, 64])
def test_comparison_is_exact_up_to_the_edges_of_its_range(draw, bits):
    edge = 2 ** (bits - 1) - 4
    values = np.concatenate([draw.integers(-edge, edge, 5000), [-edge, edge], *[np.arange(-5, 6)] * 200])
    under = evaluate(lambda own: below(own.narrowed(0, bits), (-2, 0, 3)), values.view(np.uint64))
    assert np.array_equal(under & 1, values < np.array([[-2], [0], [3]]))


def test_selection_stairs_median_and_maximum(draw):
    values, bits = integers(draw, 40, 3, 64), draw.integers(0, 2, (3, 64), np.uint64)
    assert np.array_equal(evaluate(lambda x, y: Bits.parity(x) * y, bits, values), bits * values)
    assert np.array_equal(
        numbers(evaluate(lambda own: comparing.maximum(own, 0, 64), values)), numbers(values).max(axis=1)
    )
    tied = words(draw.integers(-3, 4, (50, 19)))
    assert np.array_equal(numbers(evaluate(comparing.median, tied)), np.median(numbers(tied), axis=1))

    def stairs(own):
        return comparing.stairs((~below(own, (0, 5))).counted(), [7, -1, 9], 0)

    assert numbers(evaluate(stairs, words([-1, 0, 4, 5]))).ravel().tolist() == [7, -1, -1, 9]


def test_the_sigmoid_is_right_for_every_logit(draw):
    far = np.geomspace(10, 1e6, 5000)
    logits = np.concatenate([draw.uniform(-40, 40, 100_000), far, -far])
    results = evaluate(lambda own: stack(curves.sigmoid(own)), words(logits, 38), fraction=38, bound=1e6)
    errors, exact = numbers(results[0], 22) - expit(logits), expit(logits)
    assert abs(errors).max() < 8e-4
    assert abs(errors[abs(logits) > 13]).max() < 2e-6
    assert abs(errors[(logits > 0.5) & (logits < 2.5)].mean()) < 1e-5
    roots = numbers(results[1], 22)
    assert np.allclose(abs(roots), np.sqrt(exact * (1 - exact)), rtol=0.08, atol=2e-3)
    assert abs(np.sign(roots).mean()) < 0.01


@pytest.mark.parametrize("providers", [1, 3])
def test_the_coarse_sigmoid_is_right_on_average_and_always_a_probability(draw, providers):
    centres = np.array([-1000, -17, -9.03, -2.06, 0.3, 4.44, 15.9, 1000, 1e7])
    logits = centres[:, None] + draw.uniform(-0.01, 0.01, (len(centres), 2000))

    def probabilities(own):
        return curves.coarse_sigmoid(curves.saturated(own), 22, 64)

    found = evaluate(probabilities, words(logits.ravel(), 32), fraction=32, providers=providers)
    found = numbers(found, 22).reshape(logits.shape)
    assert found.min() >= 0 and found.max() <= 1
    assert found.mean(axis=1)[:-1] == pytest.approx(expit(centres[:-1]), rel=0.01, abs=1e-6)


def test_softplus_is_right_for_every_logit(draw):
    logits = np.concatenate([draw.uniform(-20, 20, 20_000), [-1e5, 1e5]])
    results = evaluate(
        lambda own: curves.softplus(own, curves.saturation(own)), words(logits, 22), fraction=22
    )
    assert abs(numbers(results, 22) - np.logaddexp(0, logits)).max() < 3e-3


@pytest.mark.parametrize("bins", [64, 128, 1 << 16])
def test_a_histogram_counts_every_value_once(draw, bins):
    places = draw.integers(0, bins, (2, 21_000 if bins < 1000 else 300))
    places[1] = 5
    counts = evaluate(lambda own: curves.histogram(own, bins), places.view(np.uint64))
    assert np.array_equal(counts, [np.bincount(own, minlength=bins) for own in places])


@pytest.mark.parametrize("condition", [10, 1e3, 1e6])
def test_inversion(draw, condition):
    basis = np.linalg.qr(draw.normal(size=(12, 12)))[0]
    matrix = basis * np.geomspace(700 / condition, 700, 12) @ basis.T
    assert 700 / condition > least_resolved(12, 700)

    def inverse(engine):
        shared = Fixed.private(engine, PROVIDER, matrix[None], 36, 700)
        return invert(shared, 700 / condition, 700, 1e-4).open(CLIENT)

    product = run(inverse)[0][CLIENT][0] @ matrix
    assert abs(np.linalg.eigvals(product) - 1).max() < 2e-4 + 2e-8 * condition


def scaled_by_a_secret(values, factor, owners):
    shared = share(words([*values, factor]))

    def compute(engine):
        [own] = widen(Fixed(engine, shared[engine.seat], fraction=5, bound=2**55))
        return (own[:-1].blurred() * own[-1:]).open(owners).tolist()

    return run(compute)[0]


def test_wide_products_reach_only_their_side_and_do_not_show_their_factors():
    values = np.array([2**60, -(2**40), 1000, -1000])
    results = scaled_by_a_secret(values, 2**59, [CLIENT, PROVIDER] * 2)
    assert results[CLIENT][1::2] == results[PROVIDER][::2] == [0, 0]
    assert results[DEALER] == [0] * 4
    opened = np.add(results[CLIENT], results[PROVIDER]) / 2**49
    assert abs(opened - values).max() <= 1
    assert (opened[2:] != opened[2:].round()).all()
    assert scaled_by_a_secret(values, 0, CLIENT)[CLIENT] == [0] * 4


def test_a_revealed_wide_product_is_no_multiple_of_its_secret_factor():
    factor = 2**61 - 1

    def compute(engine):
        (Wide.public(engine, [0], 0, WIDE_BITS).blurred() * factor).open(None)

    _, wires = run(compute)
    total = sum(int.from_bytes(wires[side].swapped[-1], "little") for side in (CLIENT, PROVIDER))
    assert ((total + 2**2047) % 2**2048 - 2**2047) % factor


def test_a_side_gets_no_share_of_what_it_may_not_learn():
    shared = share(words([5, 6]))
    results, wires = run(lambda engine: engine.open(shared[engine.seat], [CLIENT, PROVIDER]))
    assert (results[CLIENT].tolist(), results[PROVIDER].tolist()) == ([5, 0], [0, 6])
    assert wires[CLIENT].swapped[0].view(np.uint64)[1] == wires[PROVIDER].swapped[0].view(np.uint64)[0] == 0


def unevenness(octets):
    """The largest deviation of a byte value's count from a uniform share, in standard deviations."""
    expected = len(octets) / 256
    return abs(np.bincount(octets, minlength=256) - expected).max() / np.sqrt(expected)


def test_every_message_is_uniform_even_when_all_shares_are_zero():
    def compute(engine):
        zeros = Fixed.public(engine, np.zeros((1, 8192)))
        (zeros * zeros).rounded(-20)
        zeros.masked(-32)
        stack([zeros] * 8).masked_among_sides(-36)
        curves.sigmoid(zeros.ldexp(-38))
        curves.histogram(zeros, 64)
        blocks = [*digits.blocks(zeros.narrowed(0, 8), 32, 16)]
        digits.sums(blocks, zeros.within(1), 16)
        digits.entries(blocks, zeros[:, :32], 16)
        zeros.open(None)

    _, wires = run(compute)
    seen = [*wires[CLIENT].swapped, *wires[PROVIDER].swapped, *wires[PROVIDER].dealt]
    assert max(map(unevenness, seen)) < 7
    opened = [
        mine + theirs for mine, theirs in zip(wires[CLIENT].swapped, wires[PROVIDER].swapped, strict=True)
    ]
    assert max(map(unevenness, opened[:-1])) < 7
    padded = wires[CLIENT].swapped + wires[PROVIDER].swapped
    assert len({octets[:16].tobytes() for octets in padded}) == len(padded), "a pad is used twice"
    assert not (wires[DEALER].swapped or wires[DEALER].dealt or wires[DEALER].flags or wires[CLIENT].dealt)
