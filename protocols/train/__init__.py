"""Logistic or linear regression on a join's shares. Each side ends with its own columns' coefficients."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from protocols import plans
from protocols.train.settings import TrainSettings
from runtime.job import Command, Job, PartyPlan, config_arguments


def _inputs(parser: ArgumentParser) -> None:
    plans.two_tables(parser)
    plans.label(parser, required=True)


def _plan(arguments: Namespace) -> list[PartyPlan]:
    return plans.three_parties(arguments, ["join", "train"], provider={"join": {}}, client={"train": {}})


def _export_arguments(parser: ArgumentParser) -> None:
    config_arguments(parser)
    parser.add_argument(
        "-o", "--output", required=True, type=Path, metavar="PATH", help="a folder, or a .npy file"
    )
    parser.add_argument("--join", metavar="ID", help="as status shows it (default: the last one)")
    parser.add_argument("--party", metavar="NAME", help="whose shares, if CONFIG is a simulation's folder")


JOB = Job(
    name="train",
    summary="A regression model on the rows that two tables have in common",
    package=__name__,
    roles={"provider": [], "client": [TrainSettings], "cloud": []},
    inputs=_inputs,
    plan=_plan,
    commands=[
        Command(
            "export",
            "Write one side's shares of a join for another MPC system",
            _export_arguments,
            f"{__name__}.exporting:command",
        )
    ],
)
