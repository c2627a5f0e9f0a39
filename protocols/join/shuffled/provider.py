"""The provider's side of a shuffled join."""

from functools import partial

import numpy as np

from protocols.blocks import oprf, shares, sources
from protocols.blocks.oprf import BlindedIds, TwiceBlindedIds
from protocols.blocks.sealed import layers
from protocols.blocks.shuffle import shuffle
from protocols.crypto import curve
from protocols.crypto.masks import AesMasks
from protocols.crypto.randomness import fresh_seed, random_permutation
from protocols.join import common
from protocols.join.settings import JoinSettings
from protocols.join.shuffled import steps
from protocols.join.shuffled.candidates import FILTER_FILE, require_below, require_version
from protocols.join.shuffled.masking import row_masks
from protocols.join.shuffled.preparing import MASKED_FILE, SUBJECT, Prepared
from protocols.privacy import budget
from protocols.privacy.counts import CountNoise
from protocols.privacy.level import EXACT
from protocols.privacy.paying import Ready
from protocols.roles import CLIENT, CLOUD, PROVIDER
from runtime.protocol.messages import Positions, Words
from runtime.session import Session
from runtime.store.rowfile import RowFile, RowWriter
from runtime.store.spool import RESIDENT_BYTES, block_ranges

SESSION = steps.SESSION


async def join(session: Session) -> None:
    party, client, cloud = session.party, session.with_(CLIENT), session.with_(CLOUD)
    run, settings = party.workers.run, party.config.section(JoinSettings)
    common.require_flow(party.config, "shuffled")
    [item] = await run(layers.published, party, "join", SUBJECT)
    prepared = item.facts(Prepared)
    sources.require_same_ids(party.config, prepared.id_terms)
    version = prepared.version
    session.record.note(version=version.id)
    shelf = shares.shelf(party.store, session.peers[CLIENT])

    with (
        item.held(),
        RowFile(item.path / MASKED_FILE) as masked_rows,
        RowFile(item.path / FILTER_FILE) as filter_file,
        shelf.draft() as draft,
    ):
        batch = await client.receive(steps.Batch)
        session.record.note(ids=batch.rows)
        party.config.limits.require_within("batch_cells", batch.rows * batch.columns)
        party.config.limits.require_within("batch_ids", batch.rows)
        spool = 8 * batch.rows * batch.columns
        await session.reserve(
            400 * batch.rows + 2 * min(spool, RESIDENT_BYTES), 2 * spool + 8 * batch.rows * version.columns
        )
        place = settings.candidate_filter
        await cloud.send(
            steps.Query(
                version=version.id,
                rows=batch.rows,
                candidate_filter=place,
                min_matches=CountNoise.at(EXACT).minimum(settings.min_matches),
            )
        )
        await cloud.receive(Ready)
        await budget.charge_with_quota(session, batch.rows, EXACT.cost)
        await client.send(steps.Terms(version=version, shuffle=settings.shuffle, candidate_filter=place))

        # Blind again and permute, so that nobody can tie a tag to an id.
        blinded = oprf.map_points(client, BlindedIds, batch.rows, curve.blind_again, prepared.key)
        chunks = [points async for points in blinded]
        permutation = await run(random_permutation, batch.rows)
        if place == CLIENT and (await client.receive(steps.FilterWanted)).wanted:
            await client.send_blocks(steps.Filter, party.workers.iterate(filter_file.blocks()))
        await session.with_(place).send_array(
            TwiceBlindedIds, await run(lambda: np.concatenate(chunks)[permutation])
        )

        # The client's columns follow the same permutation. Their masks are this side's shares of them.
        client_shares = partial(AesMasks(batch.columns).expand, fresh_seed())
        await shuffle.as_permuter(client, settings.shuffle, permutation, batch.columns, client_shares)

        matches = await cloud.receive(steps.ProviderMatches)
        require_version(matches.version, version.id, CLOUD)
        require_below(np.array(matches.count), batch.rows + 1, CLOUD)
        pairs = await cloud.receive_array(steps.Pairs, (matches.count, 2), np.uint32)
        require_below(pairs[:, 0], version.rows, CLOUD)
        require_below(pairs[:, 1], batch.rows, CLOUD)
        masks = row_masks(version.mask, version.columns, version.id)

        with RowWriter(shares.file_of(draft.path, PROVIDER), np.uint64, version.columns) as writer:

            def correct(positions: Positions, corrections: Words) -> None:
                writer.append(masked_rows.take(positions[: len(corrections)]) + masks.difference(corrections))

            async for block in cloud.receive_blocks(
                steps.Corrections, (matches.count, masks.correction_words)
            ):
                await run(correct, pairs[writer.rows :, 0], block)

        def store() -> None:
            with RowWriter(shares.file_of(draft.path, CLIENT), np.uint64, batch.columns) as writer:
                for start, stop in block_ranges(matches.count, batch.columns):
                    writer.append(client_shares(pairs[start:stop, 1]))
            draft.commit(
                session.id,
                shares.JoinFacts(
                    version=version.id, rows=matches.count, matches=matches.count, encoding=prepared.encoding
                ),
            )

        await run(store)
    session.record.note(matches=matches.count)
    await session.finish()
    await run(common.retain, party, session.peers[CLIENT])
