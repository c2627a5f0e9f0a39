import json
import random
from pathlib import Path

import numpy as np
import pytest

from protocols.crypto import bloom, curve, intel, x25519
from protocols.crypto.x25519 import BadPointError

VECTORS = Path(__file__).with_name("vectors")
IDS = [f"id {number}".encode() for number in range(37)]


def point(x):
    return np.frombuffer(int(x).to_bytes(32, "little"), np.uint8).reshape(1, 32)


def test_expand_message_matches_rfc_9380():
    suite = json.loads((VECTORS / "expand_message_xmd_SHA512_38.json").read_text())
    assert len(suite["tests"]) == 10
    for case in suite["tests"]:
        [output] = curve.expand_messages(
            [case["msg"].encode()], suite["DST"].encode(), int(case["len_in_bytes"], 16)
        )
        assert output.hex() == case["uniform_bytes"]


def test_the_map_matches_rfc_9380():
    suite = json.loads((VECTORS / "curve25519_ell2_nu.json").read_text())
    points = curve.hash_to_points([case["msg"].encode() for case in suite["vectors"]], suite["dst"].encode())
    expected = [int(case["Q"]["x"], 16) for case in suite["vectors"]]
    assert [int.from_bytes(row.tobytes(), "little") for row in points] == expected


@pytest.mark.skipif(intel.library() is None, reason="needs the fast extra and AVX-512 IFMA")
@pytest.mark.parametrize("count", [1, 7, 8, 9, 37])
def test_both_back_ends_give_the_same_bytes(count):
    points, draw = curve.hash_to_points(IDS[:count]), random.Random(count)
    for scalars in (draw.randbytes(32), draw.randbytes(32 * count)):
        in_lanes = x25519.multiply_in_lanes(intel.library(), points, scalars)
        assert np.array_equal(in_lanes, x25519.multiply_one_by_one(points, scalars))


def test_double_blinding_leaves_the_providers_tag():
    key = curve.fresh_scalar()
    for _ in range(20):
        blinder, unblinder = curve.fresh_blinding()
        twice = curve.blind_again(curve.blind(IDS, blinder), key)
        assert np.array_equal(curve.tag_blinded(twice, unblinder), curve.tag_ids(IDS, key))
    assert not np.isin(curve.tag_ids(IDS, curve.fresh_scalar()), curve.tag_ids(IDS, key)).any()


LOW_ORDER = [0, *sorted(curve._LOW_ORDER), curve.PRIME - 1]


@pytest.mark.parametrize("x", [*LOW_ORDER, 2, curve.PRIME + 9, 2**255 + 9])
def test_twist_low_order_and_uncanonical_points_are_rejected(x):
    with pytest.raises(BadPointError):
        curve.require_on_curve(np.concatenate([curve.hash_to_points(IDS), point(x)]))


@pytest.mark.parametrize("x", LOW_ORDER)
def test_the_listed_points_really_have_low_order(x):
    with pytest.raises(BadPointError):
        x25519.multiply_one_by_one(point(x), bytes(range(32)))


@pytest.mark.skipif(intel.library() is None, reason="needs the fast extra and AVX-512 IFMA")
@pytest.mark.parametrize("lane", range(intel.LANES))
def test_a_low_order_point_is_reported_from_any_lane(lane):
    points = curve.hash_to_points(IDS[: intel.LANES]).copy()
    points[lane] = point(1)
    with pytest.raises(BadPointError):
        x25519.multiply_in_lanes(intel.library(), points, bytes(range(32)))


def test_the_filter_passes_every_member_and_few_others():
    members, others = np.random.default_rng(1).integers(0, 2**64, (2, 100_000, 2), np.uint64)
    words = bloom.build(members)
    assert bloom.may_hold(words, members).all()
    assert bloom.may_hold(words, others).mean() < 0.01
