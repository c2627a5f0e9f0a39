"""Adding both sides' shares, which only a simulation holds in one place."""

import contextlib
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import polars
from numpy.typing import NDArray

from protocols.blocks import shares
from protocols.blocks.shares import StoredJoin
from protocols.crypto.masks import Words
from protocols.roles import CLIENT, PROVIDER
from protocols.tables.encode.decoding import decode
from protocols.tables.settings import DataSettings
from protocols.tables.write import require_other_file, write_table
from runtime import logs
from runtime.config.loader import load_folder
from runtime.config.schema import Config
from runtime.errors import InputError
from runtime.job import Catalog
from runtime.store.rowfile import RowFile
from runtime.store.store import Store


def _only(configs: list[Config], role: str, name: str | None) -> Config:
    named = [config for config in configs if config.role == role and name in (None, config.name)]
    if len(named) != 1:
        names = ", ".join(config.name for config in configs if config.role == role) or "none"
        raise InputError(
            f"exactly one {role} is needed; the folder has: {names}", "name a client with --client."
        )
    return named[0]


def _opened(
    joins: dict[str, StoredJoin],
    part: Callable[[StoredJoin, str], RowFile | None],
    side: str,
    rows: Any = slice(None),
) -> NDArray[Any] | None:
    with contextlib.ExitStack() as exits:
        shares = [
            exits.enter_context(file).read()[rows] for join in joins.values() if (file := part(join, side))
        ]
        return shares[0] + shares[1] if shares else None


def open_join(folder: Path, catalog: Catalog, client_name: str | None = None) -> polars.DataFrame:
    """The last join in plain text. A name that both sides use becomes `provider.NAME` and `client.NAME`."""
    configs = load_folder(folder, catalog)
    provider, client, log = (
        _only(configs, "provider", None),
        _only(configs, "client", client_name),
        logs.make_log(),
    )
    with contextlib.closing(Store(client.store, log)) as store:
        own = StoredJoin.last(store, client.only_peer("provider"))
    with contextlib.closing(Store(provider.store, log)) as store:
        halves = [
            item for name in provider.peers_in("client") if (item := shares.shelf(store, name).get(own.id))
        ]
    if not halves:
        raise InputError(f"{provider.store} lacks the other half of join {own.id}", "run the join again.")
    joins = {"provider": StoredJoin(halves[0]), "client": own}
    real, found = (_opened(joins, StoredJoin.present_of, side) for side in (CLIENT, PROVIDER))
    rows, frames = slice(None) if real is None else real[:, 0] == 1, {}  # Filler rows are dropped.
    for side, owner in joins.items():
        cells, bins, present = (
            _opened(joins, part, side, rows)
            for part in (StoredJoin.columns_of, StoredJoin.bins_of, StoredJoin.present_of)
        )
        frames[side] = decode(
            cast(Words, cells), owner.encoding, bins, None if present is None else present[:, 0] == 1
        )
    if own.keep == "all" and found is not None:
        taken, name = {*frames[PROVIDER].columns, *frames[CLIENT].columns}, "found"
        while name in taken:
            name += "'"
        frames[PROVIDER] = polars.DataFrame([*frames[PROVIDER], polars.Series(name, found[:, 0] == 1)])
    both = set(frames["provider"].columns) & set(frames["client"].columns)
    return polars.DataFrame(
        [
            column.alias(f"{side}.{column.name}") if column.name in both else column
            for side, frame in frames.items()
            for column in frame
        ]
    )


def command(arguments: Namespace, catalog: Catalog) -> None:
    configs = load_folder(arguments.folder, catalog)
    require_other_file(
        arguments.output, *(own.section(DataSettings).path for own in configs if own.has(DataSettings))
    )
    table = open_join(arguments.folder, catalog, arguments.client)
    if not table.width:
        raise InputError("both sides brought ids alone, so the join has a number of matches and no columns")
    write_table(table, arguments.output)
    print(f"{arguments.output}: {table.height:,} rows, {table.width} columns")
