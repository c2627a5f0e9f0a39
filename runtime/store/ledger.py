"""A party's small durable records, in SQLite: quotas, current versions, decisions made once."""

import contextlib
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterator
from errno import ENOSPC
from pathlib import Path
from typing import Any

import msgpack

from runtime.errors import DamagedError, MachineError
from runtime.store.migrations import migrated

MIGRATIONS: list[Callable[["Ledger", Path], "Ledger"]] = []
"""Each rewrites records in place. They last together with the new format's number, or not at all."""
_RESTORE = "restore it from a backup. Deleting it loses no version, share or model, but resets all quotas."


def with_checksum(value: object, place: str) -> bytes:
    packed: bytes = msgpack.packb(value)
    return packed + zlib.crc32(place.encode() + packed).to_bytes(4, "little")


def without_checksum(data: object, place: str) -> Any:
    """Raises ValueError unless `data` is what `with_checksum` gave for this place."""
    if (
        not isinstance(data, bytes)
        or zlib.crc32(place.encode() + data[:-4]).to_bytes(4, "little") != data[-4:]
    ):
        raise ValueError("wrong checksum")
    return msgpack.unpackb(data[:-4])


class Ledger:
    """Calls block, and may come from any thread."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.RLock()
        if not path.exists():
            self._create()
        with self._guard():
            self._database = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
            self._database.execute("PRAGMA journal_mode = TRUNCATE")
            self._database.execute("PRAGMA secure_delete = ON")
            # SQLite has no checksums, and a lost record would silently give quota back.
            if self._database.execute("PRAGMA integrity_check").fetchone() != ("ok",):
                raise ValueError("inconsistent")
            records = self._database.execute("SELECT key, value FROM records").fetchall()
            header = {key: without_checksum(value, str(key)) for key, value in records}.get("header")
            if header is None:
                raise ValueError("no header")
            if header["records"] != len(records):
                raise ValueError("a record is lost")
        if header["format"] != len(MIGRATIONS) + 1:
            with self.transaction():
                migrated(self, self.get("header")["format"], MIGRATIONS, path)
                self.put("header", {**self.get("header"), "format": len(MIGRATIONS) + 1})

    def _create(self) -> None:
        """Built aside, so that an empty or headless ledger always means damage."""
        draft = self._path.with_name(f".ledger-{threading.get_native_id()}")
        draft.unlink(missing_ok=True)
        draft.touch(0o600)
        try:
            with self._guard(), contextlib.closing(sqlite3.connect(draft)) as database, database:
                database.execute("CREATE TABLE records (key TEXT PRIMARY KEY, value BLOB NOT NULL)")
                header = with_checksum({"format": len(MIGRATIONS) + 1, "records": 1}, "header")
                database.execute("INSERT INTO records VALUES ('header', ?)", (header,))
            with contextlib.suppress(FileExistsError):
                self._path.hardlink_to(draft)
        finally:
            draft.unlink()

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.Error, ValueError) as error:
                code = getattr(error, "sqlite_errorcode", 0) & 0xFF
                if code == sqlite3.SQLITE_FULL:
                    raise MachineError(OSError(ENOSPC, "", str(self._path))) from None
                if code in (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN):
                    raise MachineError(OSError(0, f"the ledger failed: {error}", str(self._path))) from None
                raise DamagedError(self._path, _RESTORE) from None

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """All changes inside last, or none. Other writers wait. It must not span an `await`."""
        with self._lock:
            if self._database.in_transaction:
                yield
                return
            with self._guard():
                self._database.execute("BEGIN IMMEDIATE")
            try:
                yield
                with self._guard():
                    self._database.commit()
            finally:
                self._database.rollback()

    def get(self, key: str) -> Any:
        with self._guard():
            row = self._database.execute("SELECT value FROM records WHERE key = ?", (key,)).fetchone()
            return without_checksum(row[0], key) if row else None

    def put(self, key: str, value: object) -> None:
        with self.transaction(), self._guard():
            if self.get(key) is None:
                header = self.get("header")
                self.put("header", {**header, "records": header["records"] + 1})
            self._database.execute("REPLACE INTO records VALUES (?, ?)", (key, with_checksum(value, key)))

    def close(self) -> None:
        with self._lock:
            self._database.close()
