"""What `init` asks for and writes, for the jobs between providers, a client and the cloud."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from protocols.privacy.settings import DEFAULT_EPSILON
from protocols.roles import PROVIDER
from protocols.tables.settings import Period
from runtime.errors import InputError
from runtime.job import DEFAULT_IDS, PartyPlan

QUERY_IDS = 100_000
"""A month's quota in the jobs that answer for each id: enough for real use, and no download."""
_PERIODS = get_args(Period)  # From "none" to the longest.
_QUERY_JOBS = ("predict", "lookup")


def two_tables(parser: ArgumentParser, noise: bool = True) -> None:
    parser.add_argument(
        "--provider",
        required=True,
        action="append",
        type=Path,
        metavar="FILE",
        help="the provider's table; repeat it for several",
    )
    parser.add_argument("--client", required=True, type=Path, metavar="FILE", help="the client's table")
    columns: dict[str, Any] = {"action": "append", "metavar": "COL[,COL]"}
    parser.add_argument("--id", required=True, help="the id columns: once, or for each provider", **columns)
    parser.add_argument("--client-id", help="the client's id columns, if named otherwise", **columns)
    parser.add_argument("--date", metavar="COL", help="the client's column of dates")
    parser.add_argument(
        "--period",
        action="append",
        metavar="COL:UNIT",
        help="the provider's column that dates its snapshots, and day, week or month; or none. "
        "Once, or for each provider",
    )
    if noise:
        parser.add_argument("--exact", action="store_true", help="no noise: results can give people away")


def label(parser: ArgumentParser, required: bool) -> None:
    parser.add_argument("--label", required=required, metavar="COL", help="the column to be predicted")
    parser.add_argument("--positive", metavar="VALUE", help="the label's positive class")


def kind(parser: ArgumentParser) -> None:
    kinds = ["trees", "scorecard", "regression", "logistic", "ridge", "linear"]
    parser.add_argument("--kind", choices=kinds, default="trees", help="of the model (default: trees)")


def label_values(arguments: Namespace) -> dict[str, str]:
    return {key: value for key in ("label", "positive") if (value := getattr(arguments, key, None))}


def existing(path: Path, arguments: Namespace) -> str:
    """A user's file, as a config in the new folder names it."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    path, folder = path.absolute(), arguments.folder.absolute()
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


def _for_each_provider(option: str, given: list[str], count: int) -> list[list[str]]:
    if count == 1 and option != "--period":
        given = [",".join(given)]
    if len(given) not in (1, count):
        raise InputError(
            f"{option} is given {len(given)} times, and --provider {count}",
            f"give {option} once, or once for each --provider. Commas join the columns of one id.",
        )
    return [columns.split(",") for columns in given * (count // len(given))]


def _snapshots(arguments: Namespace, count: int) -> list[dict[str, str]]:
    """Each provider's `data.date` and `data.period`."""
    snapshots = []
    for parts in _for_each_provider("--period", arguments.period or ["none"], count):
        column, _, period = ",".join(parts).rpartition(":")
        if parts != ["none"] and not (column and period in _PERIODS[1:]):
            raise InputError("--period takes a column and day, week or month", "write it as snapshot:month.")
        snapshots.append({"date": column, "period": period} if column else {})
    return snapshots


def _as_of(arguments: Namespace, periods: dict[str, str]) -> tuple[dict[str, str], dict[str, Any]]:
    """The client's `data`, and its `data.by_provider`. A person may have one row in the longest period."""
    longest = max(periods.values(), key=_PERIODS.index, default="none")
    if longest == "none":
        return {"date": arguments.date} if arguments.date else {}, {}
    if not arguments.date:
        raise InputError(
            "--period needs --date", "name the column that says when each of the client's rows applied."
        )
    others = {name: {"period": own} for name, own in periods.items() if own != longest}
    return {"date": arguments.date, "period": longest}, others


def three_parties(
    arguments: Namespace, jobs: list[str], provider: Mapping[str, Any], client: Mapping[str, Any]
) -> list[PartyPlan]:
    """Each provider gets the same values."""
    # Not at the top, since every command imports this file.
    from runtime.protocol.steps import MAX_SEATS, seats_of

    if (count := len(arguments.provider)) > MAX_SEATS:
        raise InputError(f"--provider may be given at most {MAX_SEATS} times")
    if count > 1 and "lookup" in jobs:
        raise InputError("lookup asks one provider", "run init once for each, with a folder of its own.")
    names, ids = seats_of(PROVIDER, count), _for_each_provider("--id", arguments.id, count)
    own_ids = _for_each_provider("--client-id", arguments.client_id, count) if arguments.client_id else ids
    tables = [existing(path, arguments) for path in arguments.provider]
    snapshots = _snapshots(arguments, count)
    periods = {name: own.get("period", "none") for name, own in zip(names, snapshots, strict=True)}
    dated, by_provider = _as_of(arguments, periods if "join" in jobs else {})
    for name, own in zip(names, own_ids, strict=True):
        if own != own_ids[0]:
            by_provider[name] = {"id": own, **by_provider.get(name, {})}
    client_data = {
        "path": existing(arguments.client, arguments),
        "id": own_ids[0],
        **dated,
        **({"by_provider": by_provider} if by_provider else {}),
        **label_values(arguments),
    }
    grants = {
        job: {"sessions": 1000, "ids": QUERY_IDS if job in _QUERY_JOBS else DEFAULT_IDS, "per": "month"}
        for job in jobs
    }
    if "exact" in arguments:
        privacy = {"privacy": {"epsilon": "exact" if arguments.exact else DEFAULT_EPSILON}}
        provider, client = {**privacy, **provider}, {**privacy, **client}
    return [
        *(
            PartyPlan(
                name,
                PROVIDER,
                {"data": {"path": table, "id": columns, **own}, "policy": {"client": grants}, **provider},
                fellows=[other for other in names if other != name],
            )
            for name, table, columns, own in zip(names, tables, ids, snapshots, strict=True)
        ),
        PartyPlan("cloud", "cloud"),
        PartyPlan("client", "client", {"jobs": jobs, "data": client_data, **client}),
    ]
