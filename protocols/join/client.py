"""The client's side of a join session."""

import contextlib
from collections.abc import AsyncIterator

import numpy as np
from numpy.typing import NDArray

from protocols.blocks import oprf, shares, sources
from protocols.blocks.checking import check_table
from protocols.blocks.oprf import BlindedIds
from protocols.blocks.shares import StoredJoin
from protocols.blocks.shuffle import shuffle
from protocols.crypto import bloom, curve, x25519
from protocols.crypto.randomness import random_permutation
from protocols.crypto.x25519 import Points
from protocols.join import steps
from protocols.join.candidates import FILTER_FILE, receive_candidates, require_below, require_version
from protocols.join.masking import row_masks
from protocols.join.steps import SESSION
from protocols.roles import CLIENT, CLOUD, PROVIDER
from protocols.tables.settings import Source
from protocols.tables.table import Table, read_table
from runtime.errors import RefusedError
from runtime.part import Part
from runtime.party import Party
from runtime.protocol.messages import Words
from runtime.session import Channel, Session, open_session
from runtime.store.rowfile import RowWriter, read_rows, write_rows
from runtime.store.spool import Spool, block_ranges
from runtime.store.store import Draft
from runtime.tasks import ahead


async def join(party: Party, source: "Source | None" = None) -> StoredJoin:
    """Join `source`, or the config's table, with the provider's, learning only how many rows match."""
    run, config = party.workers.run, party.config
    shelf = shares.shelf(party.store, config.only_peer(PROVIDER))
    with party.step("join") as record:
        source = sources.own_table(party) if source is None else source
        table = await run(read_table, source, sources.keyed_settings(config), party.store.scratch)
        with contextlib.closing(table), shelf.draft() as draft:
            party.log.info("table read", lines=table.summary.lines())
            # The provider sees positions, so they must mean nothing.
            order = await run(random_permutation, table.rows)
            blinder, unblinder = curve.fresh_blinding()
            blinding_ids = ahead(oprf.map_ids(party, curve.blind, table.ids, blinder, order))
            async with blinding_ids as blinded, open_session(party, SESSION) as session:
                terms = await _send_ids(session, table, blinded, unblinder)
                version, matches = terms.version, await _receive_shares(session, terms, table, order, draft)
                facts = shares.JoinFacts(version=version.id, matches=matches, encoding=table.encoding)
                stored = StoredJoin(await run(draft.commit, session.id, facts))
        # Only now is it known that the provider has stored its half as well.
        await run(shelf.make_current, stored.item)
        record.note(matches=matches, ids=table.rows, version=version.id, x25519=x25519.backend())
        record.note(result=f"{matches:,} of {table.rows:,} ids match")
    return stored


async def _send_ids(
    session: Session, table: Table, blinded: AsyncIterator[Points], unblinder: bytes
) -> steps.Terms:
    provider, cloud = session.with_(PROVIDER), session.with_(CLOUD)
    await provider.send(steps.Batch(rows=table.rows, columns=len(table.encoding.words)))
    terms = await provider.receive(steps.Terms)
    version = terms.version
    await provider.send_blocks(BlindedIds, blinded)
    if terms.candidate_filter == CLOUD:
        await cloud.send(steps.Unblinder(version=version.id, scalar=unblinder))
    else:
        candidates = await receive_candidates(
            provider, table.rows, unblinder, await _filter(provider, version)
        )
        await cloud.send(steps.CandidateCount(version=version.id, count=len(candidates)))
        await cloud.send_array(steps.Candidates, candidates)
    return terms


async def _receive_shares(
    session: Session, terms: steps.Terms, table: Table, order: NDArray[np.int64], draft: Draft
) -> int:
    party, provider, cloud = session.party, session.with_(PROVIDER), session.with_(CLOUD)
    run, version, columns = party.workers.run, terms.version, len(table.encoding.words)
    with Spool(table.rows, columns, party.store.scratch) as own_columns:
        await run(own_columns.fill, table.blocks(), order)
        await shuffle.as_holder(provider, terms.shuffle, own_columns)

        matches = await cloud.receive(steps.ClientMatches)
        require_version(matches.version, version.id, CLOUD)
        require_below(np.array(matches.count), table.rows + 1, CLOUD)
        positions = await cloud.receive_array(steps.QueryPositions, (matches.count,), np.uint32)
        require_below(positions, table.rows, CLOUD)
        masks = row_masks(version.mask, version.columns, version.id)

        def store() -> None:
            with (
                RowWriter(shares.file_of(draft.path, PROVIDER), np.uint64, version.columns) as theirs,
                RowWriter(shares.file_of(draft.path, CLIENT), np.uint64, columns) as own,
            ):
                for start, stop in block_ranges(matches.count, version.columns + columns):
                    theirs.append(masks.expand(matches.seed, np.arange(start, stop)))
                    own.append(own_columns.take(positions[start:stop]))

        await run(store)
    return matches.count


async def _filter(provider: Channel, version: steps.Version) -> Words:
    """The version's Bloom filter, fetched once."""
    party = provider.party
    run, shelf = party.workers.run, party.store.shelf("filters", provider.session.peers[PROVIDER])
    cached = await run(shelf.sound, version.id)
    await provider.send(steps.FilterWanted(wanted=cached is None))
    if cached:
        return await run(read_rows, cached.path / FILTER_FILE)
    words = await provider.receive_array(steps.Filter, (bloom.words_for(version.rows), 1), np.uint64)

    def keep() -> None:
        # Another job of this client may have stored the same filter meanwhile.
        with shelf.draft() as draft, contextlib.suppress(RefusedError):
            write_rows(draft.path / FILTER_FILE, words)
            draft.commit(version.id)
        shelf.keep_only([version.id])

    await run(keep)
    return words


async def _run(party: Party) -> None:
    await join(party)


PART = Part(run=_run, check=check_table)
