"""Bringing a sealed table up to date with the published data: by nothing, by a delta, or by a new base."""

import contextlib
import hashlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.arrays import Words
from protocols.blocks import oprf
from protocols.blocks.published.data import Data
from protocols.blocks.sealed import tag_index
from protocols.blocks.sealed.copies import Offer
from protocols.blocks.sealed.layers import SUPERSEDED_FILE, Layer, LayerFacts, Table, is_layer
from protocols.blocks.sealed.runs import Runs, RunWriter, ranges_by_tag
from protocols.blocks.sealed.tag_index import TagIndex
from protocols.crypto import curve, x25519
from protocols.crypto.randomness import Stream, fresh_seed
from protocols.crypto.sealing import TAG_WORDS
from protocols.tables.encode.encoding import MisfitError
from protocols.tables.ids.keys import join_ids
from protocols.tables.read.chunks import Reader
from runtime.party import Party
from runtime.publication import Publication
from runtime.store.migrations import Document
from runtime.store.rowfile import BLOCK_BYTES, RowWriter, write_rows
from runtime.store.spool import block_ranges
from runtime.store.store import Shelf, new_token

_SMALLEST_DELTA = 64
_SORT_CPU_S = 3e-7  # Roughly, for one row.

Block = tuple[pl.Series, NDArray[Any] | None]
"""Distinct ids, and a row of values for each. No values stand for deletions."""


@dataclass(frozen=True)
class Contents:
    """Some of the published rows, as a job seals them."""

    frozen: Document
    words: int
    """The length of each record."""
    blocks: Callable[[], Iterable[Block]]
    seal: Callable[..., Words]
    """Takes ids, values, a key, a layer's id and `arguments`, and gives a tag and a record for each id.
    It is pure, so it can run on any worker, and gives the same bytes each time."""
    arguments: tuple[Any, ...] = ()


class Kind(ABC):
    """One table of one job. Calls block."""

    job: str
    unique_ids = True
    notes = 0
    """How many words `Contents.seal` adds after each record, for `annotate` alone."""

    @property
    @abstractmethod
    def subject(self) -> str: ...

    @abstractmethod
    def read(self, source: Reader, frozen: Document | None) -> contextlib.AbstractContextManager[Contents]:
        """Raises MisfitError, now or from its blocks, if the rows do not fit what was frozen with a base."""

    def annotate(self, folder: Path, notes: Words) -> None:  # noqa: B027
        """Write any further files of a layer. `notes` follow the order of its rows."""


@dataclass(frozen=True)
class _Changes:
    """Where some rows differ from a base."""

    blocks: Callable[[], Iterator[Block]]
    count: int
    superseded: NDArray[np.int64]
    digest: bytes


class Sealer(contextlib.ExitStack):
    """It holds what it makes, so that no sweep takes a layer before it is published."""

    def __init__(self, party: Party, data: Data, kind: Kind) -> None:
        super().__init__()
        self.sealed_rows = 0
        self._party, self._data, self._kind = party, data, kind
        self._run = party.workers.run
        self._shelf, self._unfinished = party.store.versions(kind.job), party.store.versions("unfinished")

    async def table(self) -> Table:
        data, stored = self._data, await self._run(self._own, self._shelf)
        # `touched` lists the changes since any data that was published, but not since an attempt that failed.
        bases = [
            layer
            for layer in stored
            if layer.facts.changes is None
            and (layer.facts.data == data.id or self._party.versions.is_current(layer.item))
        ]
        if bases:
            try:
                return Table([self._hold(bases[-1]), *await self._delta(bases[-1], stored)])
            except MisfitError as misfit:
                self._party.log.info("a new base is needed", job=self._kind.job, cause=misfit.message)
        plan = await self._run(self._plan, None)
        async with self._read(data.reader, plan.facts.frozen if plan else None) as contents:
            plan = await self._seal(plan, contents, contents.blocks, data.rows)
        del contents  # The sort gets the memory and the disk that these took.
        return Table([await self._finish(plan)])

    def _own(self, shelf: Shelf) -> list[Layer]:
        wanted = f"{self._kind.job}/{self._kind.subject}" if shelf is self._unfinished else self._kind.subject
        layers = map(Layer.of, filter(is_layer, shelf.all()))
        return [
            own for own in layers if (own.facts.subject, own.facts.lineage) == (wanted, self._data.lineage)
        ]

    def _plan(self, changes: bytes | None) -> Layer | None:
        """That of an interrupted attempt at the same layer."""
        wanted = self._data.id, changes
        return next(
            (own for own in self._own(self._unfinished) if (own.facts.data, own.facts.changes) == wanted),
            None,
        )

    def _hold(self, layer: Layer) -> Layer:
        self.enter_context(layer.item.held())
        return layer

    @contextlib.asynccontextmanager
    async def _read(
        self, reader: Callable[[bool], Reader], frozen: Document | None
    ) -> AsyncIterator[Contents]:
        with contextlib.ExitStack() as exits:
            yield await self._run(
                lambda: exits.enter_context(self._kind.read(reader(self._kind.unique_ids), frozen))
            )

    async def _delta(self, base: Layer, stored: list[Layer]) -> list[Layer]:
        if base.facts.data == self._data.id:
            return []
        deltas = [
            layer for layer in stored if (layer.facts.changes or b"").startswith(base.item.name.encode())
        ]
        if made := [layer for layer in deltas if layer.facts.data == self._data.id]:
            return [self._hold(made[-1])]
        async with self._read(self._data.touched_reader, base.facts.frozen) as contents:
            changes = await self._compare(base, contents)
            if not changes.count:
                return []
            if same := [layer for layer in deltas if layer.facts.changes == changes.digest]:
                return [self._hold(same[-1])]
            plan = await self._run(self._plan, changes.digest)
            plan = await self._seal(plan, contents, changes.blocks, changes.count, changes.digest)
        return [await self._finish(plan, changes.superseded)]

    async def _compare(self, base: Layer, contents: Contents) -> _Changes:
        """Seal each touched row as the base would have it. Only one that comes out otherwise has changed for
        this table's readers. These trial rows reuse the base's key, so they go nowhere.
        """
        touched, index = await self._run(self._data.touched), await self._run(TagIndex, base.item.path)

        def blocks() -> Iterator[Block]:
            present = []
            for block in contents.blocks():
                present.append(block[0])
                yield block
            yield touched.filter(~touched.is_in(join_ids(present).implode())), None

        deletions: list[bool] = []

        def noted() -> Iterator[Block]:
            for ids, values in _chunks(blocks(), len(touched), contents.words):
                deletions.append(values is None)
                yield ids, values

        def differences(trial: Words, deleted: bool) -> tuple[NDArray[np.bool_], NDArray[np.int64], bytes]:
            found, differs = index.find(trial), np.full(len(trial), not deleted)
            records = trial[found.queries, TAG_WORDS : TAG_WORDS + contents.words]
            differs[found.queries] = deleted or (found.rows != records).any(axis=1)
            hashes = b"".join(hashlib.sha256(row).digest() for row in curve.as_bytes(trial[differs]))
            return differs, found.ranks[differs[found.queries]], hashes

        masks: list[NDArray[np.bool_]] = []
        superseded, hashes = [np.empty(0, np.int64)], bytearray()
        async for trial in self._sealed(contents, noted(), len(touched), base.facts):
            differs, ranks, own = await self._run(differences, trial, deletions[len(masks)])
            masks.append(differs)
            superseded.append(ranks)
            hashes += own

        def changed() -> Iterator[Block]:
            for (ids, values), mask in zip(
                _chunks(blocks(), len(touched), contents.words), masks, strict=True
            ):
                yield ids.filter(mask), None if values is None else values[mask]

        ordered = await self._run(np.sort, np.frombuffer(hashes, "S32"))
        digest = base.item.name.encode() + hashlib.sha256(ordered.tobytes()).digest()
        return _Changes(changed, len(ordered), np.sort(np.concatenate(superseded)), digest)

    def _sealed(
        self, contents: Contents, blocks: Iterable[Block], rows: int, layer: LayerFacts
    ) -> AsyncIterator[Words]:
        workers, version = self._party.workers, bytes.fromhex(layer.offer.version)
        calls = ((ids.to_list(), values, layer.key, version, *contents.arguments) for ids, values in blocks)
        return workers.map(contents.seal, workers.iterate(calls), rows * oprf.POINT_CPU_S)

    async def _seal(
        self,
        plan: Layer | None,
        contents: Contents,
        blocks: Callable[[], Iterable[Block]],
        rows: int,
        changes: bytes | None = None,
    ) -> Layer:
        """The key is on disk before any row is sealed, so a later attempt can go on with the same bytes."""
        data, kind = self._data, self._kind
        if plan is None:
            facts = LayerFacts(
                offer=Offer(version=new_token(), rows=rows, words=contents.words),
                key=curve.fresh_scalar(),
                subject=f"{kind.job}/{kind.subject}",
                lineage=data.lineage,
                data=data.id,
                id_terms=data.settings.terms(),
                frozen=contents.frozen,
                changes=changes,
            )
            plan = Layer(await self._run(self._unfinished.add, facts.offer.version, facts), facts)
        with (
            await self._run(RunWriter, self._runs(self._hold(plan))) as writer,
            self._party.progress("sealing rows", rows) as advance,
        ):
            advance(writer.rows)
            left = _chunks(blocks(), rows, contents.words, skip=writer.rows)
            async for block in self._sealed(contents, left, rows - writer.rows, plan.facts):
                await self._run(writer.append, block)
                self.sealed_rows += len(block)
                advance(len(block))
            await self._run(writer.flush)
        return plan

    def _runs(self, plan: Layer) -> Runs:
        offer = plan.facts.offer
        return Runs(plan.item.path, TAG_WORDS + offer.words + self._kind.notes, offer.rows)

    async def _finish(self, plan: Layer, superseded: NDArray[np.int64] | None = None) -> Layer:
        """The sealed rows as a layer. A delta has `superseded` rows of its base, and is padded."""
        kind, sealed = self._kind, self._runs(plan)
        rows = await self._run(sealed.count)
        padded = rows if superseded is None else max(_SMALLEST_DELTA, 1 << (rows - 1).bit_length())
        with self._shelf.draft() as draft, self._shelf.draft() as scratch:
            filler = Runs(scratch.path, sealed.columns, padded - rows)
            await self._run(_write_filler, filler)
            await self._sort(ranges_by_tag(sealed, filler), padded, plan.facts.offer.words, draft.path)
            if superseded is not None:
                await self._run(write_rows, draft.path / SUPERSEDED_FILE, superseded.view(np.uint64)[:, None])
            offer = plan.facts.offer.model_copy(update={"rows": padded})
            facts = plan.facts.model_copy(update={"offer": offer, "subject": kind.subject})
            layer = self._hold(Layer(await self._run(draft.commit, offer.version, facts), facts))
        await self._run(self._unfinished.remove, offer.version)
        return layer

    async def _sort(self, ranges: Iterator[Words], rows: int, words: int, folder: Path) -> None:
        workers, directory = self._party.workers, tag_index.Directory(rows)
        notes: list[Words] = []

        def store(block: Words) -> None:
            writer.append(block[:, : writer.columns])
            directory.add(block)
            notes.append(block[:, writer.columns :].copy())

        with RowWriter(folder / tag_index.ROWS_FILE, np.uint64, TAG_WORDS + words) as writer:
            async for block in workers.map(
                tag_index.sort_rows, workers.iterate(zip(ranges)), rows * _SORT_CPU_S, frees_lock=True
            ):
                await self._run(store, block)
        await self._run(directory.write, folder)
        await self._run(lambda: self._kind.annotate(folder, np.concatenate(notes)))


def _chunks(blocks: Iterable[Block], rows: int, words: int, skip: int = 0) -> Iterator[Block]:
    size = min(oprf.chunk_rows(rows), max(1, BLOCK_BYTES // (8 * words)))
    for ids, values in blocks:
        for start in range(skip, len(ids), size):
            # Pickling a view would lay it out row by row, which slows all work on its columns.
            own = None if values is None else values[start : start + size].copy(order="K")
            yield ids[start : start + size], own
        skip = max(0, skip - len(ids))


def _write_filler(runs: Runs) -> None:
    """Random rows, which nobody can tell from sealed ones."""
    filler = Stream(fresh_seed())
    with RunWriter(runs, scratch=True) as writer:
        for start, stop in block_ranges(runs.rows, runs.columns):
            writer.append(filler.words(stop - start, runs.columns))
        writer.flush()


async def publish(publication: Publication, data: Data, kind: Kind) -> Table:
    sealer = publication.enter_context(Sealer(publication.party, data, kind))
    table = await sealer.table()
    publication.add(kind.job, kind.subject, *table.items)
    report(publication, table.version, data.rows, sealer.sealed_rows)
    return table


def report(publication: Publication, version: str, rows: int, sealed_rows: int) -> None:
    """Add one table to the step's notes, which name the first one's version."""
    notes = publication.notes
    notes["sealed_rows"] = total = notes.get("sealed_rows", 0) + sealed_rows
    work = "" if total >= rows else f", of which {total:,} sealed anew" if total else ", prepared before"
    notes.setdefault("version", version)
    notes.update(rows=rows, reused=not total, x25519=x25519.backend(), result=f"{rows:,} rows{work}")
