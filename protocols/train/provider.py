"""A provider's side of training."""

from dataclasses import replace

from protocols.blocks import shares
from protocols.blocks.shares import StoredJoin
from protocols.models import disclosure
from protocols.models.model import ModelHalf
from protocols.privacy import budget, paying
from protocols.privacy.level import accepted, own_level, strictest
from protocols.reports.model import page
from protocols.roles import CLIENT, CLOUD
from protocols.train import choosing, keeping, needs, steps, training
from protocols.train.kinds import KINDS
from protocols.train.sample import Choice, Own, columns_of
from protocols.train.settings import OwnerTrainSettings
from protocols.train.shape import Shape
from protocols.train.steps import SESSION
from runtime.errors import InputError, ProtocolError, RefusedError, StaleError
from runtime.part import Answer, Part
from runtime.party import Party
from runtime.session import Session


def _own(session: Session, request: steps.Request) -> Own:
    party, client = session.party, session.peers[CLIENT]
    item, task = shares.shelf(party.store, client).get(request.join), request.task
    if item is None:
        raise RefusedError("it does not hold its half of this client's join; run the job join again")
    join, grants = StoredJoin(item), party.config.policy.get(client, {})
    join.require_same_sides(session)
    if bool(task.slots) != join.sealed or not (join.sealed or task.is_regression):
        raise ProtocolError("the request does not fit the stored join")
    party.config.limits.require_within("batch_cells", task.slots)
    names = choosing.at_provider(join.encoding, request.names, all(own.names for own in grants.values()))
    monotone = party.config.section(OwnerTrainSettings).monotone if task.kind == "trees" else {}
    try:
        directions = choosing.directions(join.encoding, monotone)
    except InputError as error:
        party.log.error("a setting does not fit a join", error=error.message)
        raise RefusedError("its train.monotone does not fit this join, and its log says why") from None
    choices = {CLIENT: request.choice, session.seat: Choice.of(join.encoding, names)}
    return Own(join, join.encoding.only(names), choices, directions, request.label_scale)


def _with_choices(session: Session, own: Own, shape: Shape, choices: steps.Choices) -> Own:
    seats = own.join.providers
    if not len(seats) == len(shape.providers) == len(choices.providers):
        raise ProtocolError("the shape is for another number of providers")
    for choice, columns in zip(choices.providers, shape.providers, strict=True):
        choice.require_fits(columns)
    theirs = dict(zip(seats, choices.providers, strict=True))
    if theirs[session.seat] != own.choices[session.seat]:
        raise ProtocolError("the chosen columns are not those that were offered")
    return replace(own, choices={**theirs, **own.choices})


def _waits(party: Party, client: str, half: ModelHalf) -> disclosure.Cause | None:
    try:
        settled = disclosure.settle(party, client, half)
    except (InputError, StaleError):
        return None  # The join is older than the data. `predict` settles it, if ever the data fits again.
    if waits := settled.waits if settled.noised else None:
        party.log.warning("a model waits for approve", client=client, model=half.id, cause=waits)
    return waits


async def train(session: Session) -> None:
    party, client = session.party, session.peers[CLIENT]
    run, config = party.workers.run, party.config
    request = await session.receive(CLIENT, steps.Request)
    own, task = await run(_own, session, request), request.task
    request.choice.require_fits(task.client)
    columns, level = (
        columns_of(own.encoding, not task.is_regression),
        strictest(request.level, own_level(config)),
    )
    fellows = [session.peers[seat] for seat in own.join.providers if seat != session.seat]
    await budget.require_left_with_quota(session, "train", 0, level.cost, fellows)
    await session.send(CLIENT, steps.Offer(columns=columns, choice=own.choices[session.seat], level=level))

    shape, choices = await session.receive(CLIENT, Shape), await session.receive(CLIENT, steps.Choices)
    own = _with_choices(session, own, shape, choices)
    if shape.sides[session.seat] != columns or shape != Shape.of(
        task, shape.providers, own.join, accepted(config, shape.level)
    ):
        raise ProtocolError("the shape does not fit the request")
    KINDS[task.kind].require_allowed(shape)
    await session.reserve(needs.memory(shape), needs.STORED)
    await session.send(CLOUD, shape)
    await paying.at_provider(session, shape.cost, fellows)
    half = keeping.half_of(session, shape, own, await training.compute(session, shape, own))
    await run(half.save, party.store, client)
    html = party.workers.start(page, half)
    await session.send(CLIENT, steps.Verdict(waits=await run(_waits, party, client, half)))
    await session.finish()

    # Only now is it known that the client has stored its half as well.
    alone = len(config.peers_in(CLIENT)) == 1
    paths = [config.output / "models" / f"{client}.json"] + alone * [config.output / keeping.MODEL_FILE]
    await run(keeping.write_copies, half, await html, *paths)


PART = Part(answers=[Answer(SESSION, train, needs_grant=True)], status=budget.status)
