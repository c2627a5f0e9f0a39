"""The client's side of a join, in either flow."""

import contextlib
from importlib import import_module
from pathlib import Path
from types import ModuleType

import polars as pl

from protocols.blocks import shares, sources
from protocols.blocks.id_notices import comparing_forms
from protocols.blocks.segment_settings import ProfileSettings
from protocols.blocks.shares import StoredJoin, TableFacts
from protocols.crypto import x25519
from protocols.crypto.randomness import random_permutation
from protocols.join import common, keys, periods
from protocols.join.settings import ClientJoinSettings, flow_of
from protocols.privacy import budget
from protocols.roles import PROVIDER
from protocols.tables.fingerprint import file_hash
from protocols.tables.settings import DataSettings, Source
from protocols.tables.summary import count
from protocols.tables.table import Table
from runtime.config.schema import Config
from runtime.errors import InputError
from runtime.part import Part
from runtime.party import Party
from runtime.session import open_session
from runtime.tasks import together


def _described(table: Table, source: "Source", settings: DataSettings) -> TableFacts:
    return TableFacts(
        source=table.summary.source,
        rows=table.rows,
        sha256=file_hash(source) if isinstance(source, Path) else None,
        settings=settings.model_dump(mode="json", exclude={"path"}, exclude_defaults=True),
    )


def _read(party: Party, source: "Source") -> tuple[Table, dict[str, pl.Series], list[str]]:
    """The table, each provider's keys, and lines that say how they were read."""
    config, is_sealed = party.config, flow_of(party.config) == "sealed"
    settings, providers = sources.keyed_settings(config), config.peers_in(PROVIDER)
    if not is_sealed and settings.weight is not None:
        raise InputError("data.weight needs join.flow: sealed", "remove it, or join by the sealed flow.")
    if not is_sealed and len(providers) > 1:
        raise InputError(
            f'{config.path}: the shuffled flow joins one provider, and "peers" holds {len(providers)}',
            "set join.flow: sealed on all sides, or keep one provider.",
        )
    with contextlib.ExitStack() as on_failure:
        by = config.section(ProfileSettings).by if is_sealed else None
        table = on_failure.enter_context(
            Table(source, settings, party.store.scratch, binned=is_sealed, by=by)
        )
        each = {name: keys.usable_keys(table, settings, name) for name in providers}
        on_failure.pop_all()
    lines = table.summary.lines()
    if settings.period != "none":
        lines.append(f"{count(table.people.n_unique(), 'id')}, each with at most one row a {settings.period}")
    lines += [
        f"{count(own.null_count(), 'row')} with no id for {name}"
        for name, own in each.items()
        if own.has_nulls()
    ]
    if len(providers) > 1 and config.section(ClientJoinSettings).keep != "all":
        lines.append("with several providers every row is kept, as under join.keep: all")
    return table, each, lines


def _result(hits: int | dict[str, int], rows: int, exact: bool) -> str:
    about = "" if exact else "about "
    if isinstance(hits, int):
        return f"{about}{hits:,} of {rows:,} ids match"
    return f"of {rows:,} ids, " + ", ".join(f"{name} holds {about}{own:,}" for name, own in hits.items())


def _flow(config: Config) -> ModuleType:
    """Only the one in use: the shuffled flow's compiled kernels take half a second to load."""
    return import_module(f"protocols.join.{flow_of(config)}.client")


async def join(party: Party, source: "Source | None" = None) -> StoredJoin:
    """Join `source`, or the config's table, with each provider's, learning only about how many rows match."""
    run, config, partner = party.workers.run, party.config, shares.filed_under(party.config)
    shelf, flow = shares.shelf(party.store, partner), await run(_flow, config)
    with party.step("join") as record:
        source = sources.own_table(party) if source is None else source
        table, each, lines = await run(_read, party, source)
        settings = config.section(DataSettings)
        people = await run(lambda: {name: table.ids_under(settings.towards(name)) for name in each})
        with contextlib.closing(table), shelf.draft() as draft, comparing_forms(party, record, people):
            party.log.info("table read", lines=lines)
            each |= await periods.keys_as_of(party, table)
            # Peers see positions, so they must mean nothing.
            order = await run(random_permutation, table.rows)
            async with (
                keys.blinding(party, each, order) as blinded,
                open_session(party, flow.SESSION) as session,
            ):
                facts, described = await together(
                    flow.join(session, table, order, blinded, draft.path),
                    run(_described, table, source, settings),
                )
                facts = facts.model_copy(update={"table": described})
                stored = StoredJoin(await run(draft.commit, session.id, facts))
        # Only now is it known that every provider has stored its shares as well.
        await run(shelf.make_current, stored.item)
        await run(common.retain, party, partner)
        hits = common.for_each(session, stored.hits)
        record.estimate(matches=hits)
        record.note(ids=table.rows, version=facts.version, exact=facts.exact, x25519=x25519.backend())
        record.note(result=_result(hits, table.rows, facts.exact))
    return stored


async def _run(party: Party) -> None:
    await join(party)


def _check(party: Party) -> list[str]:
    table, _, lines = _read(party, sources.data_path(party.config))
    table.close()
    return lines


PART = Part(run=_run, check=_check, status=budget.status)
