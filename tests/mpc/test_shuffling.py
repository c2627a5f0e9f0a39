"""The three-party shuffle: what comes out, and what each side sees on the way."""

import collections

import numpy as np

from protocols.crypto.randomness import Stream
from protocols.crypto.shuffles import _fisher_yates, shuffle
from protocols.mpc.bins import shared_bins
from protocols.mpc.engine import DEALER
from protocols.mpc.shuffling import open_shuffled
from protocols.roles import CLIENT, PROVIDER
from tests.mpc import threads


def opened(pairs, dummies, seed=0):
    shares = threads.share(pairs, seed)
    return threads.run(
        lambda engine: open_shuffled(
            shared_bins(engine, shares[engine.seat]), dummies * engine.is_dealer, PROVIDER
        ),
        seed,
    )


def test_every_order_is_equally_likely():
    stream, seen = Stream(bytes(32)), collections.Counter()
    for _ in range(12_000):
        shuffle(values := np.arange(4, dtype=np.uint16), stream)
        seen[values.tobytes()] += 1
    assert len(seen) == 24
    assert sum((count - 500) ** 2 / 500 for count in seen.values()) < 55  # 23 degrees of freedom.


def test_a_draw_that_would_favour_a_place_is_passed_over():
    values = np.arange(3, dtype=np.uint16)  # 2^32 is one more than a multiple of 3.
    assert _fisher_yates(values, 3, np.array([0], np.uint32)) == 3
    assert _fisher_yates(values, 3, np.array([1], np.uint32)) == 2


def test_the_client_alone_gets_the_values_and_each_list_has_its_own_order():
    numbered = np.tile(np.arange(3000, dtype="<u2"), (2, 1)).view(np.uint8).reshape(2, -1, 2)
    results, _ = opened(numbered[:, :2500].copy(), numbered[:, 2500:])
    first, second = results[CLIENT].view("<u2")[..., 0]
    assert sorted(first) == sorted(second) == [*range(3000)]
    assert abs(np.corrcoef([first, second, range(3000)]) - np.eye(3)).max() < 0.07
    assert not results[PROVIDER].any() and not results[DEALER].any()


def test_a_side_receives_only_uniform_octets_and_zeros():
    _, wires = opened(np.ones((1, 30_000, 2), np.uint8), np.ones((1, 10_000, 2), np.uint8))
    for side, expected in ((CLIENT, 1), (PROVIDER, 2)):
        telling = [own for own in wires[side].swapped + wires[side].dealt if own.any()]
        assert len(telling) == expected
        for octets in telling:
            counts = np.bincount(octets, minlength=256)
            assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 350
    assert not wires[DEALER].swapped + wires[DEALER].dealt + wires[DEALER].flags
