"""A party's private state: shelves of items, each a folder that appears whole or not at all.

Calls block: make them through `party.workers.run`.
"""

import contextlib
import errno
import fcntl
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from runtime.config.schema import NAME_PATTERN
from runtime.errors import DamagedError, RefusedError, StaleError
from runtime.store.files import open_private, private_folder, sync
from runtime.store.ledger import Ledger, with_checksum, without_checksum
from runtime.store.migrations import Document, Migration, Stored, migrated
from runtime.store.rowfile import RowFile

MIGRATIONS: list[Migration] = []
VERSIONS, UNFINISHED = "versions", "unfinished"
_MANIFEST = "manifest"
S = TypeVar("S", bound=Stored)


def new_token() -> str:
    return secrets.token_hex(16)


def _safe(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise RefusedError("a name may hold only letters, digits, - and _")
    return name


def _manifest(name: str, created: float, facts: Stored) -> bytes:
    return with_checksum({"format": len(MIGRATIONS) + 1, "created": created, "facts": facts.document()}, name)


@contextlib.contextmanager
def _locked(folder: Path, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class Item:
    path: Path
    created: float
    document: Document
    """What its job stored beside the array files. It may hold keys, so it is never logged."""

    @property
    def name(self) -> str:
        return self.path.name

    @classmethod
    def read(cls, path: Path) -> "Item":
        try:
            manifest = without_checksum((path / _MANIFEST).read_bytes(), path.name)
        except (FileNotFoundError, ValueError):
            raise DamagedError(path / _MANIFEST) from None
        manifest = migrated(manifest, manifest["format"], MIGRATIONS, path)
        return cls(path, manifest["created"], manifest["facts"])

    def facts(self, kind: type[S]) -> S:
        return kind.parse(self.document, self.path)

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Meanwhile, no process of this party discards it."""
        try:
            with _locked(self.path, fcntl.LOCK_SH):
                yield
        except FileNotFoundError:
            if self.path.is_dir():
                raise
            raise StaleError("what the session needs has just been removed; run again") from None

    def verify(self) -> None:
        for path in self.path.glob("*.rows"):
            with RowFile(path) as file:
                for _ in file.blocks():
                    pass


@dataclass(frozen=True)
class Draft:
    """A folder to write `*.rows` files into, which no reader sees before `commit`."""

    path: Path
    shelf: "Shelf"

    def commit(self, name: str, facts: Stored | None = None) -> Item:
        target = private_folder(self.shelf.path) / _safe(name)
        with open(self.path / _MANIFEST, "xb", opener=open_private) as file:
            file.write(_manifest(name, time.time(), facts or Stored()))
        for path in (*self.path.iterdir(), self.path):
            sync(path)
        try:
            self.path.rename(target)
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                raise RefusedError("that id was used before") from None
            raise
        sync(self.shelf.path)
        return Item.read(target)


@dataclass(frozen=True)
class Shelf:
    store: "Store"
    path: Path

    @contextlib.contextmanager
    def draft(self) -> Iterator[Draft]:
        path = private_folder(self.store.scratch / new_token())
        try:
            yield Draft(path, self)
        finally:
            # After an abort a thread may still be committing. Whichever renames first has the whole folder.
            with contextlib.suppress(OSError):
                path = path.rename(path.with_suffix(".dropped"))
            shutil.rmtree(path, ignore_errors=True)

    def add(self, name: str, facts: Stored | None = None) -> Item:
        """An item of facts alone."""
        with self.draft() as draft:
            return draft.commit(name, facts)

    def names(self) -> list[str]:
        return [path.name for path in self.path.glob("*")]

    def get(self, name: str) -> Item | None:
        path = self.path / _safe(name)
        return Item.read(path) if path.is_dir() else None

    def all(self) -> list[Item]:
        """Oldest first. A damaged item is set aside and left out."""
        items = []
        for name in self.names():
            with self.store.setting_aside():
                items.append(Item.read(self.path / name))
        return sorted(items, key=lambda item: item.created)

    def sound(self, name: str) -> Item | None:
        """The item if every byte of it is right. If not, it is set aside."""
        with self.store.setting_aside():
            if item := self.get(name):
                item.verify()
            return item
        return None

    @property
    def _current_key(self) -> str:
        return f"current/{self.path.relative_to(self.store.root).as_posix()}"

    def current(self) -> Item | None:
        name = self.store.ledger.get(self._current_key)
        return self.get(name) if name else None

    def make_current(self, item: Item) -> None:
        self.store.ledger.put(self._current_key, item.name)

    def remove(self, name: str) -> None:
        with self.draft() as bin_, contextlib.suppress(FileNotFoundError):
            (self.path / _safe(name)).rename(bin_.path / name)

    def discard(self, name: str) -> None:
        """Remove an item, unless it is held."""
        free = _locked(self.path / _safe(name), fcntl.LOCK_EX | fcntl.LOCK_NB)
        with contextlib.suppress(BlockingIOError, FileNotFoundError), self.draft() as bin_, free:
            (self.path / name).rename(bin_.path / name)

    def keep_only(self, names: Iterable[str]) -> None:
        for name in set(self.names()) - set(names):
            self.discard(name)


class Store(contextlib.AbstractContextManager["Store"]):
    def __init__(self, root: Path, log: Any) -> None:
        self.root = private_folder(root)
        self.scratch = private_folder(root / "scratch")
        self._log = log
        self._users = os.open(self.scratch, os.O_RDONLY)
        try:
            with contextlib.suppress(BlockingIOError):
                # Only a store's sole user may take what is in scratch for the remains of a crash.
                fcntl.flock(self._users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                for path in self.scratch.iterdir():
                    shutil.rmtree(path, ignore_errors=True)
            fcntl.flock(self._users, fcntl.LOCK_SH)
            self.ledger = Ledger(root / "ledger.sqlite")
        except BaseException:
            os.close(self._users)
            raise

    def shelf(self, *names: str) -> Shelf:
        return Shelf(self, self.root.joinpath("items", *map(_safe, names)))

    def versions(self, job: str) -> Shelf:
        """Where a service keeps what it published for a job. `status` and `remove` look here."""
        return self.shelf(VERSIONS, job)

    def bytes_of(self, peer: str) -> int:
        """Of the items on all shelves that bear this peer's name."""
        kinds = [kind for kind in self.root.glob("items/*") if kind.name not in (VERSIONS, UNFINISHED)]
        shelves = [kind / _safe(peer) for kind in (*kinds, *self.root.glob(f"items/{UNFINISHED}/*"))]
        size = 0
        for folder, _, names in (entry for shelf in shelves for entry in os.walk(shelf)):
            with contextlib.suppress(FileNotFoundError):  # It has just been removed.
                size += sum(Path(folder, name).stat().st_size for name in names)
        return size

    def set_aside(self, error: DamagedError) -> None:
        """Move a damaged item to `damaged/`, where nothing is lost and nothing reads it."""
        item = error.path.parent
        if item.is_relative_to(self.root / "items"):
            self._log.warning("damaged item set aside", cause=error.message)
            with contextlib.suppress(FileNotFoundError):
                item.rename(private_folder(self.root / "damaged") / f"{item.name}-{new_token()[:8]}")

    @contextlib.contextmanager
    def setting_aside(self) -> Iterator[None]:
        try:
            yield
        except DamagedError as error:
            self.set_aside(error)

    def close(self) -> None:
        self.ledger.close()
        os.close(self._users)

    def __exit__(self, *_details: object) -> None:
        self.close()


@contextlib.contextmanager
def holding(items: Iterable[Item]) -> Iterator[None]:
    with contextlib.ExitStack() as held:
        for item in items:
            held.enter_context(item.held())
        yield
