"""What `init` asks for and writes, for the jobs between a provider, a client and the cloud."""

from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from protocols.privacy.settings import DEFAULT_EPSILON
from runtime.errors import InputError
from runtime.job import DEFAULT_IDS, PartyPlan

QUERY_IDS = 100_000
"""A month's quota in the jobs that answer for each id: enough for real use, and no download."""
_QUERY_JOBS = ("predict", "lookup")


def two_tables(parser: ArgumentParser, noise: bool = True) -> None:
    parser.add_argument("--provider", required=True, type=Path, metavar="FILE", help="the provider's table")
    parser.add_argument("--client", required=True, type=Path, metavar="FILE", help="the client's table")
    parser.add_argument("--id", required=True, metavar="COL[,COL]", help="the id columns")
    parser.add_argument(
        "--client-id", metavar="COL[,COL]", help="the client's id columns, if named otherwise"
    )
    if noise:
        parser.add_argument("--exact", action="store_true", help="no noise: results can give people away")


def label(parser: ArgumentParser, required: bool) -> None:
    parser.add_argument("--label", required=required, metavar="COL", help="the column to be predicted")
    parser.add_argument("--positive", metavar="VALUE", help="the label's positive class")


def kind(parser: ArgumentParser) -> None:
    kinds = ["trees", "scorecard", "regression", "logistic", "linear"]
    parser.add_argument("--kind", choices=kinds, default="trees", help="of the model (default: trees)")


def label_values(arguments: Namespace) -> dict[str, str]:
    return {key: value for key in ("label", "positive") if (value := getattr(arguments, key, None))}


def existing(path: Path, arguments: Namespace) -> str:
    """A user's file, as a config in the new folder names it."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    path, folder = path.absolute(), arguments.folder.absolute()
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


def three_parties(
    arguments: Namespace, jobs: list[str], provider: Mapping[str, Any], client: Mapping[str, Any]
) -> list[PartyPlan]:
    provider_data = {"path": existing(arguments.provider, arguments), "id": arguments.id.split(",")}
    client_data = {
        "path": existing(arguments.client, arguments),
        "id": (arguments.client_id or arguments.id).split(","),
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
        PartyPlan("provider", "provider", {"data": provider_data, "policy": {"client": grants}, **provider}),
        PartyPlan("cloud", "cloud"),
        PartyPlan("client", "client", {"jobs": jobs, "data": client_data, **client}),
    ]
