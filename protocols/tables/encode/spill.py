"""Keeps a table's parsed cells between passes: in memory while they are few, else in an unlinked file."""

import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

IN_MEMORY_BYTES = 2**25


class Spill:
    def __init__(self, scratch: Path) -> None:
        scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES, dir=str(scratch))  # noqa: SIM115
        self._offsets: list[int] = []
        self._lock = threading.Lock()
        self.close = self._file.close

    def append(self, array: NDArray[Any]) -> None:
        self._offsets.append(self._file.tell())
        np.save(self._file, array)

    def __iter__(self) -> Iterator[NDArray[Any]]:
        for offset in self._offsets:
            with self._lock:
                self._file.seek(offset)
                array = np.load(self._file)
            yield array
