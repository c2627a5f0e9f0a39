"""Writing one side's shares of a join, or its part of a model, for another system."""

import contextlib
from argparse import Namespace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.lib import format as npy

from protocols.blocks import shares
from protocols.blocks.shares import StoredJoin
from protocols.models import model, registry
from protocols.models.model import ModelHalf
from protocols.models.scorecard import sql
from protocols.models.trees import xgboost
from protocols.reports.model import page
from protocols.roles import CLIENT, PROVIDER
from protocols.tables.encode.encoding import FRACTION_BITS
from protocols.tables.settings import DataSettings
from protocols.tables.write import require_other_file, write_table
from runtime import logs
from runtime.config import loader
from runtime.config.schema import Config
from runtime.errors import InputError
from runtime.job import Catalog
from runtime.protocol.steps import role_of
from runtime.store.files import replacing, write_json, write_private
from runtime.store.rowfile import RowFile
from runtime.store.spool import block_ranges
from runtime.store.store import Item, Store

_OF_SCORECARDS = (".sql", ".csv", ".tsv", ".xlsx", ".parquet", ".pq")


def _config(arguments: Namespace, catalog: Catalog) -> Config:
    path: Path = arguments.config
    if path.is_dir() != (arguments.party is not None):
        raise InputError("name either a role config, or a simulation's folder and --party")
    config = loader.load(path / f"{arguments.party}.yaml" if path.is_dir() else path, catalog, arguments.set)
    if config.role not in (PROVIDER, CLIENT):
        raise InputError(f"a {config.role} holds no shares", "export a provider's or a client's.")
    return config


def find(store: Store, config: Config, what: Literal["join", "model"], name: str | None) -> Item:
    shelf = shares.shelf if what == "join" else model.shelf
    if config.role == CLIENT and not name:
        if item := shelf(store, provider := shares.filed_under(config)).current():
            return item
        job = "join" if what == "join" else "train"
        raise InputError(f"{store.root} holds no {what} with {provider}", f"run the job {job} first.")
    # A client may have had other providers before.
    partners = store.shelf(f"{what}s").names() if config.role == CLIENT else config.peers_in(CLIENT)
    found = {
        partner: items[-1]
        for partner in partners
        if (items := [item for item in shelf(store, partner).all() if not name or name == item.name])
    }
    if not found:
        raise InputError(
            f"{store.root} holds no {'such ' * bool(name)}{what}", "status --all lists what it holds."
        )
    if len(found) > 1:
        last = ", ".join(f"{item.name} with {partner}" for partner, item in found.items())
        raise InputError(
            f"there are {what}s with several clients; the last are {last}", f"name one with --{what}."
        )
    return next(iter(found.values()))


def _write_model(half: ModelHalf, config: Config, path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder", "name the file to write.")
    suffix = path.suffix.lower()
    if suffix == ".html":
        if half.record is None:
            raise InputError("a model of release 0.1.0 has no report", "train it again.")
        write_private(path, page(half).encode())
    elif half.card and suffix == ".sql":
        write_private(path, sql.query(half.card, half.encoding).encode())
    elif half.card and suffix != ".json":
        write_table(pl.DataFrame(half.card.table(half.encoding)), path)
    elif suffix in _OF_SCORECARDS:
        raise InputError(f"only a scorecard can be written as {suffix}", "name a .json or .html file.")
    elif half.forest:
        write_private(
            path, xgboost.model_text(half.forest, half.encoding, config.section(DataSettings)).encode()
        )
    else:
        write_json(path, half.document("json"))
    print(f"{path}: the {half.side}'s part of the {half.kind} model {half.id}")
    if half.side == PROVIDER and half.keep == "all":
        print(f"For a person who is not in the table, this part is {half.no_record(half.encoding):.9g}")


def _write_shares(groups: dict[str, RowFile], path: Path) -> dict[str, int]:
    """Each side's group, side by side. Returns how many columns each has."""
    with contextlib.ExitStack() as opened, replacing(path) as file:
        files = [*map(opened.enter_context, groups.values())]
        rows, width = files[0].rows, sum(own.columns for own in files)
        npy.write_array_header_1_0(file, {"descr": "<u8", "fortran_order": False, "shape": (rows, width)})
        for start, stop in block_ranges(rows, width):
            file.write(np.hstack([own.read(start, stop) for own in files]).tobytes())
    return {side: own.columns for side, own in groups.items()}


def _is_padded(join: StoredJoin) -> bool:
    return not join.exact or join.keep == "all"


def _description(join: StoredJoin, side: str, widths: dict[str, int]) -> dict[str, Any]:
    encoding = join.encoding
    own = [word.model_dump(include={"name", "kind", "shift", "scale"}) for word in encoding.words]
    return {
        # A program that knows only format 1 must not take rows of zeros for people, or add just two shares.
        "format": 2 if _is_padded(join) else 1,
        "join": join.id,
        "side": side,
        "sides": join.sides,
        "sharing": "additive",
        "ring_bits": 64,
        "fraction_bits": FRACTION_BITS,
        "rows": join.rows,
        "columns": [
            {"owner": owner, **(own[place] if owner == side else {})}
            for owner, width in widths.items()
            for place in range(width)
        ],
        "encoding": encoding.model_dump(mode="json"),
    }


def command(arguments: Namespace, catalog: Catalog) -> None:
    config, output = _config(arguments, catalog), arguments.output
    require_other_file(
        output, config.path, config.section(DataSettings).path if config.has(DataSettings) else None
    )
    array = output if output.suffix == ".npy" else output / "shares.npy"
    with Store(config.store, logs.make_log()) as store:
        if arguments.model is not None:
            model_id = registry.id_of(store, arguments.model)
            _write_model(find(store, config, "model", model_id).facts(ModelHalf), config, output)
            return
        join = StoredJoin(find(store, config, "join", arguments.join))
        description = array.with_suffix(".json")
        description.unlink(missing_ok=True)  # It must never stand beside the shares of another join.
        (presence := array.with_suffix(".present.npy")).unlink(missing_ok=True)
        widths = _write_shares({side: join.columns_of(side) for side in join.sides}, array)
        if _is_padded(join) and join.sealed:
            _write_shares({side: file for side in join.sides if (file := join.present_of(side))}, presence)
    # A party has a name for every side but its own.
    side = next(side for side in join.sides if role_of(side) == config.role and side not in join.names)
    write_json(description, _description(join, side, widths))
    print(f"{array}, {description.name}: {join.rows:,} rows, {sum(widths.values())} columns, join {join.id}")
