"""The provider's data version, and the table of partial scores that it seals for each client and model."""

import time

import numpy as np
import polars as pl

from protocols.blocks import versions
from protocols.blocks.checking import check_table
from protocols.blocks.locks import Locks
from protocols.blocks.sealed import downloads, tag_index
from protocols.blocks.sealed.downloads import Offer
from protocols.blocks.sealed.sealed_rows import sealed
from protocols.blocks.sources import DataFile
from protocols.blocks.versions import Version
from protocols.crypto import curve
from protocols.models.model import Floats, ModelHalf
from protocols.predict.steps import RECORD_WORDS
from protocols.roles import CLIENT
from protocols.tables.features import read_features
from protocols.tables.ids.keys import join_ids
from runtime.errors import InputError, RefusedError
from runtime.party import Party
from runtime.publication import Publication
from runtime.session import Session
from runtime.store.spool import Words
from runtime.store.store import Item, Shelf, new_token

FORMAT = 1
_TABLES = "sealed-scores"


class Table(downloads.Download):
    key: bytes
    data: str


async def publish(publication: Publication) -> None:
    """Record which data may be scored. Tables are sealed later, since only a client can name its model."""
    party, data = publication.party, await publication.once(versions.data_file)
    run, recipe = party.workers.run, [FORMAT, data.fingerprint]

    async def prepare() -> Item:
        await run(check_table, party)  # A file that cannot be read must not replace the last good one.
        data.require_unchanged()
        with party.store.versions("predict").draft() as draft:
            return await run(
                draft.commit, new_token(), Version(recipe=recipe, id_terms=data.settings.terms())
            )

    await versions.reuse_or_prepare(publication, "predict", "", recipe, prepare)


async def table_for(session: Session, half: ModelHalf, version: Item) -> Item:
    """One table at a time is sealed for a client, and sessions that want the same one share it."""
    party, client = session.party, session.peers[CLIENT]
    shelf = party.store.shelf(_TABLES, client)
    session.record.note(sealed_rows=0, sealing_s=0.0)

    async def stored() -> Item | None:
        tables = await party.workers.run(shelf.all)
        wanted = half.id, version.name
        return next(
            (own for own in tables if (own.facts(Table).subject, own.facts(Table).data) == wanted), None
        )

    async def seal() -> Item:
        if table := await stored():
            return table
        started = time.monotonic()
        table = await _seal(party, shelf, half, version)
        rows, seconds = table.facts(Table).offer.rows, round(time.monotonic() - started, 4)
        session.record.note(sealed_rows=rows, sealing_s=seconds)
        return table

    return await stored() or await party.memory(Locks).run_to_end(seal, "predict", client)


def _partial_scores(party: Party, data: DataFile, half: ModelHalf) -> tuple[pl.Series, Floats]:
    blocks = read_features(data.path, data.settings, half.encoding, unique=True)
    runs = [(block.ids, half.score(block.features)) for block in blocks]
    data.require_unchanged()
    party.log.info("table read", lines=blocks.summary.lines())
    return join_ids([ids for ids, _ in runs]), np.concatenate([scores for _, scores in runs])


async def _seal(party: Party, shelf: Shelf, half: ModelHalf, version: Item) -> Item:
    run, data = party.workers.run, await DataFile.of(party)
    if data.fingerprint != version.facts(Version).recipe[1]:
        raise RefusedError(
            "its data has changed since it was published, so it cannot seal scores for this model; "
            "its operator must run publish"
        )
    try:
        ids, scores = await run(_partial_scores, party, data, half)
    except InputError as error:
        party.log.error("the data does not fit a model", model=half.id, error=error.message)
        raise RefusedError("its data no longer fits this model, and its log says why; train again") from None
    offer, key = Offer(version=new_token(), rows=len(ids), words=RECORD_WORDS), curve.fresh_scalar()

    def read(chunk: slice) -> tuple[list[bytes], Words]:
        return ids[chunk].to_list(), scores[chunk, None].view(np.uint64)

    with shelf.draft() as draft:
        async with sealed(party, read, offer.rows, offer.words, key, offer.version) as result:
            await run(result.rows.save, draft.path / tag_index.ROWS_FILE)
        facts = Table(offer=offer, key=key, subject=half.id, data=version.name)
        table = await run(draft.commit, offer.version, facts)
    await run(downloads.prune, shelf, table)
    return table
