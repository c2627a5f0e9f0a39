"""Encrypting and decrypting a round's sums on all cores."""

import numpy as np

from protocols.aggregate.steps import Job
from protocols.blocks.paillier_keys import POWER_S
from protocols.crypto import summing
from protocols.crypto.paillier import Ciphertexts, PublicKey
from protocols.crypto.summing import SLOTS, Integers
from runtime.party import Party

# Understated (a modular power takes twice POWER_S): threads run these in parallel, so few need no processes.
_COST_S = POWER_S / 8


async def encrypt(party: Party, job: Job, secret: bytes, round_number: int, entries: Integers) -> Ciphertexts:
    key, label = PublicKey.from_bytes(job.modulus), job.label(round_number)
    count = summing.ciphertext_count(len(entries))
    calls = (
        (key, secret, label, index, entries[index * SLOTS :][:SLOTS], job.seats) for index in range(count)
    )
    return np.concatenate([part async for part in party.workers.map(summing.encrypt, calls, count * _COST_S)])


async def decrypt(
    party: Party, job: Job, secret_sum: bytes, round_number: int, uploads: Ciphertexts
) -> Integers:
    key, label, count = PublicKey.from_bytes(job.modulus), job.label(round_number), uploads.shape[1]
    calls = (
        (key, secret_sum, label, index, uploads[:, index : index + 1], job.seats) for index in range(count)
    )
    return np.concatenate([part async for part in party.workers.map(summing.decrypt, calls, count * _COST_S)])
