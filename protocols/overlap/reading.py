"""Either side's ids."""

from polars import Series

from protocols.blocks import sources
from protocols.roles import CLIENT, PROVIDER
from protocols.tables.ids.distinct import distinct
from protocols.tables.records import read_query
from protocols.tables.settings import DataSettings, Source
from runtime.errors import InputError
from runtime.party import Party


def ids_of(source: Source, settings: DataSettings) -> tuple[Series, list[str]]:
    """The distinct ids, and lines that say how the table was read."""
    query = read_query(source, settings)
    ids, _ = distinct(query.ids)
    if ids.is_empty():
        raise InputError(f"{query.summary.source}: no row has an id", "check data.id.")
    return ids, query.summary.lines()


def own_ids(party: Party, provider: str = "") -> tuple[Series, list[str]]:
    """A client's are those by which that provider knows people."""
    return ids_of(sources.own_table(party), sources.keyed_settings(party.config).towards(provider))


def check(party: Party) -> list[str]:
    providers = party.config.peers_in(PROVIDER) if party.config.role == CLIENT else []
    return list(dict.fromkeys(line for name in providers or [""] for line in own_ids(party, name)[1]))
