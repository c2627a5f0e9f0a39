"""Before a join as of a date, the client asks each provider which periods it has."""

from typing import Annotated, cast

import numpy as np
import polars as pl
from pydantic import Field

from protocols.arrays import Floats
from protocols.blocks.published.data import require_published
from protocols.join import common
from protocols.join.keys import usable_keys
from protocols.roles import CLIENT, PROVIDER
from protocols.tables.ids.periods import last_ended
from protocols.tables.parse.dates import END_DAY, FIRST_DAY
from protocols.tables.settings import DataSettings, Period
from protocols.tables.table import Table
from runtime.errors import RefusedError
from runtime.party import Party
from runtime.protocol.messages import Message
from runtime.protocol.steps import Protocol, Step
from runtime.session import Session, open_session
from runtime.tasks import together


class Periods(Message):
    period: Period
    starts: list[Annotated[int, Field(ge=FIRST_DAY, lt=END_DAY)]]
    """The first day of each, counted from 1970."""


SESSION = Protocol(
    name="join.periods",
    roles=(CLIENT, PROVIDER),
    step="join",
    terms=common.terms,
    table=(Step(PROVIDER, CLIENT, Periods),),
)


async def answer(session: Session) -> None:
    facts = (await session.party.workers.run(require_published, session.party)).facts
    starts = np.array(list(facts.periods), "datetime64[D]").astype(int).tolist()
    await session.send(CLIENT, Periods(period=facts.source.settings.period, starts=starts))


async def _ask(party: Party, provider: str) -> list[str]:
    """Oldest first."""
    async with open_session(party, SESSION, peers=[provider]) as session:
        held = await session.receive(PROVIDER, Periods)
    # The handshake compared the configs, and the published data may be older than the provider's.
    if held.period != (own := party.config.section(DataSettings).towards(provider).period) or not held.starts:
        raise RefusedError(f"{provider} has not yet published its data with data.period: {own}")
    return [str(start) for start in np.unique(held.starts).astype("datetime64[D]")]


def _keys(party: Party, table: Table, provider: str, held: list[str]) -> pl.Series:
    settings = party.config.section(DataSettings)
    period, days = settings.towards(provider).period, cast(Floats, table.days)
    met = last_ended(days, period, held)
    party.log.info(
        "periods met",
        provider=provider,
        first=held[0],
        newest=held[-1],
        rows_before_first=met.null_count(),
        rows_on_older_period=(met != last_ended(days, period)).sum(),
    )
    return usable_keys(table, settings, provider, held)


async def keys_as_of(party: Party, table: Table) -> dict[str, pl.Series]:
    """For each provider that has periods."""
    settings = party.config.section(DataSettings)
    dated = [name for name in party.config.peers_in(PROVIDER) if settings.towards(name).period != "none"]
    held = await together(*(_ask(party, name) for name in dated))
    return {
        name: await party.workers.run(_keys, party, table, name, own)
        for name, own in zip(dated, held, strict=True)
    }
