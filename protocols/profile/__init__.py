"""Is this provider's data worth buying? Hit rate, and each column's IV, KS and PSI, from counts by bin."""

from argparse import ArgumentParser, Namespace

from protocols import plans
from protocols.blocks.segment_settings import ProfileSettings
from protocols.privacy.settings import PrivacySettings
from runtime.job import Job, PartyPlan


def _inputs(parser: ArgumentParser) -> None:
    plans.two_tables(parser)
    plans.label(parser, required=True)
    parser.add_argument("--by", metavar="COL", help="the client's column of segments, or of dates")


def _plan(arguments: Namespace) -> list[PartyPlan]:
    client = {"profile": {"by": arguments.by} if arguments.by else {}}
    return plans.three_parties(arguments, ["join", "profile"], provider={"join": {}}, client=client)


JOB = Job(
    name="profile",
    summary="What each of a provider's columns says about the client's label",
    package=__name__,
    roles={"provider": [PrivacySettings], "client": [ProfileSettings, PrivacySettings], "cloud": []},
    inputs=_inputs,
    plan=_plan,
)
