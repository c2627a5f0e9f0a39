"""What the parties that use Paillier share: making a key, taking a peer's, and the cost of the work."""

import contextlib
from collections.abc import Iterator

from protocols.crypto import paillier
from protocols.crypto.paillier import BadCiphertextError, PrivateKey, PublicKey
from runtime.errors import ProtocolError, RefusedError
from runtime.party import Party

POWER_S = 0.04
"""Roughly, the CPU time of one r^N mod N^2."""
_KEY_S = 1.0


async def fresh_key(party: Party, bits: int) -> PrivateKey:
    """In a worker process, since the search for primes holds the interpreter's lock."""
    [key] = [key async for key in party.workers.map(paillier.generate_key, [(bits,)], _KEY_S)]
    return key


def accept_key(modulus: bytes, least_bits: int, peer: str) -> PublicKey:
    try:
        key = PublicKey.from_bytes(modulus)
    except ValueError:
        raise ProtocolError(f"{peer} sent a number that is no Paillier modulus") from None
    if key.bits < least_bits:
        raise RefusedError(
            f"the {peer}'s Paillier key has {key.bits} bits, and it accepts none below {least_bits}"
        )
    return key


@contextlib.contextmanager
def rejecting_bad_ciphertexts(peer: str) -> Iterator[None]:
    try:
        yield
    except BadCiphertextError:
        raise ProtocolError(f"{peer} sent a ciphertext that does not fit the key") from None
