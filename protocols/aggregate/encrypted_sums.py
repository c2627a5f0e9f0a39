"""Encrypting and decrypting a round's sums on all cores."""

import numpy as np

from protocols.aggregate.steps import Job
from protocols.blocks.paillier_keys import POWER_S
from protocols.crypto import summing
from protocols.crypto.paillier import Ciphertexts, PublicKey
from protocols.crypto.summing import SLOTS, Integers
from runtime.party import Party

_RUN = 100
"""Ciphertexts that share their squarings. One run stays on a thread, and more go to processes."""


def _runs(count: int) -> tuple[range, int, float]:
    """Where each starts, their length, and the cost of all."""
    length = -(-count // -(-count // _RUN))
    return range(0, count, length), length, (count > _RUN) * count * POWER_S / 3


async def encrypt(party: Party, job: Job, secret: bytes, round_number: int, entries: Integers) -> Ciphertexts:
    key, label = PublicKey.from_bytes(job.modulus), job.label(round_number)
    starts, length, cost_s = _runs(summing.ciphertext_count(len(entries)))
    calls = (
        (key, secret, label, first, entries[first * SLOTS :][: length * SLOTS], job.seats, job.first_release)
        for first in starts
    )
    return np.concatenate([part async for part in party.workers.map(summing.encrypt, calls, cost_s)])


async def decrypt(
    party: Party, job: Job, secret_sum: bytes, round_number: int, uploads: Ciphertexts
) -> Integers:
    key, label = PublicKey.from_bytes(job.modulus), job.label(round_number)
    starts, length, cost_s = _runs(uploads.shape[1])
    calls = (
        (key, secret_sum, label, first, uploads[:, first : first + length], job.seats, job.first_release)
        for first in starts
    )
    return np.concatenate([part async for part in party.workers.map(summing.decrypt, calls, cost_s)])
