"""Adding all sides' shares, which only a simulation holds in one place."""

import contextlib
import functools
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np
import polars
from numpy.typing import NDArray

from protocols.arrays import Words
from protocols.blocks import shares
from protocols.blocks.shares import StoredJoin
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


def _client(configs: list[Config], name: str | None) -> Config:
    clients = [config for config in configs if config.role == CLIENT]
    if len(named := [config for config in clients if name in (None, config.name)]) != 1:
        names = ", ".join(config.name for config in clients) or "none"
        raise InputError(
            f"exactly one client is needed; the folder has: {names}", "name a client with --client."
        )
    return named[0]


def _all_shares(configs: list[Config], client: Config) -> dict[str, StoredJoin]:
    """Each side's shares of the client's last join, by its seat."""
    log, found = logs.make_log(), dict[str, StoredJoin]()
    with Store(client.store, log) as store:
        own = StoredJoin.last(store, shares.filed_under(client))
    for provider in (config for config in configs if config.role == PROVIDER):
        with Store(provider.store, log) as store:
            items = (shares.shelf(store, name).get(own.id) for name in provider.peers_in(CLIENT))
            # A provider knows the hits of its own seat alone.
            found |= {seat: join for join in map(StoredJoin, filter(None, items)) for seat in join.hits}
    if lacking := [own.names.get(seat, seat) for seat in own.providers if seat not in found]:
        raise InputError(
            f"no store of this folder has {lacking[0]}'s shares of join {own.id}", "run the join again."
        )
    return {**{seat: found[seat] for seat in own.providers}, CLIENT: own}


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
        return functools.reduce(np.add, shares) if shares else None


def open_join(folder: Path, catalog: Catalog, client_name: str | None = None) -> polars.DataFrame:
    """The last join in plain text. A name that several sides use becomes `SIDE.NAME`."""
    configs = load_folder(folder, catalog)
    joins = _all_shares(configs, _client(configs, client_name))
    own, real = joins[CLIENT], _opened(joins, StoredJoin.present_of, CLIENT)
    rows, frames, found = slice(None) if real is None else real[:, 0] == 1, {}, {}  # Filler rows are dropped.
    for side, owner in joins.items():
        cells, bins, present = (
            _opened(joins, part, side, rows)
            for part in (StoredJoin.columns_of, StoredJoin.bins_of, StoredJoin.present_of)
        )
        found[side] = None if present is None else present[:, 0] == 1
        frames[side] = decode(cast(Words, cells), owner.encoding, bins, found[side])
    taken, name = {column for frame in frames.values() for column in frame.columns}, "found"
    while name in taken:
        name += "'"
    for side in own.providers if own.keep == "all" else ():
        frames[side] = polars.DataFrame([*frames[side], polars.Series(name, found[side])])
    uses = Counter(column for frame in frames.values() for column in frame.columns)
    titles = own.names if len(own.providers) > 1 else {}
    return polars.DataFrame(
        [
            column.alias(f"{titles.get(side, side)}.{column.name}") if uses[column.name] > 1 else column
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
