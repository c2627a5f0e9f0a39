"""An owner's memory of the rows that it put into each job, and the rule on taking part again. Calls block."""

import zlib
from collections.abc import Collection
from typing import ClassVar, Self

import numpy as np

from protocols.aggregate.design import Design
from protocols.aggregate.guards import change
from protocols.aggregate.guards.own_table import OwnTable
from protocols.aggregate.guards.rows import Rows
from protocols.aggregate.records import Record
from protocols.aggregate.schema import Schema, Support, by_key, misfits
from protocols.aggregate.settings import OwnerSettings
from protocols.arrays import Floats
from protocols.tables.read.headers import header_key
from runtime.errors import InputError
from runtime.store.migrations import Stored
from runtime.store.rowfile import RowWriter, read_rows
from runtime.store.store import Shelf, Store, new_token

FIRST_RELEASE = "0.1.0"
"""Stands for the jobs of that release, which kept only the digest of the last one's rows."""
_FILE = "values.rows"


class Tag(Record):
    """A random token that changes with the rows, which is all the authority learns. A lost one is redrawn."""

    place: ClassVar[str] = "tag"

    digest: bytes
    tag: str

    @classmethod
    def of(cls, store: Store, table: OwnTable) -> str:
        digest = table.digest
        with store.ledger.transaction():
            History.of(store).save(store)  # Before the digest that it may need is replaced.
            known = cls.load(store)
            if known is None or known.digest != digest:
                known = cls(digest=digest, tag=new_token())
                known.save(store)
        return known.tag


class Taken(Stored):
    """Beside a job's values, as the guards left them."""

    table: Schema
    assured: list[Support]


def _shelf(store: Store) -> Shelf:
    return store.shelf("taken")


def _parts(rows: Rows) -> list[Floats]:
    return [*rows.values, rows.labels, *(own for own in (rows.offsets, rows.times) if own is not None)]


def _comparable(design: Design, parts: Floats | list[Floats]) -> change.Table:
    table, features = {}, design.encoding.feature_columns
    for column, values in zip(features, parts, strict=False):
        if column.kind == "category":
            names = [*(repr(level and level.casefold()) for level in column.categories), "other"]
            values = np.array([zlib.crc32(name.encode()) for name in names], float)[values.astype(np.intp)]
        use = "category" if column.kind == "category" else "number"
        table[header_key(column.name)] = change.Cells(column.name, use, values)
    # No column's key has a space.
    table[" label"] = change.Cells(design.label.name, "label", parts[len(features)])
    for values in parts[len(features) + 1 :]:
        table[" aside"] = change.Cells("the offset or time", "number", values)
    return table


class History(Record):
    place: ClassVar[str] = "history"

    jobs: dict[str, bytes]
    """Oldest first, each with the digest of the table as read."""

    @classmethod
    def of(cls, store: Store) -> Self:
        tag = Tag.load(store)
        return cls.load(store) or cls(jobs={FIRST_RELEASE: tag.digest} if tag else {})

    @classmethod
    def add(cls, store: Store, job: str, taken: Taken, table: OwnTable, rows: Rows) -> None:
        """Before anything is encrypted for the job."""
        if not _shelf(store).get(job):
            with _shelf(store).draft() as draft:
                with RowWriter(draft.path / _FILE, np.uint64, len(rows)) as file:
                    for part in _parts(rows):
                        file.append(part.view(np.uint64)[None])
                draft.commit(job, taken)
        with store.ledger.transaction():
            history = cls.of(store)
            if history.jobs.get(FIRST_RELEASE) == table.digest:
                del history.jobs[FIRST_RELEASE]  # Its rows are now kept.
            history.jobs.setdefault(job, table.digest)
            history.save(store)

    @classmethod
    def forget(cls, store: Store, jobs: Collection[str]) -> None:
        with store.ledger.transaction():
            history = cls.of(store)
            cls(jobs={job: digest for job, digest in history.jobs.items() if job not in jobs}).save(store)
        for job in set(history.jobs).intersection(jobs) - {FIRST_RELEASE}:
            _shelf(store).remove(job)


class Earlier:
    """The jobs whose sums the cloud may have, beside those that the authority says never got a key."""

    def __init__(
        self, store: Store, settings: OwnerSettings, keyless: Collection[str], resumed: bool = False
    ) -> None:
        """`resumed` says that the present job is itself of the first release."""
        self._resumed = resumed
        self._hold_back, ignored = settings.hold_back, {*keyless, *settings.forget}
        self._digests = {job: digest for job, digest in History.of(store).jobs.items() if job not in ignored}
        items = {job: _shelf(store).get(job) for job in self._digests if job != FIRST_RELEASE}
        self._items = {job: (item.facts(Taken), item.path) for job, item in items.items() if item}

    def foresee(self, table: OwnTable) -> None:
        """Under the last job's schema, so that a change that must be refused starts no new job."""
        if table.digest in self._digests.values():
            return
        for job in self._digests.keys() - self._items.keys():
            raise self._refusal(table, job, "this owner no longer has that job's rows to compare", False)
        for taken, _ in list(self._items.values())[-1:]:
            if not misfits(table.profile.columns, taken.table.columns) and table.has_label_of(taken.table):
                self.conform(table, taken.table, taken.assured)

    def narrowed(self, schema: Schema, assured: list[Support]) -> list[Support]:
        """A small group that was hidden before stays hidden, as its coming out would show."""
        supports = dict(zip(by_key(schema.columns), assured, strict=True))
        for taken, _ in self._items.values():
            for key, before in zip(by_key(taken.table.columns), taken.assured, strict=True):
                if now := supports.get(key):
                    levels = [level for level in now.levels if level in before.levels]
                    supports[key] = Support(levels=levels, varied=now.varied and before.varied)
        return list(supports.values())

    def conform(self, table: OwnTable, schema: Schema, assured: list[Support]) -> Rows:
        """The rows for a job, if their change since each earlier one is none or would pass the guards."""
        kept = np.ones(table.summary.rows, bool)
        while True:
            rows = table.conform(schema, assured, kept)
            if not (found := self._first_exposure(table, rows)):
                return rows
            job, exposure = found
            if not (self._hold_back and len(exposure.new_rows)):
                raise self._refusal(table, job, exposure.reason, len(exposure.new_rows) > 0)
            kept[rows.positions[exposure.new_rows]] = False

    def _first_exposure(self, table: OwnTable, rows: Rows) -> tuple[str, change.Exposure] | None:
        # Without a job's rows, nothing says that it hid, kept or clipped the same cells as this one.
        guarded = bool(rows.altered or len(rows.thin))
        for job, digest in self._digests.items():
            if job in self._items:
                taken, path = self._items[job]
                old = _comparable(Design(taken.table), read_rows(path / _FILE).view(np.float64))
                if exposure := change.exposure(old, _comparable(rows.design, _parts(rows))):
                    return job, exposure
            elif digest != table.digest or rows.left_out or (guarded and not self._resumed):
                raise self._refusal(table, job, "this owner no longer has that job's rows to compare", False)
        return None

    @staticmethod
    def _refusal(table: OwnTable, job: str, reason: str, can_hold_back: bool) -> InputError:
        holding = " or set aggregate.hold_back: true to leave such new rows out," * can_hold_back
        return InputError(
            f"{table.summary.source}: the difference from job {job} could show single people: {reason}.",
            f"use that job's rows until more have changed,{holding} or, once that job's sums and models are "
            f'destroyed everywhere, add "{job}" to aggregate.forget.',
        )
