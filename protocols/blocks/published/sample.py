"""One row for each id whose hash is below a limit. So two versions' samples hold the same people."""

import polars as pl

from protocols.blocks.published.layout import ID
from protocols.tables.settings import DataSettings

MAX_IDS, MIN_IDS = 20_000, 2_000
NO_LIMIT = 2**64 - 1
_CELLS = 2**20


def sampled(frame: pl.DataFrame, seed: int, limit: int) -> pl.DataFrame:
    return frame.filter(frame[ID].hash(seed) <= limit)


class Sampler:
    def __init__(self, seed: int, settings: DataSettings, limit: int = NO_LIMIT) -> None:
        self.limit = limit
        self._seed, self._settings = seed, settings
        self._held: list[pl.DataFrame] = []

    def add(self, frame: pl.DataFrame) -> None:
        self._held.append(sampled(frame, self._seed, self.limit))
        if sum(own.height for own in self._held) > 2 * self._size:
            self.frame()

    @property
    def _size(self) -> int:
        return min(MAX_IDS, max(MIN_IDS, _CELLS // self._held[0].width))

    def frame(self) -> pl.DataFrame:
        """The sample so far. The limit falls as far as its size requires."""
        last = self._settings.duplicates == "last"
        frame = pl.concat(self._held).unique(ID, keep="last" if last else "first", maintain_order=True)
        if frame.height > self._size:
            hashes = frame[ID].hash(self._seed)
            self.limit = hashes.sort()[self._size - 1]
            frame = frame.filter(hashes <= self.limit)
        self._held = [frame]
        return frame
