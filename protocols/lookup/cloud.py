"""The cloud's side of a lookup: it hands out sealed records by position."""

import contextlib
from collections.abc import AsyncIterator

import numpy as np

from protocols.blocks.locks import Locks
from protocols.blocks.sealed.downloads import Offer
from protocols.blocks.sealed.queries import Done
from protocols.lookup import steps
from protocols.lookup.positions import receive_ascending
from protocols.lookup.steps import PREPARE, SESSION
from protocols.roles import CLIENT, PROVIDER
from runtime.errors import ProtocolError, RefusedError
from runtime.part import Answer, Part
from runtime.protocol.messages import Positions, Words
from runtime.session import Channel, Session
from runtime.store.rowfile import RowFile, RowWriter
from runtime.store.spool import block_ranges
from runtime.store.store import Item, Shelf

_FILE = "records.rows"


def _shelf(session: Session) -> Shelf:
    return session.party.store.shelf("records", session.peers[PROVIDER])


async def _hold(session: Session, offer: Offer, item: Item | None) -> None:
    """Sessions take turns, so that the table travels once. A turn never waits for a client."""
    provider, run = session.with_(PROVIDER), session.party.workers.run
    async with session.party.memory(Locks).named("records", session.peers[PROVIDER], offer.version):
        item = item or await run(_shelf(session).get, offer.version)
        await provider.send(steps.Held(held=item is not None))
        if item:
            return
        with _shelf(session).draft() as draft:
            with RowWriter(draft.path / _FILE, np.uint64, offer.words) as writer:
                async for block in provider.receive_blocks(steps.Records, (offer.rows, offer.words)):
                    await run(writer.append, block)
            with contextlib.suppress(RefusedError):  # An aborted session's commit may have come through.
                await run(draft.commit, offer.version)
    await provider.send(steps.Stored())


async def prepare(session: Session) -> None:
    run, shelf = session.party.workers.run, _shelf(session)
    keep = await session.receive(PROVIDER, steps.Keep)
    await run(shelf.keep_only, keep.versions)
    for offer in keep.offers:
        await _hold(session, offer, await run(shelf.sound, offer.version))


async def lookup(session: Session) -> None:
    provider, client, workers = session.with_(PROVIDER), session.with_(CLIENT), session.party.workers
    table = await provider.receive(steps.Table)
    offer, shelf, total = table.offer, _shelf(session), 0
    session.record.note(version=offer.version, ids=total)
    if table.whole:
        await _hold(session, offer, None)

    with RowFile(shelf.path / offer.version / _FILE) if table.whole else contextlib.nullcontext() as file:
        while isinstance(allowed := await session.receive(PROVIDER, steps.Allowance, Done), steps.Allowance):
            session.party.config.limits.require_within("batch_ids", allowed.ids)
            if file and (file.rows, file.columns) != (allowed.slots, offer.words):
                raise ProtocolError("provider describes another table than it stored")
            total += allowed.ids
            session.record.note(ids=total)
            asked = await receive_ascending(
                client, steps.Asked, min(allowed.ids, allowed.slots), allowed.slots
            )
            if file:
                chunks = [asked[start:stop] for start, stop in block_ranges(len(asked), offer.words)]
                records = workers.iterate(map(file.take, chunks))
            else:
                records = _passing(provider, (allowed.slots, offer.words), asked)
            await client.send_blocks(steps.Records, records)


async def _passing(provider: Channel, shape: tuple[int, int], asked: Positions) -> AsyncIterator[Words]:
    """The slots asked for, picked from a cover as it streams by."""
    start = 0
    async for block in provider.receive_blocks(steps.Records, shape):
        low, high = np.searchsorted(asked, np.array([start, start + len(block)], np.uint32))
        yield block[asked[low:high] - start]
        start += len(block)


PART = Part(answers=[Answer(PREPARE, prepare), Answer(SESSION, lookup)])
