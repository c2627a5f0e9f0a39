"""A client fetches the provider's rows for its ids. Neither the provider nor the cloud learns which."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from protocols import plans
from protocols.lookup.settings import ClientLookupSettings, ProviderLookupSettings
from protocols.tables.settings import DataSettings
from runtime.job import Command, Job, PartyPlan, config_arguments


def _plan(arguments: Namespace) -> list[PartyPlan]:
    provider = {"lookup": {"columns": {"client": "all"}}}
    return plans.three_parties(arguments, ["lookup"], provider=provider, client={"lookup": {}})


def _lookup_arguments(parser: ArgumentParser) -> None:
    config_arguments(parser)
    parser.add_argument("ids", nargs="+", metavar="ID", help="with commas between the parts of a longer key")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="CSV or Parquet; default: standard output"
    )


JOB = Job(
    name="lookup",
    summary="The provider's rows for a client's ids, which the provider does not learn",
    package=__name__,
    roles={
        "provider": [DataSettings, ProviderLookupSettings],
        "client": [DataSettings, ClientLookupSettings],
        "cloud": [],
    },
    inputs=lambda parser: plans.two_tables(parser, noise=False),
    plan=_plan,
    worker_modules=["protocols.crypto.curve", "protocols.crypto.sealing"],
    default_ids=plans.QUERY_IDS,
    commands=[
        Command(
            "lookup",
            "Fetch the provider's rows for some ids",
            _lookup_arguments,
            f"{__name__}.command:command",
        )
    ],
)
