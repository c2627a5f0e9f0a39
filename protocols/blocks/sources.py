"""A party's own table as jobs meet it: its file, and the version that was prepared from it."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from protocols.roles import CLIENT, PROVIDER
from protocols.tables.fingerprint import fingerprint
from protocols.tables.settings import DataSettings, Source
from runtime.config.schema import Config
from runtime.errors import BlindjoinError, InputError
from runtime.party import Party
from runtime.protocol.steps import Terms


def id_terms(config: Config) -> Terms:
    """Two sides that normalise ids differently would silently miss matches."""
    return config.section(DataSettings).terms() if config.has(DataSettings) else {}


def require_same_ids(config: Config, prepared_with: Terms) -> None:
    """The handshake compared the config's settings, and the last good version may be older than those."""
    if prepared_with != id_terms(config):
        raise BlindjoinError("its id settings changed, and no version is prepared with them yet")


def keyed_settings(config: Config) -> DataSettings:
    settings = config.section(DataSettings)
    if not settings.id:
        raise InputError(f'{config.path}: the key "data.id" is missing')
    if settings.weight is not None and config.role != CLIENT:
        raise InputError(f"{config.path}: data.weight is only for the client of a sealed join", "remove it.")
    providers = config.peers_in(PROVIDER) if config.role == CLIENT else []
    if strangers := settings.by_provider.keys() - providers:
        raise InputError(
            f'{config.path}: data.by_provider names "{min(strangers)}", which is no provider of this party',
            f"name one of: {', '.join(providers)}." if providers else "remove it.",
        )
    return settings


def settings_for_lone_provider(config: Config) -> DataSettings:
    """At the client of a job that asks one provider."""
    return keyed_settings(config).towards(config.only_peer(PROVIDER))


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
    async def of(cls, party: Party, path: Path | None = None) -> "DataFile":
        path, settings = path or data_path(party.config), keyed_settings(party.config)
        stamp = cls._stamp(path)
        return cls(path, settings, await party.workers.run(fingerprint, path, settings), stamp)

    def require_unchanged(self) -> None:
        """Call it once the file has been read, or a version could be filed under another's fingerprint."""
        if self._stamp(self.path) != self.stamp:
            raise BlindjoinError("its data file has changed since it was published", "publish it again.")
