"""Files that only their owner can read, and that appear whole or not at all."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def open_folder(path: Path) -> None:
    """Each missing folder is as open as the one that it is made in, so that other users keep their way."""
    if not path.is_dir():
        open_folder(path.parent)
        path.mkdir(mode=path.parent.stat().st_mode & 0o055 | 0o700, exist_ok=True)


def private_folder(path: Path) -> Path:
    if not path.is_dir():
        open_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def open_private(path: str, flags: int) -> int:
    """An `opener` for the built-in `open`."""
    return os.open(path, flags, 0o600)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A private file that takes the place of `path` once the block has ended well."""
    descriptor, name = tempfile.mkstemp(dir=private_folder(path.parent), prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def write_private(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def write_json(path: Path, value: object) -> None:
    write_private(path, (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode())
