"""The client's side of a profile: it is opened the counts, and writes what follows from them."""

from protocols.blocks.segment_settings import ProfileSettings
from protocols.blocks.shares import StoredJoin, filed_under
from protocols.models.outline import MAX_COLUMNS, Outline
from protocols.mpc import wire
from protocols.privacy import budget, paying
from protocols.privacy.level import own_level, strictest
from protocols.profile import counting, document
from protocols.profile.steps import SESSION, Offer, Request, Shape
from protocols.reports.profile import GRADES, page, surely
from protocols.roles import CLOUD
from protocols.tables.settings import DataSettings
from runtime.errors import InputError, ProtocolError
from runtime.part import Part
from runtime.party import Party
from runtime.session import Session, open_session
from runtime.store.files import write_json, write_private
from runtime.store.migrations import Document

_USEFUL_IV = GRADES["medium"]
_JOIN_AGAIN = "run the job join again."


def _stored_join(party: Party) -> StoredJoin:
    join, by = (
        StoredJoin.last(party.store, filed_under(party.config)),
        party.config.section(ProfileSettings).by,
    )
    if not join.sealed:
        raise InputError(
            "a profile needs bins, which only a sealed join has", f"set join.flow: sealed, and {_JOIN_AGAIN}"
        )
    if (label := join.encoding.label) is None:
        raise InputError("the join has no label to profile by", f"set data.label, and {_JOIN_AGAIN}")
    if label.kind != "binary":
        raise InputError(f'a profile needs two classes, but the label "{label.name}" has more values')
    if by is not None and by != (join.segments and join.segments.column):
        raise InputError(f'profile.by is "{by}", but the last join was not made with that', _JOIN_AGAIN)
    if len(join.encoding.feature_columns) > MAX_COLUMNS:
        raise InputError(
            f"a profile takes {MAX_COLUMNS:,} columns of each side", "choose some in data.columns."
        )
    return join


def _write(party: Party, profiled: Document) -> None:
    write_json(party.config.output / "profile.json", profiled)
    write_private(party.config.output / "profile.html", page(profiled).encode())


def _summary(profiled: Document) -> str:
    lines, several = [], len(profiled["providers"]) > 1
    for provider in profiled["providers"]:
        offered = [column for column in profiled["columns"] if column["owner"] == provider["owner"]]
        result = f"{provider['name']}: " * several + f"hit rate {provider['hit_rate']:.0%}"
        if ivs := [column["iv"] for column in offered if column["iv"] is not None]:
            useful = sum(surely(column, "iv") >= _USEFUL_IV for column in offered)
            result += (
                f"; {useful} of the provider's {len(offered)} columns clearly reach an IV of {_USEFUL_IV}"
            )
            result += f", the best {ivs[0]:.2f}"
        lines.append(result)
    return ". ".join([*lines, *profiled["notes"]])


async def _agree(session: Session, join: StoredJoin, request: Request) -> tuple[Shape, dict[str, Outline]]:
    """The outlines are by the providers' names. Nobody pays before all have seen that their budgets do."""
    party, seats = session.party, join.providers
    for seat in seats:
        await session.send(seat, request)
    offers = [await session.receive(seat, Offer) for seat in seats]
    level = strictest(request.level, *(offer.level for offer in offers))
    shape = counting.shape_of(join, request, [offer.columns for offer in offers], level)
    names = [session.peers[seat] for seat in seats]
    counting.require_rows(shape, join.matches)  # Never by `hits`: every provider hears of a refusal.
    await budget.require_left(party, names, counting.cost(shape))
    for seat in seats:
        await session.send(seat, shape)
    await session.send(CLOUD, shape)
    await paying.at_client(session, counting.cost(shape))
    outlines = [await session.receive(seat, Outline) for seat in seats]
    if [len(outline.columns) for outline in outlines] != shape.provider_columns:
        raise ProtocolError("a provider's outline does not fit its offer")
    return shape, dict(zip(names, outlines, strict=True))


async def profile(party: Party) -> Document:
    """Profile the last join, learning each column's counts by bin, label and segment."""
    run, config, by = party.workers.run, party.config, party.config.section(ProfileSettings).by
    with party.step("profile") as record:
        join = await run(_stored_join, party)
        request = Request(
            join=join.id,
            columns=len(join.encoding.feature_columns),
            segments=len(join.segments.names) if by and join.segments else 1,
            level=own_level(config),
        )
        async with open_session(party, SESSION, peers=join.provider_names) as session:
            shape, outlines = await _agree(session, join, request)
            counts = await wire.compute(session, lambda engine: counting.count(engine, shape, join))
        profiled = await run(document.describe, shape, counts, join, outlines, by)
        await run(_write, party, profiled)
        record.note(join=join.id, columns=shape.columns, exact=shape.level.exact, result=_summary(profiled))
    return profiled


async def _run(party: Party) -> None:
    await profile(party)


def _check(party: Party) -> list[str]:
    if "join" not in party.config.jobs:
        return [f"a profile of join {_stored_join(party).id}"]
    if party.config.section(DataSettings).label is None:
        raise InputError(f"{party.config.path}: profile needs a label", "set data.label.")
    return []


PART = Part(run=_run, check=_check, status=budget.status)
