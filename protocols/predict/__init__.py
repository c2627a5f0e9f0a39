"""A client scores its ids with both halves of a model. The provider learns only how many."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from protocols import plans
from protocols.predict.settings import PredictSettings
from protocols.tables.settings import DataSettings
from runtime.job import Job, PartyPlan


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


JOB = Job(
    name="predict",
    summary="Scores for a client's ids, from a model on both parties' columns",
    package=__name__,
    roles={"provider": [DataSettings], "client": [DataSettings, PredictSettings]},
    inputs=_inputs,
    plan=_plan,
    default_ids=plans.QUERY_IDS,
)
