import itertools
from collections import Counter

import numpy as np
import pytest

from protocols.crypto import curve, transfers, waksman
from protocols.crypto.masks import AesMasks
from protocols.crypto.randomness import Stream, fresh_seed, random_permutation


def routed(permutation):
    wires = list(range(len(permutation)))
    crossed = waksman.route(np.array(permutation))
    for (first, second), cross in zip(waksman.switch_wires(len(wires)).tolist(), crossed, strict=True):
        if cross:
            wires[first], wires[second] = wires[second], wires[first]
    return wires


@pytest.mark.parametrize("size", range(1, 9))
def test_every_small_permutation_is_routed(size):
    for permutation in itertools.permutations(range(size)):
        assert routed(permutation) == list(permutation)


def test_random_permutations_of_any_size_are_routed():
    draw = np.random.default_rng(2)
    for size in [*range(9, 140), 1023, 1024, 1025, 9973]:
        permutation = draw.permutation(size).tolist()
        assert routed(permutation) == permutation


def test_permutations_are_uniform():
    counts = Counter(tuple(random_permutation(3)) for _ in range(6000))
    assert len(counts) == 6
    assert all(780 < count < 1220 for count in counts.values())  # Over seven deviations.


def test_a_stream_is_the_same_however_it_is_drawn():
    seed = fresh_seed()
    whole, pieces = Stream(seed).words(50_000), Stream(seed)
    assert np.array_equal(whole, np.concatenate([pieces.words(3), pieces.words(49_997)]))
    assert not np.isin(Stream(seed, label=1).words(100), whole).any()


def test_the_chooser_gets_the_chosen_key_and_not_the_other():
    offer = transfers.Offer()
    chooser = transfers.Chooser(offer.points)
    sender = transfers.Sender(offer, chooser.answer)
    seen = []
    for count in (1, 64, 1000):
        choices = np.random.default_rng(count).integers(0, 2, count, np.uint8)
        matrix, chosen = chooser.extend(choices)
        zero, one = (keys[:count] for keys in sender.extend(matrix))
        assert np.array_equal(chosen[:count], np.where(choices[:, None], one, zero))
        seen += [zero, one]
    assert len(np.unique(np.concatenate(seen))) == 4 * 1065


def test_the_matrix_hides_the_choices():
    matrix, _ = transfers.Chooser(transfers.Offer().points).extend(np.zeros(4096, np.uint8))
    assert len(np.unique(matrix)) == matrix.size


def test_both_offered_keys_lie_in_the_prime_subgroup():
    """A bare mapped point would lie outside it seven times in eight, and so give the choice away."""
    points = transfers.Offer().points.reshape(-1, 32)
    scalar, inverse = curve.fresh_blinding()
    assert np.array_equal(curve.blind_again(curve.blind_again(points, scalar), inverse), points)


def test_equal_keys_give_unrelated_pads():
    pads = transfers.Pads(curve.BASE_POINT)
    inner = pads.inner(np.zeros((50, 2), np.uint64))
    words = np.concatenate([pads.outer(inner, first, 20) for first in (0, 50)])
    assert len(np.unique(words)) == words.size


def test_a_correction_moves_a_share_between_masks():
    masks, base_key, session_key = AesMasks(5), fresh_seed(), fresh_seed()
    base, session = np.array([7, 0, 99]), np.arange(3)
    moved = masks.difference(masks.correction(base_key, base, session_key, session))
    assert np.array_equal(masks.expand(base_key, base) - moved, masks.expand(session_key, session))
    assert len(np.unique(masks.expand(base_key, np.arange(100)))) == 500
