"""The provider's data version, and the table of partial scores that it seals for each client and model."""

import time

import numpy as np
import polars as pl

from protocols.blocks import downloads, sources, tag_index
from protocols.blocks.checking import check_table
from protocols.blocks.downloads import Offer
from protocols.blocks.locks import Locks
from protocols.blocks.model import Floats, ModelHalf
from protocols.blocks.sealed_rows import sealed
from protocols.blocks.sources import DataFile
from protocols.blocks.spool import Words
from protocols.crypto import curve
from protocols.predict.steps import CLIENT, RECORD_WORDS
from protocols.tables.applying import read_features
from protocols.tables.keys import join_ids
from runtime.errors import InputError, RefusedError
from runtime.ledger import require_format
from runtime.party import Party
from runtime.session import Session
from runtime.store import Item, Shelf, Store, new_token

FORMAT = 1
_TABLES = "sealed-scores"


async def publish(party: Party) -> None:
    """Record which data may be scored. Tables are sealed later, since only a client can name its model."""
    run, shelf = party.workers.run, party.store.versions("predict")
    data = await DataFile.to_publish(party, "predict")
    version = await run(sources.find_version, shelf, [FORMAT, data.fingerprint])
    if version is None:
        await run(check_table, party)  # A file that cannot be read must not replace the last good one.
        data.require_unchanged()
        facts = {"recipe": [FORMAT, data.fingerprint], "id_terms": data.settings.terms()}
        with shelf.draft() as draft:
            version = await run(draft.commit, new_token(), facts)
    await run(shelf.make_current, version)
    await run(_keep_only, party.store, version.name)


def _keep_only(store: Store, version: str) -> None:
    """Open links lose nothing by it: they hold their key, and their client holds the table."""
    store.versions("predict").keep_only([version])
    for client in store.shelf(_TABLES).names():
        tables = store.shelf(_TABLES, client)
        tables.keep_only([table.name for table in tables.all() if table.facts["data"] == version])


async def table_for(session: Session, half: ModelHalf, version: Item) -> Item:
    """One table at a time is sealed for a client, and sessions that want the same one share it."""
    party, client = session.party, session.peers[CLIENT]
    shelf = party.store.shelf(_TABLES, client)
    require_format(version.facts["recipe"][0], FORMAT, version.path)
    session.record.note(sealed_rows=0, sealing_s=0.0)

    async def stored() -> Item | None:
        tables = await party.workers.run(shelf.all)
        wanted = half.id, version.name
        return next((own for own in tables if (own.facts["subject"], own.facts["data"]) == wanted), None)

    async def seal() -> Item:
        if table := await stored():
            return table
        started = time.monotonic()
        table = await _seal(party, shelf, half, version)
        rows, seconds = table.facts["offer"]["rows"], round(time.monotonic() - started, 4)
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
    if data.fingerprint != version.facts["recipe"][1]:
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
        facts = {"offer": offer.model_dump(), "key": key, "subject": half.id, "data": version.name}
        table = await run(draft.commit, offer.version, facts)
    await run(downloads.prune, shelf, table)
    return table
