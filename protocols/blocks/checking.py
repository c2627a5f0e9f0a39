"""Reading a side's table as `join` would, for the `check` command."""

import contextlib

from protocols.blocks import sources
from protocols.tables.table import Table
from runtime.party import Party


def check_table(party: Party) -> list[str]:
    path, settings = sources.data_path(party.config), sources.keyed_settings(party.config)
    with contextlib.closing(Table(path, settings, party.store.scratch)) as table:
        return table.summary.lines()
