"""The cloud's side of preparing a version, and of a join session."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from protocols.blocks.sealed import tag_index
from protocols.blocks.sealed.tag_index import TagIndex
from protocols.blocks.shuffle import shuffle
from protocols.crypto import bloom, curve
from protocols.crypto.randomness import fresh_seed, random_permutation
from protocols.join import common
from protocols.join.shuffled import steps
from protocols.join.shuffled.candidates import FILTER_FILE, receive_candidates, require_below, require_version
from protocols.join.shuffled.masking import row_masks
from protocols.join.shuffled.steps import PREPARE, SESSION
from protocols.privacy.paying import Ready
from protocols.roles import CLIENT, CLOUD, PROVIDER
from runtime.errors import StaleError
from runtime.part import Answer
from runtime.protocol.messages import Positions, Words
from runtime.session import Session
from runtime.store.migrations import Stored
from runtime.store.rowfile import BLOCK_BYTES, RowWriter, read_rows, write_rows
from runtime.store.spool import block_ranges
from runtime.store.store import Item, Shelf
from runtime.tasks import together


class _Index(Stored):
    version: steps.Version
    key: bytes


@dataclass(frozen=True)
class _Prepared:
    version: steps.Version
    base_key: bytes
    filter_words: Words
    index: TagIndex

    @classmethod
    def read(cls, item: Item) -> "_Prepared":
        facts = item.facts(_Index)
        return cls(facts.version, facts.key, read_rows(item.path / FILTER_FILE), TagIndex(item.path))


def _shelf(session: Session) -> Shelf:
    return common.cloud_shelf(session.party.store, "shuffled", session.peers[PROVIDER])


async def _load(session: Session, version: str) -> _Prepared:
    party = session.party
    item = await party.workers.run(_shelf(session).get, version)
    if item is None:
        raise StaleError(f"it lacks version {version}; the provider will prepare afresh, so run again")
    return await common.loaded(party, item, _Prepared.read)


async def _stand_by(session: Session, version: str) -> None:
    """Spare the first client the wait."""
    if (await _load(session, version)).version.rows >= common.LARGE_TABLE:
        await session.party.workers.warm(curve.tag_blinded)


async def prepare(session: Session) -> None:
    provider, run, shelf = session.with_(PROVIDER), session.party.workers.run, _shelf(session)
    request = await session.receive(PROVIDER, steps.Reuse, steps.NewVersion)
    await run(common.keep_only, session.party.store, session.peers[PROVIDER], request.kept)
    if isinstance(request, steps.Reuse):
        session.record.note(version=request.version)
        held = await run(shelf.sound, request.version) is not None
        if held:
            await _stand_by(session, request.version)
        await provider.send(steps.Held(held=held))
        return

    version = request.version
    session.record.note(version=version.id, rows=version.rows)
    session.party.config.limits.require_within("table_rows", version.rows)
    permutation, base_key = await run(random_permutation, version.rows), fresh_seed()
    masks = partial(row_masks(version.mask, version.columns, version.id).expand, base_key)
    await shuffle.as_permuter(provider, request.shuffle, permutation, version.columns, masks)
    tags = await provider.receive_array(steps.RowTags, (version.rows, 2), np.uint64)
    filter_words = await provider.receive_array(steps.Filter, (bloom.words_for(version.rows), 1), np.uint64)

    def store() -> None:
        """Tag -> position. A row's base seed follows from its position and the version's key."""
        permuted = tags.take(permutation, axis=0)
        order = tag_index.sort_order(permuted)
        with shelf.draft() as draft:
            with RowWriter(draft.path / tag_index.ROWS_FILE, np.uint64, 3) as writer:
                for start, stop in block_ranges(version.rows, 3):
                    positions = order[start:stop]
                    writer.append(
                        np.column_stack([permuted.take(positions, axis=0), positions.astype(np.uint64)])
                    )
            tag_index.write_directory(draft.path, tags)
            write_rows(draft.path / FILTER_FILE, filter_words)
            draft.commit(version.id, _Index(version=version, key=base_key))

    await run(store)
    await _stand_by(session, version.id)
    await provider.send(steps.Stored())


def _match(index: TagIndex, candidates: Words) -> Positions:
    """(table position, query position) for each distinct tag that is held, in a fresh random order."""
    found = index.find(candidates[:, :2])
    table_positions, first = np.unique(found.rows[:, 0], return_index=True)
    pairs = np.column_stack([table_positions, candidates[found.queries[first], 2]]).astype(np.uint32)
    return pairs[random_permutation(len(pairs))]


async def join(session: Session) -> None:
    provider, client, workers = session.with_(PROVIDER), session.with_(CLIENT), session.party.workers
    query = await provider.receive(steps.Query)
    session.record.note(version=query.version, ids=query.rows)
    session.party.config.limits.require_within("batch_ids", query.rows)
    prepared = await _load(session, query.version)
    version = prepared.version
    masks = row_masks(version.mask, version.columns, version.id)
    # As if every id matched: the blocks of corrections on their way, and the copies that making them takes.
    await session.reserve(150 * query.rows + 16 * min(8 * query.rows * masks.correction_words, BLOCK_BYTES))
    await provider.send(Ready())

    if query.candidate_filter == CLOUD:
        unblinder = await client.receive(steps.Unblinder)
        require_version(unblinder.version, version.id, CLIENT)
        candidates = await receive_candidates(provider, query.rows, unblinder.scalar, prepared.filter_words)
    else:
        announced = await client.receive(steps.CandidateCount)
        require_version(announced.version, version.id, CLIENT)
        require_below(np.array(announced.count), query.rows + 1, CLIENT)
        candidates = await client.receive_array(steps.Candidates, (announced.count, 3), np.uint64)
        require_below(candidates[:, 2], query.rows, CLIENT)

    pairs = await workers.run(_match, prepared.index, candidates)
    if len(pairs) < query.min_matches:
        raise common.too_few(query.min_matches)
    session.record.note(matches=len(pairs))
    seed = fresh_seed()

    async def tell_client() -> None:
        await client.send(steps.ClientMatches(version=version.id, count=len(pairs), seed=seed))
        await client.send_array(steps.QueryPositions, pairs[:, 1])

    async def tell_provider() -> None:
        await provider.send(steps.ProviderMatches(version=version.id, count=len(pairs)))
        await provider.send_array(steps.Pairs, pairs)
        corrections = (
            masks.correction(prepared.base_key, pairs[start:stop, 0], seed, np.arange(start, stop))
            for start, stop in block_ranges(len(pairs), masks.correction_words)
        )
        await provider.send_blocks(steps.Corrections, workers.iterate(corrections))

    await together(tell_client(), tell_provider())


ANSWERS = [Answer(PREPARE, prepare), Answer(SESSION, join)]
