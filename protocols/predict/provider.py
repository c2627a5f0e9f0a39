"""The provider's side of `predict`."""

import math

from protocols.blocks.checking import check_table
from protocols.blocks.published.data import id_form
from protocols.blocks.sealed import copies, layers, queries
from protocols.models import disclosure, registry
from protocols.models.model import ModelHalf, shelf
from protocols.predict import preparing, reasons, steps
from protocols.predict.payloads import granted_reasons
from protocols.predict.steps import SESSION
from protocols.roles import CLIENT, PROVIDER
from runtime.errors import RefusedError
from runtime.part import Answer, Part
from runtime.party import Party
from runtime.session import Session


async def predict(session: Session) -> None:
    party, client = session.party, session.with_(CLIENT)
    model = await client.receive(steps.Model)
    # Models are filed by client, so no client can name another's.
    half = await party.workers.run(ModelHalf.load, party.store, session.peers[CLIENT], model.id)
    if half is None or half.side != PROVIDER or steps.Model.of(half, model.promoted) != model:
        raise RefusedError(f"it holds no half that belongs with this client's model {model.id}; train again")
    await party.workers.run(registry.note_kept, party.store, session.peers[CLIENT], model.promoted)
    payloads = await preparing.seal_if_new(session, half)
    async with layers.served(party, "predict", payloads.subject) as table:
        session.record.note(model=model.id, version=table.version)
        await session.charge()
        await client.send(await party.workers.run(payloads.legend, party.config))
        await copies.send(client, [layer.copy() for layer in table.layers])
        async for _ in queries.answer(
            client,
            "predict",
            table,
            lambda: granted_reasons(party.config, payloads.client) >= payloads.reasons,
        ):
            pass


def _status(party: Party) -> list[str]:
    lines = disclosure.status(party)
    for client in party.config.policy:
        items = shelf(party.store, client).all()
        if (count := granted_reasons(party.config, client)) and items:
            columns = len(items[-1].facts(ModelHalf).encoding.feature_columns)
            lines.append(
                f"predict gives {client} up to {count} reasons: with its last model, "
                f"{math.ceil(reasons.bits(count, columns))} more bits of each person that it scores"
            )
    return lines


PART = Part(
    answers=[Answer(SESSION, predict, needs_grant=True, urgent=True, greeting=id_form)],
    publish=preparing.publish,
    check=check_table,
    status=_status,
    notes=registry.notes,
)
