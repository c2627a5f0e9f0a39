"""A model on a join's shares. Each side ends with the part that uses its own columns."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from protocols import plans
from protocols.privacy.settings import PrivacySettings
from protocols.train.settings import OwnerTrainSettings, TrainSettings
from runtime.job import Command, Job, PartyPlan, config_arguments


def _inputs(parser: ArgumentParser) -> None:
    plans.two_tables(parser)
    plans.label(parser, required=True)
    plans.kind(parser)


def _plan(arguments: Namespace) -> list[PartyPlan]:
    return plans.three_parties(
        arguments, ["join", "train"], provider={"join": {}}, client={"train": {"kind": arguments.kind}}
    )


def _export_arguments(parser: ArgumentParser) -> None:
    config_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        type=Path,
        metavar="PATH",
        help="a folder, or a .npy file; for a model, a file",
    )
    what = parser.add_mutually_exclusive_group()
    what.add_argument("--join", metavar="ID", help="as status shows it (default: the last one)")
    what.add_argument(
        "--model",
        nargs="?",
        const="",
        metavar="ID",
        help="this side's part of a model (default: the last one)",
    )
    parser.add_argument("--party", metavar="NAME", help="whose, if CONFIG is a simulation's folder")


JOB = Job(
    name="train",
    summary="A model on the rows that two tables have in common",
    package=__name__,
    roles={
        "provider": [OwnerTrainSettings, PrivacySettings],
        "client": [TrainSettings, PrivacySettings],
        "cloud": [],
    },
    inputs=_inputs,
    plan=_plan,
    commands=[
        Command(
            "export",
            "Write one side's shares of a join, or its part of a model, for another system",
            _export_arguments,
            f"{__name__}.exporting:command",
        )
    ],
)
