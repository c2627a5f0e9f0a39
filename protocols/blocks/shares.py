"""One side's half of a join, as it is stored: `join` writes it, and `train`, `open` and `export` read it."""

from pathlib import Path

from protocols.tables.encode.encoding import Encoding
from runtime.errors import InputError
from runtime.store.migrations import Stored
from runtime.store.rowfile import RowFile
from runtime.store.store import Item, Shelf, Store

SIDES = ("provider", "client")


def shelf(store: Store, partner: str) -> Shelf:
    """The joins with one partner. A client's last one is the shelf's current item."""
    return store.shelf("joins", partner)


def file_of(folder: Path, side: str) -> Path:
    return folder / f"{side}.rows"


class JoinFacts(Stored):
    version: str
    matches: int
    encoding: Encoding
    """That of this side's own columns. The other side's is never known here."""


class StoredJoin:
    def __init__(self, item: Item) -> None:
        facts = item.facts(JoinFacts)
        self.item = item
        self.id = item.name
        """The same on both sides."""
        self.version, self.matches, self.encoding = facts.version, facts.matches, facts.encoding

    @classmethod
    def last(cls, store: Store, provider: str) -> "StoredJoin":
        item = shelf(store, provider).current()
        if item is None:
            raise InputError(f"{store.root} holds no join with {provider}", "run the job join first.")
        return cls(item)

    def columns_of(self, side: str) -> RowFile:
        """This party's shares of one side's columns, a row for each match."""
        return RowFile(file_of(self.item.path, side))
