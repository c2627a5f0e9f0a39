"""Either side's ids."""

from polars import Series

from protocols.blocks import sources
from protocols.tables.ids.distinct import distinct
from protocols.tables.records import read_query
from runtime.errors import InputError
from runtime.party import Party


def own_ids(party: Party) -> tuple[Series, list[str]]:
    """The distinct ids, and lines that say how the table was read."""
    query = read_query(sources.own_table(party), sources.keyed_settings(party.config))
    ids, _ = distinct(query.ids)
    if ids.is_empty():
        raise InputError(f"{query.summary.source}: no row has an id", "check data.id.")
    return ids, query.summary.lines()


def check(party: Party) -> list[str]:
    return own_ids(party)[1]
