"""The provider's side of publishing: a sealed table for each set of columns that some client may see."""

import contextlib
import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from protocols.arrays import Words
from protocols.blocks.locks import Locks
from protocols.blocks.published.data import Data, take_up
from protocols.blocks.sealed import copies, sealer
from protocols.blocks.sealed.copies import Copy, Keep, Offer
from protocols.blocks.sealed.layers import SUPERSEDED_FILE, Table
from protocols.blocks.sealed.sealer import Block, Contents, Kind
from protocols.crypto.sealing import CHECK_WORDS, TAG_WORDS
from protocols.lookup import covers, records
from protocols.lookup.settings import ProviderLookupSettings, View, subject_of
from protocols.lookup.steps import PREPARE
from protocols.roles import CLOUD
from protocols.tables.read.chunks import CELL_CPU_S, Reader
from runtime.config.schema import Config
from runtime.errors import InputError
from runtime.party import Party
from runtime.publication import Publication
from runtime.session import open_session
from runtime.store.migrations import Document
from runtime.store.rowfile import RowFile, read_blocks
from runtime.store.spool import block_ranges


def view_of(config: Config, client: str) -> View | None:
    view = config.section(ProviderLookupSettings).columns.get(client)
    return sorted(set(view)) if isinstance(view, list) else view


def views(config: Config) -> list[View]:
    """The distinct ones. Nothing is shown by default, so a misspelt name cannot show too much."""
    found: list[View] = []
    for client in (name for name, grants in config.policy.items() if "lookup" in grants):
        if (view := view_of(config, client)) is None:
            raise InputError(
                f'{config.path}: {client} is granted lookup, but "lookup.columns.{client}" is missing',
                "list the columns that it may see, or write all.",
            )
        found += [] if view in found else [view]
    return found


def _whole_key(client: str) -> str:
    return f"lookup/whole/{client}"


def note_cover(party: Party, client: str, whole: bool) -> bool:
    """Whether that is news. The cloud is given new versions only while a client's last cover was `all`."""
    if news := party.store.ledger.get(_whole_key(client)) is not whole:
        party.store.ledger.put(_whole_key(client), whole)
    return news


@dataclass(frozen=True)
class _Records(Kind):
    party: Party
    data: Data
    view: View
    job, unique_ids, notes = "lookup", False, 1

    @property
    def subject(self) -> str:
        return subject_of(self.view)

    @contextlib.contextmanager
    def read(self, source: Reader, frozen: Document | None) -> Iterator[Contents]:
        limit = self.party.config.section(ProviderLookupSettings).max_table_mb
        with tempfile.TemporaryFile(dir=self.party.store.scratch) as file:
            table = records.read(
                source,
                self.data.settings,
                self.view,
                limit,
                file,
                frozen["words"] if frozen else None,
                self.party.workers.on_cluster(source.cells * CELL_CPU_S),
            )
            if frozen is None:
                self.party.log.info("table read", lines=table.summary.lines())

            def blocks() -> Iterator[Block]:
                for start, stop in block_ranges(len(table.ids), table.words):
                    yield table.ids[start:stop], table.payloads(slice(start, stop))

            own = {"words": table.words, "columns": [column.model_dump() for column in table.columns]}
            yield Contents(
                frozen or own,
                table.words,
                blocks,
                covers.seal,
                (np.zeros(table.words - CHECK_WORDS, np.uint64),),
            )

    def annotate(self, folder: Path, notes: Words) -> None:
        covers.write_buckets(folder, notes[:, 0].astype(np.uint32))


async def publish(publication: Publication) -> None:
    party, data = publication.party, await publication.once(take_up)
    tables = [
        await sealer.publish(publication, data, _Records(party, data, view)) for view in views(party.config)
    ]
    publication.notes["views"] = len(tables)
    await place(party, tables)


def _superseded_id(delta: str) -> str:
    return hashlib.sha256(delta.encode()).hexdigest()[:32]


def for_cloud(table: Table) -> list[Copy]:
    """The records without their tags, and then any positions that the delta supersedes. It blocks."""
    own = [layer.copy(slice(TAG_WORDS, None)) for layer in table.layers]
    for delta in table.items[1:]:
        with RowFile(delta.path / SUPERSEDED_FILE) as file:
            if file.rows:
                own.append(
                    Copy(
                        Offer(version=_superseded_id(delta.name), rows=file.rows, words=1),
                        partial(read_blocks, file.path),
                    )
                )
    return own


async def place(party: Party, tables: Sequence[Table] = ()) -> None:
    """Have the cloud hold those of `tables` that `cover: all` needs, and drop what nobody needs."""

    def needed() -> tuple[list[str], list[Copy]]:
        clients = [
            name
            for name, grants in party.config.policy.items()
            if "lookup" in grants and party.store.ledger.get(_whole_key(name))
        ]
        whole = [
            subject_of(view) for client in clients if (view := view_of(party.config, client)) is not None
        ]
        kept = [
            item.name
            for item in party.store.versions("lookup").all()
            if item.document.get("subject") in whole
        ]
        return kept, [copy for table in tables if table.version in kept for copy in for_cloud(table)]

    async with party.memory(Locks).named("lookup"), open_session(party, PREPARE) as session:
        kept, offered = await party.workers.run(needed)
        await session.send(CLOUD, Keep(versions=[*kept, *map(_superseded_id, kept)]))
        await copies.send(session.with_(CLOUD), offered)
