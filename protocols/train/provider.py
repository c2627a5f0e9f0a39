"""The provider's side of training."""

from protocols.blocks import shares
from protocols.blocks.shares import StoredJoin
from protocols.roles import CLIENT, CLOUD
from protocols.train import steps
from protocols.train.sides import MODEL_FILE, train_half
from protocols.train.steps import SESSION
from runtime.errors import RefusedError
from runtime.part import Answer, Part
from runtime.session import Session
from runtime.store.files import write_json


async def train(session: Session) -> None:
    party, client = session.party, session.peers[CLIENT]
    run, config = party.workers.run, party.config
    request = await session.receive(CLIENT, steps.Request)
    item = await run(shares.shelf(party.store, client).get, request.join)
    if item is None:
        raise RefusedError("it does not hold its half of this client's join; run the job join again")
    join = StoredJoin(item)
    shape = request.shape(join.matches, join.encoding.features)
    shape.require_allowed()
    await session.charge()
    await session.send(CLIENT, shape)
    await session.send(CLOUD, shape)
    half, _ = await train_half(session, "provider", join, shape)
    await run(half.save, party.store, client)
    await session.finish()

    # Only now is it known that the client has stored its half as well.
    alone = len(config.peers_in(CLIENT)) == 1
    for path in [config.output / "models" / f"{client}.json"] + alone * [config.output / MODEL_FILE]:
        await run(write_json, path, half.document("json"))


PART = Part(answers=[Answer(SESSION, train, needs_grant=True)])
