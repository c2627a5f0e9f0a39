"""Client and providers end with shares of the joined rows, and learn about how many match, not which."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from protocols import plans
from protocols.blocks.segment_settings import ProfileSettings
from protocols.blocks.shuffle.settings import PaillierSettings
from protocols.join.settings import ClientJoinSettings, JoinSettings
from protocols.privacy.settings import PrivacySettings
from protocols.tables.settings import DataSettings
from runtime.job import Command, Job, PartyPlan


def _inputs(parser: ArgumentParser) -> None:
    plans.two_tables(parser)
    plans.label(parser, required=False)


def _plan(arguments: Namespace) -> list[PartyPlan]:
    return plans.three_parties(arguments, ["join"], provider={"join": {}}, client={"join": {}})


def _open_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, metavar="DIR", help="a simulation, which holds all sides' stores"
    )
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="FILE", help="CSV or Parquet")
    parser.add_argument("--client", metavar="NAME", help="whose join, if there are several clients")


JOB = Job(
    name="join",
    summary="Secret shares of the rows that two tables have in common",
    package=__name__,
    roles={
        "provider": [DataSettings, JoinSettings, PrivacySettings, PaillierSettings],
        "client": [DataSettings, ClientJoinSettings, ProfileSettings, PrivacySettings, PaillierSettings],
        "cloud": [PaillierSettings],
    },
    inputs=_inputs,
    plan=_plan,
    worker_modules=["protocols.crypto.curve", "protocols.crypto.pads"],
    commands=[
        Command(
            "open", "Add all sides' shares of the last join", _open_arguments, f"{__name__}.opening:command"
        )
    ],
)
