"""What each role must not forget. It is in the ledger, where damage stops the party instead of erasing it."""

import contextlib
from collections.abc import Iterator
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict

from runtime.errors import StaleError
from runtime.ledger import require_format
from runtime.store import Store

FORMAT = 1


class Record(BaseModel):
    """Calls block."""

    model_config = ConfigDict(extra="forbid", defer_build=True)
    place: ClassVar[str]

    @classmethod
    def load(cls, store: Store, name: str = "") -> Self | None:
        stored = store.ledger.get(f"aggregate/{cls.place}/{name}")
        if stored is None:
            return None
        require_format(stored.pop("format"), FORMAT, store.root / cls.place)
        return cls.model_validate(stored)

    def save(self, store: Store, name: str = "") -> None:
        store.ledger.put(f"aggregate/{self.place}/{name}", {"format": FORMAT, **self.model_dump()})


class JobRecord(Record):
    """A service's one current job."""

    id: str

    @classmethod
    def of_job(cls, store: Store, job: str) -> Self:
        record = cls.load(store)
        if record is None or record.id != job:
            raise StaleError("another job has taken this one's place: run the owners again")
        return record

    @classmethod
    @contextlib.contextmanager
    def editing(cls, store: Store, job: str) -> Iterator[Self]:
        with store.ledger.transaction():
            record = cls.of_job(store, job)
            yield record
            record.save(store)
