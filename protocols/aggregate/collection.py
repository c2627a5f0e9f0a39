"""The cloud's record of its job, and the uploads that it holds for it. Calls block."""

import time
from typing import ClassVar

import numpy as np

from protocols.aggregate.design import Design, Floats
from protocols.aggregate.model import Model
from protocols.aggregate.records import JobRecord, Record
from protocols.aggregate.settings import CloudSettings, ModelKind
from protocols.aggregate.solver import Fit
from protocols.aggregate.steps import Job, Request, Seating
from protocols.crypto.paillier import Ciphertexts
from runtime.errors import InputError
from runtime.store.rowfile import read_rows, write_rows
from runtime.store.store import Shelf, Store

_FILE = "sums.rows"


class LastModel(Record):
    """It outlasts its job, for the owners that have not yet entered the next."""

    place: ClassVar[str] = "model"

    json_text: str


class Collection(JobRecord):
    place: ClassVar[str] = "collection"

    job: Job
    owners: list[str]
    started: float
    frozen: list[int] | None = None
    secret_sum: bytes | None = None
    points: list[list[float]] = []  # noqa: RUF012 (Pydantic copies defaults.)
    """The model at which each round after the first is evaluated. It is on disk before an owner sees it."""
    request: Request = Request(round=1, weights=[])
    sums: list[bytes] = []  # noqa: RUF012
    """Each finished round's decrypted entries."""

    @classmethod
    def begin(cls, store: Store, seating: Seating) -> None:
        job = seating.job
        with store.ledger.transaction():
            if (current := cls.load(store)) is None or current.id != job.id:
                cls(id=job.id, job=job, owners=seating.owners, started=time.time()).save(store)
        shelf = _shelf(store)
        shelf.keep_only([name for name in shelf.names() if name.startswith(job.id)])

    @property
    def is_open(self) -> bool:
        """Whether the round of `request` still needs its sums."""
        return len(self.sums) < self.request.round

    @property
    def seats(self) -> list[int]:
        return self.frozen or list(range(self.job.seats))

    def _name(self, seat: int) -> str:
        return f"{self.id}-{self.request.round}-{seat}"

    def uploaded(self, store: Store) -> list[int]:
        """In the present round. A damaged upload is set aside, and its owner is asked for it again."""
        return [seat for seat in self.seats if _shelf(store).sound(self._name(seat))]

    def keep(self, store: Store, seat: int, ciphertexts: Ciphertexts) -> None:
        if not _shelf(store).sound(self._name(seat)):
            with _shelf(store).draft() as draft:
                write_rows(draft.path / _FILE, ciphertexts)
                draft.commit(self._name(seat))

    def uploads(self, store: Store) -> Ciphertexts:
        return np.stack([read_rows(_shelf(store).path / self._name(seat) / _FILE) for seat in self.seats])

    def kind(self, settings: CloudSettings) -> ModelKind:
        if settings.model == "logistic" and not self.job.table.label.levels:
            raise InputError(
                "aggregate.model is logistic, but the label is a number",
                "choose linear or ridge: no new upload is needed.",
            )
        return settings.model or ("logistic" if self.job.table.label.levels else "linear")

    def rounds_wanted(self, settings: CloudSettings) -> int:
        return settings.rounds if self.job.table.label.levels and settings.model in (None, "logistic") else 1

    def outcome(self, settings: CloudSettings) -> Model | tuple[list[float], Request]:
        """The model or, if another round is wanted, its point and its request."""
        design, kind, wanted = Design(self.job.table), self.kind(settings), self.rounds_wanted(settings)
        first, *later = (design.from_integers(np.frombuffer(sums, np.int64)) for sums in self.sums[:wanted])
        fit, rounds = Fit(design, first, settings.C), 1 + len(later)
        model: Floats
        if kind != "logistic":
            model, converged = fit.least_squares(kind == "ridge"), True
        elif wanted == 1:
            model, converged = fit.one_shot(), False
        else:
            model, converged = fit.newton(list(zip(self.points, later, strict=False)))
            if rounds < wanted and not converged:
                return model.tolist(), Request(round=rounds + 1, weights=fit.for_owners(model))
        intercept, coefficients, encoding = fit.in_own_units(model)
        stated = self.job.table.columns if self.job.table.stated else []
        return Model(
            job=self.id,
            kind=kind,
            owners=len(self.seats),
            rounds=rounds,
            converged=converged,
            intercept=intercept,
            coefficients=coefficients,
            clip={column.name: (column.bounds[0], column.bounds[1]) for column in stated if column.bounds},
            encoding=encoding,
        )


def _shelf(store: Store) -> Shelf:
    return store.shelf("uploads")
