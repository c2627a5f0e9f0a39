"""What each role must not forget. It is in the ledger, where damage stops the party instead of erasing it."""

import contextlib
from collections.abc import Iterator
from typing import ClassVar, Self

from pydantic import ConfigDict

from runtime.errors import StaleError
from runtime.store.migrations import Document, Stored
from runtime.store.store import Store

REPLACED = "another job has taken this one's place: run the owners again"


class Record(Stored):
    """One value in the ledger, under `place`. Its methods block: call them through the workers."""

    model_config = ConfigDict(frozen=False)
    place: ClassVar[str]

    @classmethod
    def load(cls, store: Store, name: str = "") -> Self | None:
        stored = store.ledger.get(f"aggregate/{cls.place}/{name}")
        return None if stored is None else cls.parse(stored, store.root / cls.place)

    def save(self, store: Store, name: str = "") -> None:
        store.ledger.put(f"aggregate/{self.place}/{name}", self.document())


def of_first_release(document: Document) -> Document:
    return {**document, "job": {**document["job"], "first_release": True}}


class JobRecord(Record):
    """A service's one current job."""

    id: str

    @classmethod
    def of_job(cls, store: Store, job: str) -> Self:
        record = cls.load(store)
        if record is None or record.id != job:
            raise StaleError(REPLACED)
        return record

    @classmethod
    @contextlib.contextmanager
    def editing(cls, store: Store, job: str) -> Iterator[Self]:
        with store.ledger.transaction():
            record = cls.of_job(store, job)
            yield record
            record.save(store)
