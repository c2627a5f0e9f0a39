"""The 0/1 matrix of shared bins, against plain counting."""

import numpy as np
import pytest

from protocols.mpc import bins, digits
from protocols.mpc.fixed import Fixed
from protocols.roles import CLIENT, PROVIDER
from tests.mpc.threads import run, share

WIDTHS = [32, 2, 8, 1, 16]


def table(rows):
    places = np.random.default_rng(rows).integers(0, WIDTHS, (rows, len(WIDTHS))).astype(np.uint8)
    one_hot = np.hstack([np.eye(width)[own] for width, own in zip(WIDTHS, places.T, strict=True)])
    return share(places, dealer=False), one_hot


@pytest.mark.parametrize(("rows", "fraction"), [(1, 0), (40_003, 0), (20_001, 16)])
def test_sums_by_bin_are_exact(rows, fraction):
    shares, one_hot = table(rows)
    vectors = np.random.default_rng(1).integers(0, 1 + 2**fraction, (3, rows)) / 2**fraction
    vectors[0] = 1  # With the column of one bin, the largest sum that there can be.

    def compute(engine):
        shared = Fixed.private(engine, CLIENT, vectors, fraction, 1)
        return bins.sums_by_bin(bins.shared_bins(engine, shares[engine.seat]), WIDTHS, shared).open(CLIENT)

    assert (run(compute)[0][CLIENT] == vectors @ one_hot).all()


def test_the_matrix_serves_many_products_and_what_is_sent_looks_random():
    shares, one_hot = table(10_001)
    vectors = np.random.default_rng(2).integers(-4096, 4096, (2, 5, 10_001))

    def compute(engine):
        matrix = bins.matrix(bins.shared_bins(engine, shares[engine.seat]), WIDTHS)
        shared = Fixed.private(engine, PROVIDER, vectors, 0, 4096, 32)
        return [bins.histograms(matrix, own, "fits").open(CLIENT) for own in shared]

    results, wires = run(compute)
    assert (results[CLIENT] == vectors @ one_hot).all()
    for seen in (wires[CLIENT].swapped, wires[PROVIDER].swapped, wires[PROVIDER].dealt):
        counts = np.bincount(np.concatenate(seen), minlength=256)
        assert counts.max() < 1.5 * counts.min()


@pytest.mark.parametrize(
    ("rows", "width", "fraction", "providers"), [(1, 4, 0, 1), (40_003, 128, 0, 1), (5000, 32, 19, 3)]
)
def test_digits_give_exact_sums_and_entries_whatever_the_bins(rows, width, fraction, providers):
    draw, ring = np.random.default_rng(3), 32 if fraction else 16
    places = draw.integers(0, [[256], [1]], (2, rows)).astype(np.uint8)
    vectors = draw.integers(0, 1 + 2**fraction, (3, rows)) / 2**fraction
    vectors[0] = 1  # With the column of one bin, the largest sum that there can be.
    tables = draw.integers(-(2**14), 2**14 + 1, (2, width)) / 2**10
    shares = share(places, providers=providers)

    def compute(engine):
        blocks = [*digits.blocks(bins.shared_bins(engine, shares[engine.seat]), width, ring)]
        sums = digits.sums(blocks, Fixed.private(engine, CLIENT, vectors, fraction, 1), ring)
        entries = digits.entries(blocks, Fixed.private(engine, CLIENT, tables, 10, 16), ring)
        return sums.open(CLIENT), entries.open(CLIENT)

    sums, entries = run(compute, providers=providers)[0][CLIENT]
    assert (sums == [[np.bincount(own % width, vector, width) for own in places] for vector in vectors]).all()
    assert (entries == np.take_along_axis(tables, places % width, axis=1)).all()
