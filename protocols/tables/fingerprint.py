"""Tells whether a table would be read the same as before."""

import hashlib
from pathlib import Path

from protocols.tables.settings import NORMALISATION_VERSION, DataSettings
from runtime.errors import InputError


def unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"{path}: {(error.strerror or 'cannot be read').lower()}.", "check data.path.")


def file_hash(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise unreadable(path, error) from None


def fingerprint(path: Path, settings: DataSettings) -> str:
    """A hash of the file's bytes and of all that affects their reading, but not of where the file is."""
    reading = settings.model_dump_json(exclude={"path"}, exclude_defaults=True)
    return hashlib.sha256(f"{NORMALISATION_VERSION} {file_hash(path)} {reading}".encode()).hexdigest()
