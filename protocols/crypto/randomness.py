"""Every secret, mask and permutation starts here: `secrets`, or AES keyed from it."""

import math
import secrets

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

SEED_BYTES = 32
_ZEROS = memoryview(bytes(1 << 17))


def fresh_seed() -> bytes:
    return secrets.token_bytes(SEED_BYTES)


class Stream:
    """The AES-CTR key stream of a seed. Streams with different `label`s are independent."""

    def __init__(self, seed: bytes, label: int = 0) -> None:
        counter = label.to_bytes(8, "big") + bytes(8)
        self._cipher = Cipher(algorithms.AES(seed), modes.CTR(counter)).encryptor()

    def fill(self, target: NDArray[np.uint8]) -> None:
        """Overwrite a flat, contiguous array with the next bytes."""
        view = target.data
        for start in range(0, len(view), len(_ZEROS)):
            piece = view[start : start + len(_ZEROS)]
            self._cipher.update_into(_ZEROS[: len(piece)], piece)

    def octets(self, *shape: int) -> NDArray[np.uint8]:
        result = np.empty(math.prod(shape), np.uint8)
        self.fill(result)
        return result.reshape(shape)

    def words(self, *shape: int) -> NDArray[np.uint64]:
        return self.octets(8 * math.prod(shape)).view(np.uint64).reshape(shape)


def random_permutation(size: int, stream: Stream | None = None) -> NDArray[np.int64]:
    """A uniform permutation: the order of random keys, drawn again if any two tie."""
    stream = stream or Stream(fresh_seed())
    while True:
        keys = stream.words(size)
        order = np.argsort(keys)
        keys.sort()
        if not (keys[1:] == keys[:-1]).any():
            return order
