"""Row masks from ring learning with rounding, which are almost additive in their seeds.

In Z[x] / (x^4096 + 1) modulo 2^72, G(s) is a s with the low byte of each coefficient dropped, for a public
polynomial a for each 4,096 columns. Only the borrow from that byte is lost: G(s) - G(t) - G(s - t) is 0 or 1.

A polynomial is 4,608 words: the high 64 bits of each coefficient, then the low byte of each.
"""

import hashlib
from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Words
from protocols.crypto.masks import Positions
from protocols.crypto.randomness import Stream

DEGREE = 4096
POLYNOMIAL_WORDS = DEGREE + DEGREE // 8
_DIGITS = 9
_HALF = DEGREE // 2
# x^4096 = -1 lets x^2048 be the imaginary unit. This twist then turns the product into a cyclic one.
_TWIST = np.exp(1j * np.pi * np.arange(_HALF) / DEGREE)
Spectra = NDArray[np.complex128]


def polynomial(key: bytes, position: int) -> Words:
    """Uniform, and independent of those at other positions."""
    return Stream(key, position).words(POLYNOMIAL_WORDS)


def _low_bytes(coefficients: Words) -> NDArray[np.uint8]:
    return coefficients[DEGREE:].view(np.uint8)


def _subtract(first: Words, second: Words) -> Words:
    low, other = _low_bytes(first), _low_bytes(second)
    return np.concatenate([first[:DEGREE] - second[:DEGREE] - (low < other), (low - other).view(np.uint64)])


def spectra(coefficients: Words) -> Spectra:
    """The transform of each of a polynomial's nine bytes, lowest first."""
    digits = np.vstack([_low_bytes(coefficients), coefficients[:DEGREE].view(np.uint8).reshape(DEGREE, 8).T])
    folded = np.empty((_DIGITS, _HALF), np.complex128)
    folded.real, folded.imag = digits[:, :_HALF], digits[:, _HALF:]
    folded *= _TWIST
    return np.fft.fft(folded, out=folded)


def rounded_product(first: Spectra, second: Spectra, count: int) -> Words:
    """The high 64 bits of the product's first `count` coefficients.

    It is exact: each sum of products of bytes is below 2^32, where the transforms err by less than 2^-13.
    """
    product = first[0] * second
    for digit in range(1, _DIGITS):
        product[digit:] += first[digit] * second[:-digit]
    folded = np.fft.ifft(product, out=product)[:, :count] * _TWIST[:count].conj()
    digits = np.rint(np.hstack([folded.real, folded.imag])[:, :count]).astype(np.int64)
    high: NDArray[np.int64] = (digits[0] >> 8) + (digits[1:] << np.arange(0, 64, 8)[:, None]).sum(axis=0)
    return high.view(np.uint64)


class LwrMasks:
    """Works a row at a time, so that its memory is that of its results."""

    correction_words = POLYNOMIAL_WORDS

    def __init__(self, columns: int, version: str) -> None:
        self.columns = columns
        self.public_key = hashlib.sha256(b"blindjoin lwr 1 " + version.encode()).digest()

    @cached_property
    def _public(self) -> list[Spectra]:
        return [spectra(polynomial(self.public_key, index)) for index in range(-(-self.columns // DEGREE))]

    def _masks(self, seeds: Iterable[Words], rows: int) -> Words:
        masks = np.empty((rows, self.columns), np.uint64)
        for mask, seed in zip(masks, map(spectra, seeds), strict=True):
            for index, public in enumerate(self._public):
                part = mask[index * DEGREE :][:DEGREE]
                part[:] = rounded_product(seed, public, len(part))
        return masks

    def expand(self, key: bytes, positions: Positions) -> Words:
        return self._masks((polynomial(key, position) for position in positions.tolist()), len(positions))

    def correction(self, base_key: bytes, base: Positions, session_key: bytes, session: Positions) -> Words:
        """s - t. Each t is uniform and serves once, so this says nothing of s."""
        differences = np.empty((len(base), POLYNOMIAL_WORDS), np.uint64)
        for difference, old, new in zip(differences, base.tolist(), session.tolist(), strict=True):
            difference[:] = _subtract(polynomial(base_key, old), polynomial(session_key, new))
        return differences

    def difference(self, correction: Words) -> Words:
        return self._masks(np.ascontiguousarray(correction), len(correction))
