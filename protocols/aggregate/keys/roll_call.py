"""Gathering the owners that run at about the same time, to decide which job they are in."""

import asyncio
import time
from dataclasses import dataclass, field

from protocols.aggregate.keys import schema_agreement
from protocols.aggregate.keys.owner_keys import Deal, owners_of, recipe_of
from protocols.aggregate.settings import MIN_OWNERS, AuthoritySettings
from protocols.aggregate.steps import Profile, Waiting
from protocols.aggregate.waiting import TICK_S, pause
from protocols.blocks.paillier_keys import fresh_key
from protocols.crypto.paillier import KEY_BITS
from runtime.party import Party
from runtime.session import Channel

_REPEAT_WAIT_S, _NEWCOMER_WAIT_S = 10.0, 2.0


@dataclass(frozen=True, eq=False)
class Entry:
    seat: int
    tag: str
    profile: Profile | None


@dataclass
class _Call:
    entries: list[Entry] = field(default_factory=list)
    latest: float = 0.0
    closed: asyncio.Event = field(default_factory=asyncio.Event)
    outcome: asyncio.Task[Deal] | None = None

    @property
    def tags(self) -> dict[int, str]:
        return {entry.seat: entry.tag for entry in self.entries}

    def patience(self, deal: Deal | None, settings: AuthoritySettings) -> float:
        if deal.differs(self.tags) if deal else not settings.columns:
            return settings.wait_s
        # The schema is settled, so these owners could go on at once. They stay a moment, in case one with
        # changed rows is about to start a new job, which takes them too.
        repeating = deal and any(deal.seats[seat].tag for seat in self.tags)
        return min(settings.wait_s, _REPEAT_WAIT_S if repeating else _NEWCOMER_WAIT_S)


class RollCall:
    def __init__(self) -> None:
        self._open = _Call()
        self._deciding = asyncio.Lock()

    async def attend(self, owner: Channel, entry: Entry) -> tuple[Deal, int]:
        """Wait until all owners are here, or none has come for a while. Returns how many are."""
        party = owner.party
        deal = await party.workers.run(Deal.current, party)
        call, due = self._open, len(owners_of(party))
        call.entries.append(entry)
        call.latest = time.monotonic()
        try:
            while call.outcome is None:
                patience = call.patience(deal, party.config.section(AuthoritySettings))
                left = call.latest + patience - time.monotonic()
                if left <= 0 or len(call.tags) == due:
                    self._open = _Call()
                    call.outcome = asyncio.create_task(self._decide(party, list(call.entries)))
                    call.closed.set()
                    break
                await pause(call.closed, min(left, TICK_S))
                await owner.send(Waiting(here=len(call.tags), due=due))
        finally:
            if call.outcome is None:
                call.entries.remove(entry)
        return await asyncio.shield(call.outcome), len(call.tags)

    async def _decide(self, party: Party, entries: list[Entry]) -> Deal:
        """Changed rows start a new job, but under three owners cannot void the uploads of an open one."""
        run, settings, recipe = party.workers.run, party.config.section(AuthoritySettings), recipe_of(party)
        tags = {entry.seat: entry.tag for entry in entries}
        async with self._deciding:
            deal = await run(Deal.current, party)
            if deal and not (deal.differs(tags) and (deal.frozen or len(tags) >= MIN_OWNERS)):
                return deal
            if settings.label:
                agreement = schema_agreement.as_stated(settings.columns, settings.label)
            else:
                profiles = {entry.seat: entry.profile for entry in entries if entry.profile}
                agreement = await run(schema_agreement.agree, profiles, len(owners_of(party)))
            modulus = (await fresh_key(party, KEY_BITS)).public.to_bytes()  # The factors are not kept.
            deal = Deal.fresh(recipe, modulus, agreement, tags)
            await run(deal.succeed, party.store)
            party.log.info("new job", job=deal.id, owners_here=len(tags), owners=len(deal.seats))
            return deal
