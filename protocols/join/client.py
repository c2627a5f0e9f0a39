"""The client's side of a join, in either flow."""

import contextlib
from pathlib import Path

from protocols.blocks import oprf, shares, sources
from protocols.blocks.checking import check_table
from protocols.blocks.shares import StoredJoin, TableFacts
from protocols.crypto import curve, x25519
from protocols.crypto.randomness import random_permutation
from protocols.join import common
from protocols.join.sealed import client as sealed
from protocols.join.settings import flow_of
from protocols.join.shuffled import client as shuffled
from protocols.privacy import budget
from protocols.roles import PROVIDER
from protocols.tables.fingerprint import file_hash
from protocols.tables.settings import DataSettings, Source
from protocols.tables.table import Table
from runtime.errors import InputError
from runtime.part import Part
from runtime.party import Party
from runtime.session import open_session
from runtime.tasks import ahead


def _described(table: Table, source: "Source", settings: DataSettings) -> TableFacts:
    return TableFacts(
        source=table.summary.source,
        rows=table.rows,
        sha256=file_hash(source) if isinstance(source, Path) else None,
        settings=settings.model_dump(mode="json", exclude={"path"}, exclude_defaults=True),
    )


async def join(party: Party, source: "Source | None" = None) -> StoredJoin:
    """Join `source`, or the config's table, with the provider's, learning only about how many rows match."""
    run, config, provider = party.workers.run, party.config, party.config.only_peer(PROVIDER)
    shelf, is_sealed = shares.shelf(party.store, provider), flow_of(config) == "sealed"
    flow = sealed if is_sealed else shuffled
    with party.step("join") as record:
        if not is_sealed and config.section(DataSettings).weight is not None:
            raise InputError("data.weight needs join.flow: sealed", "remove it, or join by the sealed flow.")
        source = sources.own_table(party) if source is None else source
        table = await run(
            Table, source, sources.keyed_settings(config), party.store.scratch, binned=is_sealed
        )
        with contextlib.closing(table), shelf.draft() as draft:
            party.log.info("table read", lines=table.summary.lines())
            described = await run(_described, table, source, config.section(DataSettings))
            # Peers see positions, so they must mean nothing.
            order = await run(random_permutation, table.rows)
            blinder, unblinder = curve.fresh_blinding()
            blinding = ahead(oprf.map_ids(party, curve.blind, table.ids, blinder, order))
            async with blinding as blinded, open_session(party, flow.SESSION) as session:
                facts = await flow.join(session, table, order, blinded, unblinder, draft.path)
                facts = facts.model_copy(update={"table": described})
                stored = StoredJoin(await run(draft.commit, session.id, facts))
        # Only now is it known that the provider has stored its half as well.
        await run(shelf.make_current, stored.item)
        await run(common.retain, party, provider)
        record.estimate(matches=facts.matches)
        record.note(ids=table.rows, version=facts.version, exact=facts.exact, x25519=x25519.backend())
        record.note(result=f"{'' if facts.exact else 'about '}{facts.matches:,} of {table.rows:,} ids match")
    return stored


async def _run(party: Party) -> None:
    await join(party)


PART = Part(run=_run, check=check_table, status=budget.status)
