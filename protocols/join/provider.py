"""The provider's side of `join`, in either flow."""

from protocols.blocks.checking import check_table
from protocols.blocks.published.data import id_form
from protocols.join import periods
from protocols.join.sealed import preparing as sealed_preparing
from protocols.join.sealed import provider as sealed
from protocols.join.settings import flow_of
from protocols.join.shuffled import preparing as shuffled_preparing
from protocols.join.shuffled import provider as shuffled
from protocols.privacy import budget
from runtime.part import Answer, Part
from runtime.publication import Publication


async def publish(publication: Publication) -> None:
    flow = sealed_preparing if flow_of(publication.party.config) == "sealed" else shuffled_preparing
    await flow.publish(publication)


PART = Part(
    answers=[
        *(Answer(flow.SESSION, flow.join, needs_grant=True, greeting=id_form) for flow in (sealed, shuffled)),
        Answer(periods.SESSION, periods.answer, needs_grant=True),
    ],
    publish=publish,
    tidy=sealed_preparing.place,
    check=check_table,
    status=budget.status,
)
