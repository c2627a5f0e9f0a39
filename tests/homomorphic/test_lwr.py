"""The `lwr` row masks."""

import gmpy2
import numpy as np
import pytest

from protocols.crypto import lwr
from protocols.crypto.lwr import DEGREE, LwrMasks

BASE, SESSION, VERSION = bytes(range(32)), bytes(range(1, 33)), "a" * 32


def coefficients(words):
    return [
        int(high) << 8 | int(low)
        for high, low in zip(words[:DEGREE], words[DEGREE:].view(np.uint8), strict=True)
    ]


def by_integers(first, second):
    """The rounded product, from one multiplication of integers."""
    product = gmpy2.pack(coefficients(first), 160) * gmpy2.pack(coefficients(second), 160)
    terms = [*gmpy2.unpack(product, 160), 0]
    return [int(terms[at] - terms[at + DEGREE]) % 2**72 >> 8 for at in range(DEGREE)]


def test_masks_are_the_rounded_ring_product():
    masks, seed = LwrMasks(DEGREE + 2100, VERSION), lwr.polynomial(BASE, 7)
    expected = [by_integers(lwr.polynomial(masks.public_key, index), seed) for index in range(2)]
    assert masks.expand(BASE, np.array([7]))[0].tolist() == expected[0] + expected[1][:2100]
    assert LwrMasks(3, VERSION).expand(BASE, np.array([7]))[0].tolist() == expected[0][:3]
    assert LwrMasks(3, "b" * 32).expand(BASE, np.array([7]))[0].tolist() != expected[0][:3]


def test_the_largest_product_is_exact():
    ones = np.full(lwr.POLYNOMIAL_WORDS, 2**64 - 1, np.uint64)
    assert lwr.rounded_product(lwr.spectra(ones), lwr.spectra(ones), DEGREE).tolist() == by_integers(
        ones, ones
    )


@pytest.mark.parametrize("columns", [10, 1000, 10_000])
def test_the_error_is_at_most_one_and_the_correction_has_one_size(columns):
    masks, base, session = LwrMasks(columns, VERSION), np.arange(500, 540, dtype=np.uint32), np.arange(40)
    correction = masks.correction(BASE, base, SESSION, session)
    assert correction.nbytes == 40 * 4096 * 72 // 8
    error = masks.expand(BASE, base) - masks.expand(SESSION, session) - masks.difference(correction)
    assert set(np.unique(error).tolist()) == {0, 1}


def test_a_correction_is_uniform_and_fresh_for_one_base_seed():
    masks, same = LwrMasks(10, VERSION), np.zeros(2, np.uint32)
    first, second = masks.correction(BASE, same, SESSION, np.arange(2))
    seeds = zip(coefficients(lwr.polynomial(BASE, 0)), coefficients(lwr.polynomial(SESSION, 0)), strict=True)
    assert coefficients(first) == [(old - new) % 2**72 for old, new in seeds]
    assert not (first == second).any()
    for position in range(72):
        assert 0.45 < np.mean([value >> position & 1 for value in coefficients(first)]) < 0.55
