"""One side's stored shares of a join. `join` writes them, for `profile`, `train`, `open` and `export`."""

import hashlib
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from protocols.blocks.marks import MOST_MARKS, Segments, Units
from protocols.roles import CLIENT, CLOUD, PROVIDER
from protocols.tables.encode.encoding import Encoding
from runtime.config.schema import Config
from runtime.errors import InputError, RefusedError
from runtime.session import Session
from runtime.store.migrations import Document, Facts, Stored
from runtime.store.rowfile import RowFile, read_rows
from runtime.store.store import Item, Shelf, Store

PRESENT, BINS, MARKS = "-present", "-bins", "-marks"
OWN_VALUES, OWN_MARKS, SLOTS = "own-values.rows", "own-marks.rows", "slots.rows"
Keep = Literal["matched", "all"]


def filed_under(config: Config) -> str:
    """The partner under which a client files its joins and models: one name for each set of providers."""
    names = sorted(config.peers_in(PROVIDER)) or [config.only_peer(PROVIDER)]
    if len(names) == 1:
        return names[0]
    return f"{'-'.join(names)[:55]}-{hashlib.sha256(' '.join(names).encode()).hexdigest()[:8]}"


def other_sides(session: Session) -> dict[str, str]:
    return {seat: name for seat, name in session.peers.items() if seat != CLOUD}


def shelf(store: Store, partner: str) -> Shelf:
    """The joins with one partner. A client's last one is the shelf's current item."""
    return store.shelf("joins", partner)


def file_of(folder: Path, side: str, part: str = "") -> Path:
    return folder / f"{side}{part}.rows"


def _without_fillers(facts: Document, _path: Path) -> Document:
    return {**facts, "rows": facts["matches"]}


class TableFacts(Facts):
    """Which table a client joined."""

    source: str
    rows: int
    sha256: str | None
    """Of its file, if it was one."""
    settings: dict[str, Any]
    """Those under `data` that were set."""


class JoinFacts(Stored):
    migrations = (_without_fillers,)

    version: str
    """Of the provider's data. At the client of several, all of `versions` with a + between them."""
    versions: dict[str, str] = Field(default_factory=dict)
    """By the provider's seat. A provider has only its own."""
    rows: int
    """Filler rows included."""
    matches: int
    """An estimate, unless `exact`. With several providers, all rows: no other count is known to all sides."""
    providers: list[str] = Field(default_factory=lambda: [PROVIDER])
    """Their seats, after which their groups of columns are named."""
    names: dict[str, str] = Field(default_factory=dict)
    """For each other side's seat, its name in this party's config."""
    hits: dict[str, int] = Field(default_factory=dict)
    """For a provider's seat, the estimate of its matches. A provider has only its own."""
    encoding: Encoding
    """That of this side's own columns. Another side's is never known here."""
    keep: Keep = "matched"
    exact: bool = True
    sealed: bool = False
    """Only the sealed flow gives each row its bins, a word for its presence, and marks."""
    carried: list[int] = Field(default_factory=list)
    """Which marks its rows have."""
    weight_units: Units | None = None
    """At a client that has `data.weight`."""
    segments: Segments | None = None
    """At a client that has `profile.by`."""
    table: TableFacts | None = None
    """At a client."""


class StoredJoin:
    def __init__(self, item: Item) -> None:
        facts = item.facts(JoinFacts)
        self.item = item
        self.id = item.name
        """The same on all sides."""
        self.version, self.encoding, self.sealed = facts.version, facts.encoding, facts.sealed
        self.rows, self.matches, self.keep, self.exact = facts.rows, facts.matches, facts.keep, facts.exact
        self.carried, self.weight_units, self.segments = facts.carried, facts.weight_units, facts.segments
        self.table, self.providers, self.names = facts.table, facts.providers, facts.names
        self.sides, self.hits = [*facts.providers, CLIENT], facts.hits or {PROVIDER: facts.matches}
        self.versions = facts.versions or {PROVIDER: facts.version}

    @property
    def provider_names(self) -> list[str]:
        """At the client, for `open_session`. Empty if the join does not say: there is then only one."""
        return [self.names[seat] for seat in self.providers if seat in self.names]

    def require_same_sides(self, session: Session) -> None:
        if session.seats(PROVIDER) != self.providers or self.names not in ({}, other_sides(session)):
            raise RefusedError("the providers of this session are not those of the join")

    @classmethod
    def last(cls, store: Store, provider: str) -> "StoredJoin":
        item = shelf(store, provider).current()
        if item is None:
            raise InputError(f"{store.root} holds no join with {provider}", "run the job join first.")
        return cls(item)

    def columns_of(self, side: str) -> RowFile:
        """This party's shares of one side's columns, mod 2^64."""
        return RowFile(file_of(self.item.path, side))

    def present_of(self, side: str) -> RowFile | None:
        """Shares of 1 for a row that holds a record of that side, and else of 0. None if all rows do."""
        return RowFile(file_of(self.item.path, side, PRESENT)) if self.sealed else None

    def bins_of(self, side: str) -> RowFile | None:
        """Shares, mod 256, of the bin of each of that side's columns. A row with no record has bin 0."""
        return RowFile(file_of(self.item.path, side, BINS)) if self.sealed else None

    def marks(self) -> NDArray[np.uint64]:
        """Of a sealed join: shares of each row's marks, (rows, MOST_MARKS). A filler's are 0."""
        marks = np.zeros((self.rows, MOST_MARKS), np.uint64)
        marks[:, self.carried] = read_rows(file_of(self.item.path, CLIENT, MARKS))
        return marks

    def own_values(self) -> RowFile:
        """At the client of a sealed join: its whole table in the clear, as parsed."""
        return RowFile(self.item.path / OWN_VALUES)

    def slots(self) -> NDArray[np.int64]:
        """Of a sealed join. The client has the row of its table in each slot, where any beyond it are zeros.
        The first provider has the slot of each row of the join. Neither knows the other's.
        """
        with RowFile(self.item.path / SLOTS) as file:
            return file.read()[:, 0].astype(np.int64)

    def own_marks(self) -> NDArray[np.int64]:
        """At the client of a sealed join: its own table's marks, in the clear and in the table's order."""
        return read_rows(self.item.path / OWN_MARKS)
