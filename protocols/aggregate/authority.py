"""The authority: it agrees the schema, deals each owner a key, and gives the cloud the one for their sum."""

from protocols.aggregate import steps
from protocols.aggregate.keys import owner_keys, schema_agreement
from protocols.aggregate.keys.owner_keys import Deal
from protocols.aggregate.keys.roll_call import Entry, RollCall
from protocols.aggregate.settings import CLOUD, OWNER, AuthoritySettings
from protocols.aggregate.steps import ENROL, KEY
from runtime.part import Answer, Part
from runtime.party import Party
from runtime.session import Session


async def enrol(session: Session) -> None:
    party, owner = session.party, session.with_(OWNER)
    run = party.workers.run
    seat = owner_keys.owners_of(party).index(party.trust.peers[session.peers[OWNER]].fingerprint)
    settings, last = party.config.section(AuthoritySettings), await run(Deal.load, party.store)
    keyless = last.void + [last.id] * (not last.frozen) if last else []
    await owner.send(steps.Welcome(wants_profile=not settings.columns, keyless=keyless))
    tag = (await owner.receive(steps.Arrival)).tag
    profile = None if settings.columns else await owner.receive(steps.Profile)

    deal, together = await party.memory(RollCall).attend(owner, Entry(seat, tag, profile))
    session.record.note(job=deal.id)
    await owner.send(await run(owner_keys.admit, party.store, deal.id, seat, tag, together, settings.forget))
    await run(owner_keys.confirm, party.store, deal.id, seat, tag, await owner.receive(steps.ClassRows))


async def give_key(session: Session) -> None:
    run, store = session.party.workers.run, session.party.store
    request = await session.receive(CLOUD, steps.JobId, steps.FrozenSet)
    session.record.note(job=request.job)
    if isinstance(request, steps.JobId):
        deal = await run(Deal.of_job, store, request.job)
        await session.send(CLOUD, steps.Seating(job=deal.job, owners=[seat.owner for seat in deal.seats]))
    else:
        forgotten = session.party.config.section(AuthoritySettings).forget
        secret_sum = await run(owner_keys.freeze, store, request, forgotten)
        await session.send(CLOUD, steps.CloudKey(secret_sum=secret_sum))
        session.record.note(owners=len(request.seats))


def _check(party: Party) -> list[str]:
    settings, owners = party.config.section(AuthoritySettings), owner_keys.owners_of(party)
    if settings.label:
        schema_agreement.as_stated(settings.columns, settings.label)
    return [
        f"{len(owners)} owners, and a schema that is {'stated' if settings.label else 'agreed among them'}"
    ]


def _status(party: Party) -> list[str]:
    deal = Deal.load(party.store)
    if deal is None:
        return []
    enrolled = sum(seat.class_rows is not None for seat in deal.seats)
    key = f"the key is given, for {len(deal.frozen)}" if deal.frozen else "the key is not given yet"
    return [f"aggregate job {deal.id}: {enrolled} of {len(deal.seats)} owners have enrolled; {key}"]


PART = Part(answers=[Answer(ENROL, enrol), Answer(KEY, give_key)], check=_check, status=_status)
