"""The client blinds its ids, and is told a count."""

import polars as pl

from protocols.blocks.id_notices import comparing_forms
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
from runtime.tasks import together


async def _ask_one(party: Party, name: str, asked: dict[str, pl.Series]) -> dict[str, object]:
    ids, lines = await party.workers.run(own_ids, party, name)
    party.log.info("table read", lines=lines)
    asked[name] = ids
    blinder, unblinder = curve.fresh_blinding()
    async with open_session(party, SESSION, [name]) as session:
        provider, cloud = session.with_(PROVIDER), session.with_(CLOUD)
        await provider.send(Batch(ids=len(ids), level=own_level(party.config)))
        await provider.send_blocks(BlindedIds, map_ids(party, curve.blind, ids, blinder))
        level = accepted(party.config, await provider.receive(Level))
        noise = CountNoise.at(level)
        await budget.charge(party, [name], noise.cost)
        await cloud.send(Unblinder(scalar=unblinder, level=level))
        common = await cloud.receive(Common)
        if (common.ids or 0) > len(ids):
            raise ProtocolError("the cloud counted more ids than the client brought")
    told = f"fewer than {common.minimum:,}" if common.ids is None else f"{common.ids:,}"
    result = f"{told} of {len(ids):,} ids in common"
    if not level.exact:
        result += f", give or take {2 * noise.deviation}"
    return {"ids": len(ids), "common": common.ids, "deviation": noise.deviation, "result": result}


async def ask(party: Party) -> None:
    """Each provider in a session of its own. With several, each note is given by the provider's name."""
    names = party.config.peers_in(PROVIDER) or [party.config.only_peer(PROVIDER)]
    with party.step("overlap") as record:
        with comparing_forms(party, record, asked := dict[str, pl.Series]()):
            first, *others = notes = await together(*(_ask_one(party, name, asked) for name in names))
        for key, value in first.items():
            record.notes[key] = (
                {name: own[key] for name, own in zip(names, notes, strict=True)} if others else value
            )


PART = Part(run=ask, check=check, status=budget.status)
