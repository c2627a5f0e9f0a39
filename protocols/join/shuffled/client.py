"""The client's side of a shuffled join."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from protocols.blocks import shares
from protocols.blocks.oprf import BlindedIds
from protocols.blocks.shares import JoinFacts
from protocols.blocks.shuffle import shuffle
from protocols.crypto import bloom
from protocols.join.keys import Blinded
from protocols.join.shuffled import steps
from protocols.join.shuffled.candidates import FILTER_FILE, receive_candidates, require_below, require_version
from protocols.join.shuffled.masking import row_masks
from protocols.privacy import budget
from protocols.privacy.level import EXACT
from protocols.roles import CLIENT, CLOUD, PROVIDER
from protocols.tables.table import Table
from runtime.errors import RefusedError
from runtime.protocol.messages import Words
from runtime.session import Channel, Session
from runtime.store.rowfile import RowWriter, read_rows, write_rows
from runtime.store.spool import Spool, block_ranges

SESSION = steps.SESSION


async def join(
    session: Session,
    table: Table,
    order: NDArray[np.int64],
    blinded: Mapping[str, Blinded],
    folder: Path,
) -> JoinFacts:
    """`blinded` has the provider's keys in `order`. This side's shares go into `folder`."""
    terms = await _send_ids(session, table, blinded[session.peers[PROVIDER]])
    matches = await _receive_shares(session, terms, table, order, folder)
    return JoinFacts(version=terms.version.id, rows=matches, matches=matches, encoding=table.encoding)


async def _send_ids(session: Session, table: Table, blinded: Blinded) -> steps.Terms:
    provider, cloud, unblinder = session.with_(PROVIDER), session.with_(CLOUD), blinded.unblinder
    await provider.send(steps.Batch(rows=table.rows, columns=len(table.encoding.words)))
    terms = await provider.receive(steps.Terms)
    await budget.charge(session.party, [session.peers[PROVIDER]], EXACT.cost)
    version = terms.version
    await provider.send_blocks(BlindedIds, blinded.points)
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
    session: Session, terms: steps.Terms, table: Table, order: NDArray[np.int64], folder: Path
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
                RowWriter(shares.file_of(folder, PROVIDER), np.uint64, version.columns) as theirs,
                RowWriter(shares.file_of(folder, CLIENT), np.uint64, columns) as own,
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
