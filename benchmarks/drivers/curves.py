# /// script
# dependencies = ["coincurve==21.0.0", "cryptography==51.0.1", "pycryptodome==4.8.1", "pynacl==1.6.2"]
# ///
"""What one multiplication costs in each library that could serve without `fast`: `uv run curves.py`.

Each takes a point as bytes and gives bytes, as a session needs. It prints the time of a call on one thread,
and with a thread for each core. That is less only if the library frees the interpreter's lock.
"""

import os
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import coincurve
from Crypto.Protocol import DH
from cryptography.hazmat.primitives.asymmetric import ec, x25519
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from nacl import bindings as sodium

POINTS, REPEATS = 200, 9
SCALAR = secrets.token_bytes(32)
SEEDS = [secrets.token_bytes(32) for _ in range(POINTS)]
MONTGOMERY = list(map(sodium.crypto_scalarmult_base, SEEDS))


def x25519_in_cryptography():
    key, load = x25519.X25519PrivateKey.from_private_bytes(SCALAR), x25519.X25519PublicKey.from_public_bytes
    return MONTGOMERY, lambda point: key.exchange(load(point))


def x25519_in_libsodium():
    return MONTGOMERY, lambda point: sodium.crypto_scalarmult(SCALAR, point)


def x25519_in_pycryptodome():
    key, load = DH.import_x25519_private_key(SCALAR), DH.import_x25519_public_key
    return MONTGOMERY, lambda point: DH.key_agreement(static_priv=key, static_pub=load(point), kdf=bytes)


def edwards25519_in_libsodium():
    """With its check of the point."""
    points = list(map(sodium.crypto_scalarmult_ed25519_base, SEEDS))
    return points, lambda point: sodium.crypto_scalarmult_ed25519(SCALAR, point)


def map_to_the_curve_in_libsodium():
    """In place of a multiplication. It is not the map of RFC 9380."""
    return SEEDS, sodium.crypto_core_ed25519_from_uniform


def check_of_a_point_in_libsodium():
    return list(map(sodium.crypto_scalarmult_ed25519_base, SEEDS)), sodium.crypto_core_ed25519_is_valid_point


def p256_in_cryptography():
    """With its check of the point."""
    curve, load = ec.SECP256R1(), ec.EllipticCurvePublicKey.from_encoded_point
    key, *others = (ec.generate_private_key(curve) for _ in range(1 + POINTS))
    points = [own.public_key().public_bytes(Encoding.X962, PublicFormat.CompressedPoint) for own in others]
    return points, lambda point: key.exchange(ec.ECDH(), load(curve, point))


def secp256k1_in_coincurve():
    """With its check of the point."""
    points = [coincurve.PublicKey.from_secret(seed).format() for seed in SEEDS]
    return points, lambda point: coincurve.PublicKey(point).multiply(SCALAR).format()


def microseconds(points, function, threads):
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(REPEATS):
            start = time.perf_counter()
            list(pool.map(lambda _: list(map(function, points)), range(threads)))
            times.append(time.perf_counter() - start)
    return 1e6 * min(times) / (threads * len(points))


if __name__ == "__main__":
    alike = x25519_in_cryptography, x25519_in_libsodium, x25519_in_pycryptodome
    if len({library()[1](MONTGOMERY[0]) for library in alike}) > 1:
        raise SystemExit("the libraries' X25519 differ")
    print(f"| Work | One thread | {os.cpu_count()} threads |\n|---|---|---|")
    for work in (
        *alike,
        edwards25519_in_libsodium,
        p256_in_cryptography,
        secp256k1_in_coincurve,
        map_to_the_curve_in_libsodium,
        check_of_a_point_in_libsodium,
    ):
        one, each = (microseconds(*work(), threads) for threads in (1, os.cpu_count()))
        print(f"| {work.__name__.replace('_', ' ')} | {one:.1f} µs | {each:.1f} µs |", flush=True)
