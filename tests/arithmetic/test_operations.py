"""Each operation on shares against plain arithmetic, and what the parties see of it."""

import numpy as np
import pytest
from scipy.special import expit

from protocols.crypto.matrices import combinations, dots, sketch
from protocols.mpc import comparing, curves, wide
from protocols.mpc.engine import CLIENT, DEALER, PROVIDER, numbers, words
from protocols.mpc.inverse import invert, least_resolved
from tests.arithmetic.threads import evaluate, run, share


@pytest.fixture
def draw():
    return np.random.default_rng(1)


def integers(draw, bits, *shape):
    return draw.integers(1 - 2**bits, 2**bits, shape).view(np.uint64)


def test_the_kernels_agree_with_numpy(draw):
    rows, weights, turns = integers(draw, 63, 5, 2100), integers(draw, 63, 2, 2100), integers(draw, 63, 7, 3)
    assert np.array_equal(dots(rows, weights), rows @ weights.T)
    short = rows.astype(np.uint16)
    assert np.array_equal(dots(short, short), short @ short.T)
    assert np.array_equal(combinations(rows, weights[:, :5]), weights[:, :5] @ rows)
    runs = np.pad(weights[:, None] * rows, [(0, 0), (0, 0), (0, 140)]).reshape(2, 5, 7, 320)
    tables = [
        sum(np.roll(runs[:, :, run], turns[run, table] % 320, -1) for run in range(7)) for table in range(3)
    ]
    assert np.array_equal(sketch(rows, weights, turns, 320), np.concatenate(tables, axis=-1))


def test_products_are_exact(draw):
    left, right = integers(draw, 63, 4, 9), integers(draw, 63, 4, 9)
    assert np.array_equal(evaluate(lambda engine, *both: engine.multiply(*both), left, right), left * right)
    product = evaluate(lambda engine, *both: engine.product(dots, *map(engine.mask, both)), left, right)
    assert np.array_equal(product, left @ right.T)


@pytest.mark.parametrize("shift", [1, 8, 23, 32, 48])
@pytest.mark.parametrize("masking", [False, True])
def test_truncation_never_wraps_and_is_unbiased(draw, shift, masking):
    values = integers(draw, 62, 50_000)
    values[:2000] = np.array([2**62 - 2 ** (shift + 1), 2 ** (shift + 1) - 2**62] * 1000).view(np.uint64)

    def truncate(engine, own):
        return engine.shares(engine.mask(own, shift)) if masking else engine.truncate(own, shift)

    errors = numbers((evaluate(truncate, values) << shift) - values, shift)
    assert abs(errors).max() <= 1.5
    assert abs(errors.mean()) < 0.01 + 1.5 / 2**shift


@pytest.mark.parametrize("bits", [6, 16, 21, 41, 64])
def test_comparison_is_exact_up_to_the_edges_of_its_range(draw, bits):
    edge = 2 ** (bits - 1) - 4
    values = np.concatenate([draw.integers(-edge, edge, 5000), [-edge, edge], *[np.arange(-5, 6)] * 200])
    under = evaluate(
        lambda engine, own: comparing.below(engine, own, (-2, 0, 3), bits=bits), values.view(np.uint64)
    )
    assert np.array_equal(under & 1, values < np.array([[-2], [0], [3]]))


def test_selection_stairs_median_and_maximum(draw):
    values, bits = integers(draw, 40, 3, 64), draw.integers(0, 2, (3, 64), np.uint8)
    assert np.array_equal(evaluate(comparing.select, bits, values), bits * values)
    assert np.array_equal(numbers(evaluate(comparing.maximum, values)), numbers(values).max(axis=1))
    tied = words(draw.integers(-3, 4, (50, 19)))
    assert np.array_equal(numbers(evaluate(comparing.median, tied)), np.median(numbers(tied), axis=1))

    def stairs(engine, own):
        return comparing.stairs(engine, comparing.below(engine, own, (0, 5)), words([[7], [-1], [9]]))

    assert numbers(evaluate(stairs, words([-1, 0, 4, 5]))).ravel().tolist() == [7, -1, -1, 9]


def test_the_sigmoid_is_right_for_every_logit(draw):
    far = np.geomspace(10, 1e6, 5000)
    logits = np.concatenate([draw.uniform(-40, 40, 100_000), far, -far])
    results = evaluate(lambda engine, own: np.stack(curves.sigmoid(engine, own, 38)), words(logits, 38))
    errors, exact = numbers(results[0], curves.BITS) - expit(logits), expit(logits)
    assert abs(errors).max() < 8e-4
    assert abs(errors[abs(logits) > 13]).max() < 2e-6
    assert abs(errors[(logits > 0.5) & (logits < 2.5)].mean()) < 1e-5
    roots = numbers(results[1], curves.ROOT_BITS)
    assert np.allclose(abs(roots), np.sqrt(exact * (1 - exact)), rtol=0.08, atol=2e-3)
    assert abs(np.sign(roots).mean()) < 0.01


def test_softplus_is_right_for_every_logit(draw):
    logits = np.concatenate([draw.uniform(-20, 20, 20_000), [-1e5, 1e5]])
    results = evaluate(
        lambda engine, own: curves.softplus(engine, own, curves.saturation(engine, own, curves.BITS)),
        words(logits, curves.BITS),
    )
    assert abs(numbers(results, curves.BITS) - np.logaddexp(0, logits)).max() < 3e-3


@pytest.mark.parametrize("bins", [64, 128, 1 << 16])
def test_a_histogram_counts_every_value_once(draw, bins):
    places = draw.integers(0, bins, (2, 21_000 if bins < 1000 else 300))
    places[1] = 5
    counts = evaluate(lambda engine, own: curves.histogram(engine, own, 0, bins), places.view(np.uint64))
    assert np.array_equal(counts, [np.bincount(own, minlength=bins) for own in places])


@pytest.mark.parametrize("condition", [10, 1e3, 1e6])
def test_inversion(draw, condition):
    basis = np.linalg.qr(draw.normal(size=(12, 12)))[0]
    matrix = basis * np.geomspace(700 / condition, 700, 12) @ basis.T
    assert 700 / condition > least_resolved(12, 700)

    def inverse(engine, own):
        masked, bits = invert(engine, own, 36, 700 / condition, 700, 1e-4)
        return np.append(engine.shares(masked), engine.public(words([bits])))

    result = evaluate(inverse, words(matrix[None], 36))
    product = numbers(result[:-1], int(result[-1])).reshape(12, 12) @ matrix
    assert abs(np.linalg.eigvals(product) - 1).max() < 2e-4 + 2e-8 * condition


def scaled_by_a_secret(values, factor, **learners):
    shared = share(words([*values, factor]))

    def compute(engine):
        own = wide.widen(engine, shared[engine.role])
        return wide.reveal(engine, engine.multiply(wide.blurred(engine, own[:-1]), own[-1:]), 10, **learners)

    return run(compute)[0]


def test_wide_products_reach_only_their_side_and_do_not_show_their_factors():
    values = np.array([2**60, -(2**40), 1000, -1000])
    results = scaled_by_a_secret(values, 2**59, client=[True, False] * 2, provider=[False, True] * 2)
    assert results[CLIENT][1::2] == results[PROVIDER][::2] == [0, 0]
    assert results[DEALER] == [0] * 4
    opened = np.add(results[CLIENT], results[PROVIDER]) / 2**49
    assert abs(opened - values).max() <= 1
    assert (opened[2:] != opened[2:].round()).all()
    assert scaled_by_a_secret(values, 0, client=True, provider=False)[CLIENT] == [0] * 4


def test_a_revealed_wide_product_is_no_multiple_of_its_secret_factor():
    factor = 2**61 - 1

    def compute(engine):
        wide.reveal(engine, wide.blurred(engine, np.zeros(1, object)) * factor, 0, True, True)

    _, wires = run(compute)
    total = sum(int.from_bytes(wires[side].swapped[-1], "little") for side in (CLIENT, PROVIDER))
    assert ((total + 2**2047) % 2**2048 - 2**2047) % factor


def test_a_side_gets_no_share_of_what_it_may_not_learn():
    shared = share(words([5, 6]))
    results, wires = run(lambda engine: engine.reveal(shared[engine.role], [True, False], [False, True]))
    assert (results[CLIENT].tolist(), results[PROVIDER].tolist()) == ([5, 0], [0, 6])
    assert wires[CLIENT].swapped[0].view(np.uint64)[1] == wires[PROVIDER].swapped[0].view(np.uint64)[0] == 0


def unevenness(octets):
    """The largest deviation of a byte value's count from a uniform share, in standard deviations."""
    expected = len(octets) / 256
    return abs(np.bincount(octets, minlength=256) - expected).max() / np.sqrt(expected)


def test_every_message_is_uniform_even_when_all_shares_are_zero():
    def compute(engine):
        zeros = np.zeros((1, 8192), np.uint64)
        engine.truncate(engine.multiply(zeros, zeros), 20)
        engine.mask(zeros, 32)
        curves.sigmoid(engine, zeros, 38)
        curves.histogram(engine, zeros, 0, 64)
        engine.reveal(zeros)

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
