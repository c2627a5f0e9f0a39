"""Reading a side's table as `join` would, for the `check` command."""

import contextlib

from protocols.blocks import sources
from protocols.roles import PROVIDER
from protocols.tables.ids import periods
from protocols.tables.table import Table
from runtime.party import Party


def check_table(party: Party) -> list[str]:
    path, settings = sources.data_path(party.config), sources.keyed_settings(party.config)
    with contextlib.closing(Table(path, settings, party.store.scratch)) as table:
        if settings.period == "none":
            return table.summary.lines()
        counts = periods.counts_of(table.ids)
        if party.config.role == PROVIDER:
            periods.require_snapshots(table.summary.source, counts, settings.period)
        return [*table.summary.lines(), periods.described(counts, settings.period)]
