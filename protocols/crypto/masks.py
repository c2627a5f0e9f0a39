"""Row masks: G expands a row's seed to its mask. A row's seed is derived from a key and its position."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Words
from protocols.crypto.block_cipher import BlockCipher

Positions = NDArray[np.integer]


class RowMasks(Protocol):
    @property
    def correction_words(self) -> int:
        """The size of one row's correction."""

    def expand(self, key: bytes, positions: Positions) -> Words:
        """G(s) for the seeds s at these positions."""

    def correction(self, base_key: bytes, base: Positions, session_key: bytes, session: Positions) -> Words:
        """What moves a share from under G(s) to under G(t), for base seeds s and session seeds t."""

    def difference(self, correction: Words) -> Words:
        """G(s) - G(t), from a correction."""


@dataclass(frozen=True)
class AesMasks:
    """Exact: word pair j of the row at position i is AES(key, (i, j))."""

    columns: int

    @property
    def correction_words(self) -> int:
        return self.columns

    def expand(self, key: bytes, positions: Positions) -> Words:
        pairs = (self.columns + 1) // 2
        counters = np.empty((len(positions), pairs, 2), np.uint64)
        counters[:, :, 0] = positions[:, None]
        counters[:, :, 1] = np.arange(pairs)
        return BlockCipher(key).permute(counters).reshape(len(positions), 2 * pairs)[:, : self.columns]

    def correction(self, base_key: bytes, base: Positions, session_key: bytes, session: Positions) -> Words:
        return self.expand(base_key, base) - self.expand(session_key, session)

    def difference(self, correction: Words) -> Words:
        return correction
