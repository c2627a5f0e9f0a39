"""Keeps a table's parsed cells between passes: in memory while they are few, else in an unlinked file."""

import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

IN_MEMORY_BYTES = 2**25


class Spill:
    def __init__(self, scratch: Path) -> None:
        scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES, dir=str(scratch))  # noqa: SIM115
        self._shapes: list[tuple[int, ...]] = []
        self._lock = threading.Lock()

    def append(self, values: NDArray[np.float64]) -> None:
        self._shapes.append(values.shape)
        if values.size:
            self._file.write(np.ascontiguousarray(values).data)

    def runs(self, keep: NDArray[np.bool_]) -> Iterator[NDArray[np.float64]]:
        """What was appended, as (columns, rows), less the rows that `keep` rules out."""
        offset = row = 0
        for shape in self._shapes:
            values = np.empty(shape)
            if values.size:
                with self._lock:
                    self._file.seek(offset)
                    offset += self._file.readinto(values.data)
            if not (kept := keep[row : row + shape[1]]).all():
                values = values.compress(kept, axis=1)
            row += shape[1]
            if values.shape[1]:
                yield values

    def close(self) -> None:
        self._file.close()
