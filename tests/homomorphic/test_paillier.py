"""Powers, Paillier and packed rows."""

import random

import gmpy2
import numpy as np
import phe
import pytest

from protocols.crypto import big_numbers, intel, packed_rows, slots
from protocols.crypto.packed_rows import Layout
from protocols.crypto.paillier import BadCiphertextError, PublicKey


def words(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 2**64, shape, np.uint64)


@pytest.mark.parametrize("bits", [2047, 2048, 3071, 3072, 4095, 4096, 6143, 6144, 2500, 521])
def test_every_back_end_gives_the_powers_of_gmp(bits):
    draw = random.Random(bits)
    modulus = draw.getrandbits(bits) | 1 | 1 << bits - 1
    bases = [0, 1, modulus - 1, modulus + 5, *(draw.getrandbits(2 * bits) for _ in range(7))]
    for exponent in (0, 1, 1 << 120, draw.getrandbits(300)):
        expected = [gmpy2.powmod(base, exponent, modulus) for base in bases]
        assert big_numbers.powers(bases, exponent, modulus) == expected
    for exponent in (modulus - 2, 2**bits - 1, 2**bits + 1, draw.getrandbits(bits + 10)):
        expected = [gmpy2.powmod(base, exponent, modulus) for base in bases[-2:]]
        assert big_numbers.powers(bases[-2:], exponent, modulus) == expected
    assert big_numbers.powers([2], -3, modulus) == [pow(8, -1, modulus)]


@pytest.mark.parametrize("fast", [True, False])
def test_ciphertexts_are_those_of_phe(key, fast, monkeypatch):
    if not fast:
        monkeypatch.setattr(intel, "library", lambda: None)
        monkeypatch.setattr(intel, "single_buffer_library", lambda: None)
    public = phe.PaillierPublicKey(key.public.n)
    private = phe.PaillierPrivateKey(public, key.p, key.q)
    plaintexts = [0, 0, 12345, public.n - 1]
    assert public.n.bit_length() == 3072
    for encrypt in (key.encrypt, key.public.encrypt):
        ciphertexts = encrypt(plaintexts)
        assert [private.raw_decrypt(ciphertext) for ciphertext in ciphertexts] == plaintexts
        assert len({ciphertext % public.n for ciphertext in ciphertexts}) == len(plaintexts)
    assert key.decrypt([public.raw_encrypt(plaintext) for plaintext in plaintexts]) == plaintexts


def test_numbers_out_of_range_are_refused(key):
    public = key.public
    for plaintext in (-1, public.n):
        with pytest.raises(OverflowError):
            key.encrypt([plaintext])
    for number in (0, public.n**2):
        with pytest.raises(BadCiphertextError):
            public.read(public.write([number]))
    for modulus in (b"", (public.n + 1).to_bytes(384, "little"), (12345).to_bytes(384, "little")):
        with pytest.raises(ValueError, match="modulus"):
            PublicKey.from_bytes(modulus)
    with pytest.raises(BadCiphertextError):
        packed_rows.decrypt(key, Layout.of(1, 1, 3072), public.write(key.encrypt([public.n - 1])))


@pytest.mark.parametrize(("rows", "columns"), [(1, 1), (27, 1), (5, 10), (2, 13), (2, 27), (1, 60)])
def test_masks_are_subtracted_exactly(key, rows, columns):
    layout = Layout.of(rows, columns, 3072)
    table, masks = words(rows, columns), words(rows, columns, seed=1)
    table[0, 0], masks[0, 0] = 2**64 - 1, 1  # The largest sum that a slot can see.
    returned = packed_rows.subtract_masks(key.public, layout, packed_rows.encrypt(key, layout, table), masks)
    assert len(returned) == -(-rows // layout.merged)
    assert (packed_rows.decrypt(key, layout, returned)[:rows] == table - masks).all()


@pytest.mark.parametrize("cells", [1, 2**15 - 1, 2**15, 2**23, 2**45])
def test_slots_have_room_for_the_statistical_mask_and_a_carry(cells):
    layout = Layout.of(cells, 1, 3072)
    assert 8 * layout.slot_bytes >= 64 + 40 + np.log2(cells) + 1
    assert 8 * layout.slot_bytes * layout.merged < 3072
    assert layout.merged == slots.capacity(3072, layout.slot_bytes) >= 19


def test_slot_masks_have_their_full_width(key):
    rows, columns = 4, 48
    layout, zeros = Layout.of(rows, columns, 3072), np.zeros((rows, columns), np.uint64)
    returned = packed_rows.subtract_masks(key.public, layout, packed_rows.encrypt(key, layout, zeros), zeros)
    octets = big_numbers.to_octets(key.decrypt(key.public.read(returned)), layout.width * layout.slot_bytes)
    ones = np.unpackbits(octets.reshape(-1, layout.slot_bytes), axis=1, bitorder="little").mean(axis=0)
    assert not ones[:64].any() and ones[-1] == 0
    assert len(ones[64:-1]) >= 40 + np.log2(rows * columns)
    assert (abs(ones[64:-1] - 0.5) < 0.28).all()  # Over seven deviations.


@pytest.mark.parametrize("columns", [2, 20])
def test_returned_ciphertexts_are_re_randomised(key, columns):
    """Modulo N, a ciphertext is its randomness alone, which adding a plaintext would leave as it is."""
    layout, table, public = Layout.of(3, columns, 3072), words(3, columns), key.public
    sent = packed_rows.encrypt(key, layout, table)
    first, second = (public.read(packed_rows.subtract_masks(public, layout, sent, table)) for _ in range(2))
    everything = [*public.read(sent), *first, *second]
    assert len({ciphertext % public.n for ciphertext in everything}) == len(everything)
