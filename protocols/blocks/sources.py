"""A party's own table as jobs meet it: its file, and the version that was prepared from it."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from protocols.tables.fingerprint import fingerprint
from protocols.tables.settings import DataSettings, Source
from runtime.config import Config
from runtime.errors import BlindjoinError, InputError
from runtime.party import Party
from runtime.steps import Terms
from runtime.store import Item, Shelf


def id_terms(config: Config) -> Terms:
    """Two sides that normalise ids differently would silently miss matches."""
    return config.section(DataSettings).terms() if config.has(DataSettings) else {}


def keyed_settings(config: Config) -> DataSettings:
    settings = config.section(DataSettings)
    if not settings.id:
        raise InputError(f'{config.path}: the key "data.id" is missing')
    return settings


def data_path(config: Config) -> Path:
    path = config.section(DataSettings).path
    if path is None:
        raise InputError(f'{config.path}: the key "data.path" is missing')
    return path


def own_table(party: Party) -> Source:
    """The table of a client or owner."""
    table: Source = data_path(party.config) if party.given_table is None else party.given_table
    return table


@dataclass(frozen=True)
class DataFile:
    """A provider's file at one moment."""

    path: Path
    settings: DataSettings
    fingerprint: str
    stamp: tuple[int, ...]

    @staticmethod
    def _stamp(path: Path) -> tuple[int, ...]:
        with contextlib.suppress(OSError):
            status = path.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns
        return ()

    @classmethod
    async def of(cls, party: Party) -> "DataFile":
        path, settings = data_path(party.config), keyed_settings(party.config)
        stamp = cls._stamp(path)
        return cls(path, settings, await party.workers.run(fingerprint, path, settings), stamp)

    @classmethod
    async def to_publish(cls, party: Party, job: str) -> "DataFile":
        data = await cls.of(party)
        party.publisher.require_released(job, data.fingerprint)
        return data

    def require_unchanged(self) -> None:
        """Call it once the file has been read, or a version could be filed under another's fingerprint."""
        if self._stamp(self.path) != self.stamp:
            raise BlindjoinError("its data file changed while it was being read", "publish it again.")


def find_version(shelf: Shelf, recipe: object) -> Item | None:
    """The sound version whose `recipe` fact is this one: the data and settings that it was made from."""
    names = [item.name for item in shelf.all() if item.facts["recipe"] == recipe]
    return shelf.sound(names[-1]) if names else None


def require_same_ids(config: Config, version: Item) -> None:
    """The handshake compared the config's settings, and the last good version may be older than those."""
    if version.facts["id_terms"] != id_terms(config):
        raise BlindjoinError("its id settings changed, and no version is prepared with them yet")
