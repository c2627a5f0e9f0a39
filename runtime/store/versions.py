"""What a service has published, and which earlier versions it keeps. Calls that change anything block."""

import threading
from collections.abc import Callable, Sequence
from functools import cached_property

from runtime.errors import StaleError
from runtime.store.migrations import Stored
from runtime.store.store import VERSIONS, Item, Shelf, Store

Release = dict[str, dict[str, list[str]]]
"""All that is served at one moment. For each job and subject, its items, as paths under `items/`."""
_KEY = "releases"


class _History(Stored):
    releases: list[Release]
    """The current one is last."""


def _paths(*releases: Release) -> set[str]:
    return {path for release in releases for job in release.values() for own in job.values() for path in own}


class Versions:
    def __init__(self, store: Store) -> None:
        self._store, self._items = store, store.root / "items"
        self._lock = threading.Lock()
        self.switches = 0

    @cached_property
    def _history(self) -> list[Release]:
        if stored := self._store.ledger.get(_KEY):
            return _History.parse(stored, self._store.root / _KEY).releases
        # A store of format 1 has versions but no releases. They are retained as one.
        return [{"": {"": sorted(self._on_shelves())}}]

    @property
    def current(self) -> Release:
        return self._history[-1]

    def path_of(self, item: Item) -> str:
        return item.path.relative_to(self._items).as_posix()

    def is_current(self, item: Item) -> bool:
        return self.path_of(item) in _paths(self.current)

    def items(self, job: str, subject: str = "") -> list[Item]:
        """What is served for a subject. Empty if nothing is."""
        paths = [self._items / path for path in self.current.get(job, {}).get(subject, [])]
        if not all(path.is_dir() for path in paths):
            raise StaleError(f"it has no prepared version for {job}; its log says why")
        return list(map(Item.read, paths))

    def switch(self, release: Release, retained: int) -> None:
        """Serve `release` from now on. It is one write, so every job switches or none does."""
        with self._lock:
            before = self._history
            self._save((before + [release] * (release != self.current))[-retained:])
            self.switches += 1
        if self._history != before:  # A mere restart must spare what an interrupted attempt left.
            self.sweep()

    def amend(
        self,
        switches: int,
        job: str,
        subject: str,
        items: Sequence[Item],
        staying: Callable[[list[str]], list[str]],
    ) -> None:
        """Add what was prepared on demand, unless there has been a switch since. Other subjects may go."""
        with self._lock:
            before = self.current
            if switches == self.switches:
                own = {**before[job], subject: list(map(self.path_of, items))}
                self._save(
                    [*self._history[:-1], {**before, job: {name: own[name] for name in staying(list(own))}}]
                )
        self._discard(_paths(before))

    def sweep(self) -> None:
        """Remove every version that no retained release names. Not while a publication is preparing."""
        self._discard(self._on_shelves())

    def _discard(self, paths: set[str]) -> None:
        for path in paths:
            with self._lock:
                if path not in _paths(*self._history):
                    Shelf(self._store, (self._items / path).parent).discard((self._items / path).name)

    def _on_shelves(self) -> set[str]:
        return {path.relative_to(self._items).as_posix() for path in self._items.glob(f"{VERSIONS}/*/*")}

    def _save(self, history: list[Release]) -> None:
        self._store.ledger.put(_KEY, _History(releases=history).document())
        self._history = history
