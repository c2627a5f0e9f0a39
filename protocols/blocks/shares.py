"""One side's half of a join, as it is stored: `join` writes it, and `train`, `open` and `export` read it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from protocols.tables.encoding import Encoding
from runtime.errors import InputError
from runtime.ledger import require_format
from runtime.rowfile import RowFile
from runtime.store import Draft, Item, Shelf, Store

FORMAT = 1
SIDES = ("provider", "client")


def shelf(store: Store, partner: str) -> Shelf:
    """The joins with one partner. A client's last one is the shelf's current item."""
    return store.shelf("joins", partner)


def file_of(folder: Path, side: str) -> Path:
    return folder / f"{side}.rows"


@dataclass(frozen=True)
class StoredJoin:
    item: Item

    def __post_init__(self) -> None:
        require_format(self.item.facts["format"], FORMAT, self.item.path)

    @classmethod
    def commit(
        cls, draft: Draft, join: str, version: str, matches: int, encoding: dict[str, Any]
    ) -> "StoredJoin":
        facts = {"format": FORMAT, "version": version, "matches": matches, "encoding": encoding}
        return cls(draft.commit(join, facts))

    @classmethod
    def last(cls, store: Store, provider: str) -> "StoredJoin":
        item = shelf(store, provider).current()
        if item is None:
            raise InputError(f"{store.root} holds no join with {provider}", "run the job join first.")
        return cls(item)

    @property
    def id(self) -> str:
        """The same on both sides."""
        return self.item.name

    @property
    def version(self) -> str:
        return str(self.item.facts["version"])

    @property
    def matches(self) -> int:
        return int(self.item.facts["matches"])

    @property
    def encoding(self) -> Encoding:
        """That of this side's own columns. The other side's is never known here."""
        return Encoding.model_validate(self.item.facts["encoding"])

    def columns_of(self, side: str) -> RowFile:
        """This party's shares of one side's columns, a row for each match."""
        return RowFile(file_of(self.item.path, side))
