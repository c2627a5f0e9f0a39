"""The provider's side of `predict`."""

from protocols.blocks import downloads, queries, sources, tag_index
from protocols.blocks.checking import check_table
from protocols.blocks.downloads import Offer
from protocols.blocks.model import ModelHalf
from protocols.predict import preparing, steps
from protocols.predict.steps import CLIENT, PROVIDER, SESSION
from runtime.errors import RefusedError
from runtime.job import Answer, Part
from runtime.rowfile import RowFile
from runtime.session import Session


async def predict(session: Session) -> None:
    party, client = session.party, session.with_(CLIENT)
    model = await client.receive(steps.Model)
    # Models are filed by client, so no client can name another's.
    half = await party.workers.run(ModelHalf.load, party.store, session.peers[CLIENT], model.id)
    if half is None or half.side != PROVIDER or steps.Model.of(half) != model:
        raise RefusedError(f"it holds no half that belongs with this client's model {model.id}; train again")
    version = await party.publisher.current("predict")
    sources.require_same_ids(party.config, version)
    session.record.note(model=model.id, version=version.name)

    table = await preparing.table_for(session, half, version)
    with RowFile(table.path / tag_index.ROWS_FILE) as file:
        await downloads.serve(client, Offer(**table.facts["offer"]), file)

    async def is_published() -> bool:
        return (await party.publisher.current("predict")).name == version.name

    async for _ in queries.answer(client, "predict", table.facts["key"], is_published):
        pass


PART = Part(
    answers=[Answer(SESSION, predict, needs_grant=True)], publish=preparing.publish, check=check_table
)
