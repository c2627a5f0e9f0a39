"""A party's small durable records, in SQLite: quotas, current versions, decisions made once."""

import contextlib
import os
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
_RESTORE = (
    "restore it from a backup, the newest: that gives back the quota and privacy budget spent since. "
    "Deleting it gives back all of both, and forgets which model is in production."
)
_ALLOW = "let this user write to the store and its files, and start again. Do not replace the ledger."
_SIGNS_OF_DAMAGE = (0, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
"""0 stands for a failure of our own checks, and the general error for a table that is missing."""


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
        self.lock = threading.RLock()
        """Whoever holds it keeps this process's other threads out, across several transactions."""
        self._opened_read_only = self._is_read_only()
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
        with self.lock:
            try:
                yield
            except (sqlite3.Error, ValueError) as error:
                detailed = getattr(error, "sqlite_errorcode", 0)
                code, read_only = detailed & 0xFF, self._opened_read_only or self._is_read_only()
                if code == sqlite3.SQLITE_FULL:
                    raise MachineError(OSError(ENOSPC, "", str(self._path))) from None
                # A wrong byte in the file's header can make SQLite call it read-only, too.
                if code in _SIGNS_OF_DAMAGE or (detailed == sqlite3.SQLITE_READONLY and not read_only):
                    raise DamagedError(self._path, _RESTORE) from None
                fault = MachineError(OSError(0, f"the ledger failed: {error}", str(self._path)))
                fault.hint = _ALLOW if read_only else None
                raise fault from None

    def _is_read_only(self) -> bool:
        paths = self._path.parent, *self._path.parent.glob(f"{self._path.name}*")  # With its journal.
        return not all(os.access(path, os.W_OK, effective_ids=True) for path in paths)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """All changes inside last, or none. Other writers wait. It must not span an `await`."""
        with self.lock:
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
        with self.lock:
            self._database.close()
