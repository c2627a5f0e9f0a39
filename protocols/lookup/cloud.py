"""The cloud's side of a lookup: it hands out sealed records by position."""

import contextlib
from collections.abc import AsyncIterator, Iterable
from functools import partial

import numpy as np

from protocols.blocks.sealed import copies
from protocols.blocks.sealed.copies import Keep, Keeper, Offers
from protocols.blocks.sealed.queries import Done
from protocols.lookup import steps
from protocols.lookup.positions import is_light, live_records, receive_ascending
from protocols.lookup.steps import PREPARE, SESSION
from protocols.roles import CLIENT, PROVIDER
from runtime.errors import ProtocolError
from runtime.part import Answer, Part
from runtime.protocol.messages import Positions, Words
from runtime.session import Channel, Session
from runtime.store.rowfile import RowFile
from runtime.store.spool import block_ranges
from runtime.store.store import Item

_FILE = "records.rows"
_NONE = np.empty((0, 1), np.uint64)


def _keeper(session: Session) -> Keeper:
    return Keeper(
        session.party.store.shelf("records", session.peers[PROVIDER]), _FILE, lambda offer: offer.words
    )


async def _hold(session: Session) -> list[Item]:
    provider = session.with_(PROVIDER)
    offers = (await provider.receive(Offers)).offers
    for offer in offers:
        session.party.config.limits.require_within("table_rows", offer.rows)
    return await _keeper(session).receive(provider, offers)


async def prepare(session: Session) -> None:
    keep = await session.receive(PROVIDER, Keep)
    await session.party.workers.run(copies.keep_only, _keeper(session).shelf, keep.versions)
    await _hold(session)


async def lookup(session: Session) -> None:
    provider, client, workers = session.with_(PROVIDER), session.with_(CLIENT), session.party.workers
    table, total = await provider.receive(steps.Table), 0
    session.record.note(version=table.layers[-1].version, ids=total)
    with contextlib.ExitStack() as exits:
        # The layers and then, with a delta, the positions in the base that it supersedes.
        files = (
            [exits.enter_context(RowFile(item.path / _FILE)) for item in await _hold(session)]
            if table.whole
            else []
        )
        files, rest = files[: len(table.layers)], files[len(table.layers) :]
        superseded = [await workers.run(rest[0].read) if rest else _NONE, _NONE]
        while allowed := await session.next_request(PROVIDER, steps.Allowance, Done):
            session.party.config.limits.require_within("batch_ids", allowed.ids)
            shapes = [(slots, offer.words) for slots, offer in zip(allowed.slots, table.layers, strict=False)]
            if len(allowed.slots) != len(table.layers) or (
                table.whole and shapes != [(file.rows, file.columns) for file in files]
            ):
                raise ProtocolError("provider describes another table than it stored")
            total += allowed.ids
            session.record.note(ids=total)
            asked = [
                await receive_ascending(client, steps.Asked, min(allowed.ids, slots), slots)
                for slots in allowed.slots
            ]
            for number, (own, shape) in enumerate(zip(asked, shapes, strict=True)):
                records: Iterable[Words] | AsyncIterator[Words]
                if table.whole and is_light(len(own), shape[1]):
                    records = [live_records(files[number], superseded[number], own)]
                elif table.whole:
                    chunks = [own[start:stop] for start, stop in block_ranges(len(own), shape[1])]
                    records = workers.iterate(
                        map(partial(live_records, files[number], superseded[number]), chunks)
                    )
                else:
                    records = _passing(provider, shape, own)
                await client.send_blocks(steps.Records, records)


async def _passing(provider: Channel, shape: tuple[int, int], asked: Positions) -> AsyncIterator[Words]:
    """The slots asked for, picked from a cover as it streams by."""
    start = 0
    async for block in provider.receive_blocks(steps.Records, shape):
        low, high = np.searchsorted(asked, np.array([start, start + len(block)], np.uint32))
        yield block[asked[low:high] - start]
        start += len(block)


PART = Part(answers=[Answer(PREPARE, prepare), Answer(SESSION, lookup, urgent=True)])
