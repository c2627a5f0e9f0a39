"""The command `lookup`: ids from the command line."""

import csv
import sys
from argparse import Namespace

from protocols.blocks import sources
from protocols.lookup.client import lookup
from protocols.roles import CLIENT
from protocols.tables.settings import DataSettings, Source
from protocols.tables.write import require_other_file
from runtime.cli.commands import on_party
from runtime.errors import InputError
from runtime.job import Catalog
from runtime.party import Party


def _table(ids: list[str], names: list[str]) -> Source:
    keys = [next(csv.reader([own])) if len(names) > 1 else [own] for own in ids]
    for number, key in enumerate(keys, 1):
        if len(key) != len(names):
            raise InputError(
                f"id number {number} has {len(key)} parts, but data.id names {len(names)}",
                "put commas between the parts.",
            )
    return {name: [key[part] for key in keys] for part, name in enumerate(names)}


@on_party(CLIENT)
async def command(party: Party, arguments: Namespace, _catalog: Catalog) -> None:
    if arguments.output:
        require_other_file(arguments.output, party.config.section(DataSettings).path)
    table = _table(arguments.ids, sources.settings_for_lone_provider(party.config).id)
    with party.store.shelf().draft() as scratch:
        path = arguments.output or scratch.path / "rows.csv"
        missed = [str(row + 1) for row in await lookup(party, table, path)]
        if not arguments.output and sys.stdout.isatty():
            print(path.read_text("utf-8"), end="")  # With control characters escaped.
        elif not arguments.output:
            sys.stdout.buffer.write(path.read_bytes())
    which = f"; not found: number {', '.join(missed)}" if missed else ""
    print(f"{len(arguments.ids) - len(missed)} of {len(arguments.ids)} ids found{which}", file=sys.stderr)
