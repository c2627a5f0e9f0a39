"""The provider's side of `predict`."""

from protocols.blocks import versions
from protocols.blocks.checking import check_table
from protocols.blocks.sealed import downloads, queries, tag_index
from protocols.models.model import ModelHalf
from protocols.predict import preparing, steps
from protocols.predict.steps import SESSION
from protocols.roles import CLIENT, PROVIDER
from runtime.errors import RefusedError
from runtime.part import Answer, Part
from runtime.session import Session
from runtime.store.rowfile import RowFile


async def predict(session: Session) -> None:
    party, client = session.party, session.with_(CLIENT)
    model = await client.receive(steps.Model)
    # Models are filed by client, so no client can name another's.
    half = await party.workers.run(ModelHalf.load, party.store, session.peers[CLIENT], model.id)
    if half is None or half.side != PROVIDER or steps.Model.of(half) != model:
        raise RefusedError(f"it holds no half that belongs with this client's model {model.id}; train again")
    version, _ = await versions.served(party, "predict", "", versions.Version)
    session.record.note(model=model.id, version=version.name)

    table = await preparing.table_for(session, half, version)
    with RowFile(table.path / tag_index.ROWS_FILE) as file:
        await downloads.serve(client, table.facts(preparing.Table).offer, file)

    async def is_published() -> bool:
        return party.versions.is_current(version)

    async for _ in queries.answer(client, table.facts(preparing.Table).key, is_published):
        pass


PART = Part(
    answers=[Answer(SESSION, predict, needs_grant=True)], publish=preparing.publish, check=check_table
)
