"""A client scores its ids with both halves of a model. The provider learns only how many."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from protocols import plans
from protocols.predict.settings import PredictSettings
from protocols.privacy.settings import PrivacySettings
from protocols.tables.settings import DataSettings
from runtime.job import Command, Job, PartyPlan, config_arguments


def _inputs(parser: ArgumentParser) -> None:
    plans.two_tables(parser)
    plans.label(parser, required=True)
    plans.kind(parser)
    parser.add_argument(
        "--score",
        required=True,
        type=Path,
        metavar="FILE",
        help="the ids to score, with the client's columns",
    )


def _plan(arguments: Namespace) -> list[PartyPlan]:
    client = {
        "train": {"kind": arguments.kind},
        "predict": {"path": plans.existing(arguments.score, arguments)},
    }
    return plans.three_parties(arguments, ["join", "train", "predict"], provider={"join": {}}, client=client)


def _approve_arguments(parser: ArgumentParser) -> None:
    config_arguments(parser)
    parser.add_argument(
        "model", nargs="?", metavar="MODEL", help="as status shows it (default: the one that waits)"
    )


JOB = Job(
    name="predict",
    summary="Scores for a client's ids, from a model on both parties' columns",
    package=__name__,
    roles={"provider": [DataSettings, PrivacySettings], "client": [DataSettings, PredictSettings]},
    inputs=_inputs,
    plan=_plan,
    worker_modules=["protocols.crypto.curve", "protocols.crypto.sealing"],
    default_ids=plans.QUERY_IDS,
    commands=[
        Command(
            "approve",
            "Let a client score with a model that waits for the provider's approval",
            _approve_arguments,
            f"{__name__}.approving:command",
        )
    ],
)
