"""Making the next version: from a whole file, from changes, or by starting a new lineage."""

import secrets
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

import numpy as np
import polars as pl

from protocols.arrays import Words
from protocols.blocks.published import digests
from protocols.blocks.published.changes import Edits
from protocols.blocks.published.check import Specimen, check
from protocols.blocks.published.frames import (
    NOWHERE,
    Packed,
    Positions,
    read_frames,
    read_positions,
    write_frames,
    write_positions,
)
from protocols.blocks.published.layout import ID, Layout, frame_of, used_columns
from protocols.blocks.published.newest import write_newest
from protocols.blocks.published.sample import Sampler
from protocols.blocks.published.table import Indexed, find_entries, index_cells, positions_of, write_cells
from protocols.blocks.published.version import (
    CELLS,
    SAMPLE,
    SHELF,
    SUPERSEDED,
    TOUCHED,
    Data,
    Head,
    Source,
    current_rows,
    read_sample,
    sample_reader,
)
from protocols.blocks.sealed.tag_index import sort_rows
from protocols.blocks.sources import DataFile
from protocols.tables.ids.forms import form_of
from protocols.tables.ids.keys import Keys, join_ids
from protocols.tables.ids.periods import people_of, row_keys
from protocols.tables.read.chunks import CELL_CPU_S, Piece, Starmap, rows_per_chunk
from protocols.tables.read.headers import Header
from protocols.tables.read.limits import check_row_limit
from protocols.tables.read.sources import open_source
from protocols.tables.settings import NORMALISATION_VERSION, DataSettings
from protocols.tables.summary import EMPTY_ID
from runtime.errors import InputError
from runtime.party import Party
from runtime.store.store import Draft, Item, new_token

Part = TypeVar("Part", pl.DataFrame, Packed)


def placeless(settings: DataSettings) -> DataSettings:
    return settings.model_copy(update={"path": None})


def read_alike(source: Source, settings: DataSettings) -> bool:
    return (source.settings, source.normalisation) == (placeless(settings), NORMALISATION_VERSION)


def hashes_hold(data: Data) -> bool:
    return data.facts.canary == digests.canary(data.facts.seed)


def worn_out(touched: int, rows: int) -> bool:
    """A delta would now cost about as much as a base."""
    return 2 * touched >= rows


def _new_lineage() -> dict[str, Any]:
    return {"id": new_token(), "lineage": new_token(), "lineage_began": time.time(), "overrides": False}


def _among(ids: pl.Series, others: pl.Series) -> pl.Series:
    return ids.is_in(others.implode())


def _specimen(facts: Head, sample: pl.DataFrame) -> Specimen:
    return Specimen(sample_reader(facts.layout, sample), facts.source.settings, facts.rows)


def _grouped(parts: Iterable[Part], columns: int) -> Iterator[list[Part]]:
    """Small frames are put together, since each has a fixed cost."""
    held: list[Part] = []
    for part in parts:
        held.append(part)
        if 2 * sum(own.height for own in held) >= rows_per_chunk(columns):
            yield held
            held = []
    if held:
        yield held


def _from_file(piece: Piece, header: Header, keys: Keys) -> tuple[pl.DataFrame, dict[str, int]]:
    chunks = piece()
    frame = pl.concat([frame_of(chunk, header, keys) for chunk in chunks])
    skipped = sum((Counter(chunk.skipped) for chunk in chunks), Counter[str]())
    return frame, {**skipped, EMPTY_ID: sum(len(chunk.lines) for chunk in chunks) - frame.height}


def _from_store(parts: list[Packed]) -> tuple[pl.DataFrame, dict[str, int]]:
    return pl.concat([part.frame() for part in parts]), {}


class Builder:
    def __init__(self, party: Party, attempt: str) -> None:
        self._party, self._attempt = party, attempt
        self._shelf = party.store.versions(SHELF)

    async def from_file(
        self, file: DataFile, last: Item | None, continued: Data | None, *, checked: bool
    ) -> Data:
        """`last` is the last version's head. The lineage of `continued` goes on if it can."""
        run, settings = self._party.workers.run, file.settings
        # A secret seed keeps anyone from choosing cells whose change would go unseen.
        seed = last.facts(Head).seed if last else secrets.randbits(62)
        reader = await run(open_source, file.path, settings)
        keys, sampler = await run(row_keys, Keys(reader, settings), reader, settings), Sampler(seed, settings)
        runs = (partial(_from_file, piece, reader.header, keys) for piece in reader.pieces())

        def finish(draft: Draft, skipped: dict[str, int]) -> Data:
            sample = sampler.frame()
            layout = Layout.of(reader, sample, skipped)
            earlier = continued if continued and self._comparable(continued, layout, settings) else None
            indexed = index_cells(self._party, draft.path, earlier.table.path if earlier else None)
            facts = Head(
                **_new_lineage(),
                table=new_token(),
                source=Source(
                    fingerprint=file.fingerprint,
                    settings=placeless(settings),
                    normalisation=NORMALISATION_VERSION,
                ),
                layout=layout,
                rows=indexed.ids,
                seed=seed,
                canary=digests.canary(seed),
                sample_limit=sampler.limit,
            )
            if checked and last:
                check(_specimen(last.facts(Head), read_sample(last)), _specimen(facts, sample))
            follower = self._following(earlier, draft, indexed, facts, sample) if earlier else None
            return follower or self._commit(draft.commit(facts.table), facts, sample)

        with self._shelf.draft() as draft:
            try:
                used = used_columns(reader.header, settings)
                skipped = await write_cells(self._party, draft.path, reader, runs, seed, used, sampler)
            finally:
                file.require_unchanged()  # Before any other error, which a half-written file would explain.
            return await run(finish, draft, skipped)

    @staticmethod
    def _comparable(data: Data, layout: Layout, settings: DataSettings) -> bool:
        return (
            read_alike(data.facts.source, settings)
            and layout.reads_like(data.facts.layout)
            and hashes_hold(data)
        )

    def _following(
        self, earlier: Data, draft: Draft, indexed: Indexed, facts: Head, sample: pl.DataFrame
    ) -> Data | None:
        """The new table as the next version of a lineage, unless too much of it is touched."""
        before = earlier.touched()
        starmap = self._starmap(facts)
        deleted = read_frames(earlier.table.path, CELLS, only=indexed.deleted, columns=[ID], starmap=starmap)
        changed = read_frames(draft.path, CELLS, only=indexed.changed, columns=[ID], starmap=starmap)
        runs = [before]
        for frames in (deleted, changed):
            count = 0
            for frame in frames:
                runs.append(frame[ID].unique(maintain_order=True))
                count += len(runs[-1])
                if count >= facts.rows:
                    return None  # Without holding all ids of a table that changed throughout.
        touched = join_ids(runs).unique(maintain_order=True)
        if worn_out(len(touched), facts.rows):
            return None
        entries = find_entries(draft.path, before, facts.seed)
        if len(touched) == len(before) and _same(entries, self._head_entries(earlier, before)):
            return self._restated(earlier, facts)
        positions = np.union1d(indexed.changed, positions_of(entries))
        lineage = {"lineage": earlier.lineage, "lineage_began": earlier.facts.lineage_began}
        table = draft.commit(facts.table)
        rows = read_frames(table.path, CELLS, only=positions, starmap=starmap)
        return self._commit(table, facts.model_copy(update=lineage), sample, touched, rows, positions)

    def _starmap(self, facts: Head) -> Starmap:
        """For a pass over the table."""
        return partial(self._party.workers.starmap, cost_s=facts.rows * len(facts.layout.names) * CELL_CPU_S)

    def _restated(self, data: Data, new: Head) -> Data:
        """Another file with the very same data. The stored rows stay, so that an id has one order of rows."""
        update = {"source": new.source, "layout": new.layout, "attempt": self._attempt}
        with self._shelf.draft() as draft:
            for path in data.head.path.glob("*.rows"):
                (draft.path / path.name).hardlink_to(path)
            return Data(data.table, draft.commit(new_token(), data.facts.model_copy(update=update)))

    @staticmethod
    def _head_entries(data: Data, ids: pl.Series) -> Words:
        frames = (frame.filter(_among(frame[ID], ids)) for frame in read_frames(data.head.path, CELLS))
        return np.concatenate(
            [digests.NO_ENTRIES, *(digests.entries_of(own, data.facts.seed, data.used) for own in frames)]
        )

    def with_edits(self, data: Data, edits: Edits, *, checked: bool, final: bool) -> tuple[Data, int]:
        """Also returns how many ids to delete were unknown. It blocks, and reads none of the table's cells.

        Unless `final`, or if its lineage is worn out, the result must still be compacted.
        """
        facts, before = data.facts, data.touched()
        named = join_ids([edits.rows[ID].unique(maintain_order=True), edits.deleted])
        in_table = find_entries(data.table.path, named.filter(~_among(named, before)), facts.seed)
        old = sort_rows(np.concatenate([in_table, self._head_entries(data, named)]))
        new = sort_rows(digests.entries_of(edits.rows, facts.seed, data.used))
        changed, gone = digests.differences(old, new)
        unknown = len(edits.deleted) - digests.count_ids(gone)
        if edits.in_every_period:  # A person is unknown only if no period has them.
            held = np.isin(digests.id_hashes(edits.deleted, facts.seed)[:, 0], gone[:, 0])
            unknown = people_of(edits.deleted).n_unique() - people_of(edits.deleted.filter(held)).n_unique()
        differing = np.concatenate([gone[:, 0], changed[:, 0]])
        if not len(differing):
            return data, unknown
        rows = facts.rows - digests.count_ids(old) + digests.count_ids(new)
        if not rows:
            raise InputError(f"{edits.name}: this would delete every row.", "check the file.")
        check_row_limit(edits.name, rows)
        ids = named.filter(np.isin(digests.id_hashes(named, facts.seed)[:, 0], differing))
        added = edits.rows.filter(_among(edits.rows[ID], ids))

        def replaced(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
            yield from (frame.filter(~_among(frame[ID], ids)) for frame in frames)
            yield from added.iter_slices(rows_per_chunk(added.width))

        sampler, old_sample = Sampler(facts.seed, data.settings, facts.sample_limit), read_sample(data.head)
        for frame in replaced([old_sample]):
            sampler.add(frame)
        sample, touched = sampler.frame(), join_ids([before, ids.filter(~_among(ids, before))])
        update = {"id": new_token(), "rows": rows, "overrides": True, "sample_limit": sampler.limit}
        result = facts.model_copy(
            update=update | {"source": facts.source.model_copy(update={"edited": True})}
        )
        if checked:
            check(
                _specimen(facts, old_sample),
                _specimen(result, sample),
                sample_reader(facts.layout, added),
                edits.name,
            )
        superseded = np.union1d(
            read_positions(data.head.path, SUPERSEDED),
            positions_of(in_table[np.isin(in_table[:, 0], differing)]),
        )
        frames = replaced(read_frames(data.head.path, CELLS))
        final = final and not worn_out(len(touched), rows)
        return self._commit(data.table, result, sample, touched, frames, superseded, final), unknown

    async def compacted(self, data: Data, *, final: bool = True) -> Data:
        """The same rows in a new lineage, in a table that holds nothing deleted or replaced."""
        facts = data.facts
        sampler = Sampler(facts.seed, data.settings)

        def finish(draft: Draft) -> Data:
            index_cells(self._party, draft.path, None)
            sample, table = sampler.frame(), draft.commit(new_token())
            update = {
                "table": table.name,
                "canary": digests.canary(facts.seed),
                "sample_limit": sampler.limit,
            }
            return self._commit(table, facts.model_copy(update=_new_lineage() | update), sample, final=final)

        with self._shelf.draft() as draft:
            runs = (
                partial(_from_store, parts)
                for parts in _grouped(
                    current_rows(data.table.path, data.head.path, facts), len(facts.layout.names)
                )
            )
            source = await self._party.workers.run(data.reader, False)
            await write_cells(self._party, draft.path, source, runs, facts.seed, data.used, sampler)
            return await self._party.workers.run(finish, draft)

    def _commit(
        self,
        table: Item,
        facts: Head,
        sample: pl.DataFrame,
        touched: pl.Series | None = None,
        rows: Iterable[pl.DataFrame] = (),
        superseded: Positions = NOWHERE,
        final: bool = True,
    ) -> Data:
        """Only a `final` version is what a repeated attempt may take for its result."""
        with self._shelf.draft() as draft:
            write_frames(draft.path, CELLS, map(pl.concat, _grouped(rows, sample.width)))
            write_frames(draft.path, TOUCHED, [] if touched is None else [touched.to_frame(ID)])
            write_frames(draft.path, SAMPLE, [sample])
            write_positions(draft.path, SUPERSEDED, superseded)
            settings = facts.source.settings
            form = form_of(
                sample[ID] if settings.period == "none" else people_of(sample[ID]), len(settings.id)
            )
            if facts.source.settings.period != "none":
                stored = partial(current_rows, table.path, draft.path, facts)
                periods = write_newest(draft.path, facts, stored, self._starmap(facts))
                facts = facts.model_copy(update={"periods": periods})
            facts = facts.model_copy(update={"attempt": self._attempt if final else "", "id_form": form})
            return Data(table, draft.commit(new_token(), facts))


def _same(entries: Words, others: Words) -> bool:
    return not any(map(len, digests.differences(sort_rows(entries), sort_rows(others))))
