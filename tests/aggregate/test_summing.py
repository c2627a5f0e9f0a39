"""Only the product of all owners' ciphertexts decrypts."""

import itertools

import numpy as np
import pytest

from protocols.crypto import summing
from protocols.crypto.big_numbers import powers_of
from protocols.crypto.paillier import BadCiphertextError

LIMIT = summing.limit(3)


@pytest.fixture(scope="module")
def uploads(key):
    values = np.random.default_rng(0).integers(1 - LIMIT, LIMIT, (3, 50))
    values[:, :3] = LIMIT - 1, 1 - LIMIT, 0
    secrets = [summing.fresh_secret() for _ in values]
    pairs = zip(secrets, values, strict=True)
    return values, secrets, np.stack([summing.encrypt(key.public, s, b"job/1", 0, v, 3) for s, v in pairs])


def test_sums_are_exact_up_to_the_limit(key, uploads):
    values, secrets, ciphertexts = uploads
    sums = summing.decrypt(key.public, summing.add_secrets(secrets, 2), b"job/1", 0, ciphertexts, 3)
    assert sums[:50].tolist() == [sum(column) for column in values.T.tolist()]
    assert max(int.from_bytes(secret, "little") for secret in secrets).bit_length() > 6120


def test_no_proper_subset_decrypts(key, uploads):
    _, secrets, ciphertexts = uploads
    for subset in [*itertools.combinations(range(3), 1), *itertools.combinations(range(3), 2), (0, 1, 1)]:
        with pytest.raises(BadCiphertextError):
            summing.decrypt(
                key.public, summing.add_secrets(secrets, 2), b"job/1", 0, ciphertexts[subset, :1], 3
            )


def test_no_two_labels_or_slots_share_a_pad(key, uploads):
    _, secrets, _ = uploads
    zeros = np.zeros(2 * summing.SLOTS, np.int64)
    rounds = [summing.encrypt(key.public, secrets[0], label, 0, zeros, 3) for label in (b"job/1", b"job/2")]
    assert len({number % key.public.n for number in key.public.read(np.stack(rounds))}) == 4


@pytest.mark.parametrize("value", [LIMIT, -LIMIT, -(2**63)])
def test_a_value_that_could_overflow_the_sum_is_refused(key, value):
    with pytest.raises(OverflowError):
        summing.encrypt(key.public, summing.fresh_secret(), b"job/1", 0, np.array([0, value]), 3)


@pytest.mark.parametrize("more", [0, 1, 8, 27])
def test_powers_of_one_base(more):
    exponents, root = [b"\0", b"\xff" * 40, bytes(range(256)), b"\1\0"], 3**500
    exponents += [np.random.default_rng(seed).bytes(250 + seed) for seed in range(more)]
    for base in (7, root**2 - 2):
        expected = [pow(base, int.from_bytes(own, "little"), root**2) for own in exponents]
        assert powers_of(base, exponents, root) == expected


def test_a_long_upload_is_the_same_in_runs(key, uploads):
    values, secrets, ciphertexts = uploads
    second = summing.encrypt(key.public, secrets[0], b"job/1", 1, values[0, summing.SLOTS :], 3)
    assert (second == ciphertexts[0, 1:]).all()
