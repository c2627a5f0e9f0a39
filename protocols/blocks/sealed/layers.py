"""A provider's sealed table: a base and at most one delta, each a layer under a key of its own.

A layer's rows are a tag and a record each, sorted by tag, so that nothing is left of the file's order.
The delta holds whatever was added, changed or deleted since the base, and wins over it.
"""

import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Any

from protocols.blocks.sealed import tag_index
from protocols.blocks.sealed.copies import Copy, Offer
from protocols.blocks.sources import require_same_ids
from runtime.errors import StaleError
from runtime.party import Party
from runtime.store.migrations import Document, Stored
from runtime.store.rowfile import read_blocks
from runtime.store.store import Item, holding

SUPERSEDED_FILE = "superseded.rows"
"""Beside a delta: the positions of the base's rows that it replaces, ascending."""


class LayerFacts(Stored):
    offer: Offer
    key: bytes
    subject: str
    """Which of its job's tables it belongs to."""
    lineage: str
    data: str
    """The published data that it was sealed from."""
    id_terms: dict[str, str | int]
    frozen: Document
    """How its job makes records of rows. A delta has its base's."""
    changes: bytes | None = None
    """For a delta: a hash of its base, and of what it changes there."""


@dataclass(frozen=True)
class Layer:
    item: Item
    facts: LayerFacts

    @classmethod
    def of(cls, item: Item) -> "Layer":
        return cls(item, item.facts(LayerFacts))

    def copy(self, columns: slice = slice(None)) -> Copy:
        """Some words of each row, for a peer."""
        path = self.item.path / tag_index.ROWS_FILE
        return Copy(self.facts.offer, lambda first: (rows[:, columns] for rows in read_blocks(path, first)))


def is_layer(item: Item) -> bool:
    """A job's shelf may also hold versions that are no sealed tables."""
    return "lineage" in item.document


@dataclass(frozen=True)
class Table:
    layers: Sequence[Layer]
    """The base, and then any delta."""

    @property
    def version(self) -> str:
        return self.layers[-1].item.name

    @property
    def items(self) -> list[Item]:
        return [layer.item for layer in self.layers]

    @property
    def offers(self) -> list[Offer]:
        return [layer.facts.offer for layer in self.layers]

    @property
    def keys(self) -> list[bytes]:
        return [layer.facts.key for layer in self.layers]

    @property
    def frozen(self) -> dict[str, Any]:
        return self.layers[0].facts.frozen

    def is_current(self, party: Party, job: str) -> bool:
        published = party.versions.current.get(job, {}).get(self.layers[0].facts.subject, [])
        return [path.rpartition("/")[2] for path in published] == [offer.version for offer in self.offers]


def published(party: Party, job: str, subject: str) -> list[Item]:
    if not (items := party.versions.items(job, subject)):
        raise StaleError(f"it has not yet published what this {job} needs; run again")
    return items


@contextlib.asynccontextmanager
async def served(party: Party, job: str, subject: str) -> AsyncIterator[Table]:
    """The published table, which stays in the store while the session runs on it."""
    items = await party.workers.run(published, party, job, subject)
    table = Table(list(map(Layer.of, items)))
    require_same_ids(party.config, table.layers[0].facts.id_terms)
    with holding(items):
        yield table
