"""AES as a permutation of pairs of words."""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

_SLACK_WORDS = 2  # `update_into` wants room for one block more than it writes.


class BlockCipher:
    """For one thread at a time."""

    def __init__(self, key: bytes) -> None:
        # ECB is the bare permutation. Callers give it counters or tweaked keys, never data.
        self._cipher = Cipher(algorithms.AES(key), modes.ECB()).encryptor()

    def permute(self, blocks: NDArray[np.uint64]) -> NDArray[np.uint64]:
        result = np.empty(blocks.size + _SLACK_WORDS, np.uint64)
        self._cipher.update_into(blocks.reshape(-1).view(np.uint8).data, result.view(np.uint8).data)
        return result[: blocks.size].reshape(blocks.shape)
