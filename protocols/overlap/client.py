"""The client blinds its ids, and is told a count."""

from protocols.blocks.oprf import BlindedIds, map_ids
from protocols.crypto import curve
from protocols.overlap.reading import check, own_ids
from protocols.overlap.steps import SESSION, Batch, Common, Unblinder
from protocols.privacy import budget
from protocols.privacy.counts import CountNoise
from protocols.privacy.level import Level, accepted, own_level
from protocols.roles import CLOUD, PROVIDER
from runtime.errors import ProtocolError
from runtime.part import Part
from runtime.party import Party
from runtime.session import open_session


async def ask(party: Party) -> None:
    with party.step("overlap") as record:
        ids, lines = await party.workers.run(own_ids, party)
        party.log.info("table read", lines=lines)
        blinder, unblinder = curve.fresh_blinding()
        async with open_session(party, SESSION) as session:
            provider, cloud = session.with_(PROVIDER), session.with_(CLOUD)
            await provider.send(Batch(ids=len(ids), level=own_level(party.config)))
            await provider.send_blocks(BlindedIds, map_ids(party, curve.blind, ids, blinder))
            level = accepted(party.config, await provider.receive(Level))
            noise = CountNoise.at(level)
            await budget.charge(party, [session.peers[PROVIDER]], noise.cost)
            await cloud.send(Unblinder(scalar=unblinder, level=level))
            common = await cloud.receive(Common)
            if (common.ids or 0) > len(ids):
                raise ProtocolError("the cloud counted more ids than the client brought")
        told = f"fewer than {common.minimum:,}" if common.ids is None else f"{common.ids:,}"
        result = f"{told} of {len(ids):,} ids in common"
        if not level.exact:
            result += f", give or take {2 * noise.deviation}"
        record.note(ids=len(ids), common=common.ids, deviation=noise.deviation, result=result)


PART = Part(run=ask, check=check, status=budget.status)
