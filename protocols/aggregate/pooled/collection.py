"""The cloud's record of its job, and the uploads that it holds for it. Calls block."""

import time
from pathlib import Path
from typing import ClassVar

import numpy as np

from protocols.aggregate.pooled.outcome import Round, first_family
from protocols.aggregate.records import JobRecord, Record, of_first_release
from protocols.aggregate.settings import CloudSettings, Family
from protocols.aggregate.steps import Job, Request, Seating
from protocols.aggregate.sums import Layout, Sums
from protocols.crypto.paillier import Ciphertexts
from runtime.store.migrations import Document
from runtime.store.rowfile import read_rows, write_rows
from runtime.store.store import Shelf, Store

_FILE = "sums.rows"


class LastModel(Record):
    """It outlasts its job, for the owners that have not yet entered the next."""

    place: ClassVar[str] = "model"

    json_text: str
    owners: list[str] | None = None
    """The fingerprints of its job's owners. Release 0.1.0 did not keep them."""


def _with_families(document: Document, _path: Path) -> Document:
    """Round 1 had only the moments, and all others were logistic."""
    families = [None, *["logistic"] * len(document["points"])]
    request = {**document["request"], "family": families[-1]}
    points: list[list[float]] = [[], *document["points"]]
    return {**of_first_release(document), "families": families, "points": points, "request": request}


class Collection(JobRecord):
    place: ClassVar[str] = "collection"
    migrations = (_with_families,)

    job: Job
    owners: list[str]
    started: float
    frozen: list[int] | None = None
    secret_sum: bytes | None = None
    families: list[Family | None] = []  # noqa: RUF012 (Pydantic copies defaults.)
    points: list[list[float]] = []  # noqa: RUF012
    """For each round, what `outcome.Round` has. It is on disk before an owner sees it."""
    request: Request
    sums: list[bytes] = []  # noqa: RUF012
    """Each finished round's decrypted entries. Empty for one that was given up for another model."""

    @classmethod
    def begin(cls, store: Store, seating: Seating, settings: CloudSettings) -> None:
        job = seating.job
        with store.ledger.transaction():
            if (current := cls.load(store)) is None or current.id != job.id:
                request = Request(round=1, family=first_family(job, settings), weights=[])
                fresh = cls(id=job.id, job=job, owners=seating.owners, started=time.time(), request=request)
                fresh.asking(request, []).save(store)
        shelf = _shelf(store)
        shelf.keep_only([name for name in shelf.names() if name.startswith(job.id)])

    def asking(self, request: Request, point: list[float]) -> "Collection":
        before = request.round - 1
        changes = {
            "families": [*self.families[:before], request.family],
            "points": [*self.points[:before], point],
        }
        return self.model_copy(update={**changes, "request": request})

    @property
    def is_open(self) -> bool:
        """Whether the round of `request` still needs its sums."""
        return len(self.sums) < self.request.round

    @property
    def seats(self) -> list[int]:
        return self.frozen or list(range(self.job.seats))

    def _name(self, seat: int) -> str:
        return f"{self.id}-{self.request.round}-{seat}"

    def arrived(self, store: Store) -> set[int]:
        """The seats with an upload in the present round, from their names alone."""
        names = set(_shelf(store).names())
        return {seat for seat in self.seats if self._name(seat) in names}

    def has(self, store: Store, seat: int) -> bool:
        """A damaged upload is set aside, and its owner is asked for it again."""
        return _shelf(store).sound(self._name(seat)) is not None

    def uploaded(self, store: Store) -> list[int]:
        return [seat for seat in self.seats if self.has(store, seat)]

    def keep(self, store: Store, seat: int, ciphertexts: Ciphertexts) -> None:
        if not self.has(store, seat):
            with _shelf(store).draft() as draft:
                write_rows(draft.path / _FILE, ciphertexts)
                draft.commit(self._name(seat))

    def uploads(self, store: Store) -> Ciphertexts:
        return np.stack([read_rows(_shelf(store).path / self._name(seat) / _FILE) for seat in self.seats])

    def history(self) -> list[Round]:
        rounds, finished = [], zip(self.families, self.points, self.sums, strict=False)
        for number, (family, point, entries) in enumerate(finished, 1):
            layout = Layout(self.job, number, family, own_fit=not point)
            sums = layout.from_integers(np.frombuffer(entries, np.int64)) if entries else Sums()
            rounds.append(Round(family, point, sums))
        return rounds


def _shelf(store: Store) -> Shelf:
    return store.shelf("uploads")
