"""The client's side of training."""

from protocols.blocks import shares
from protocols.blocks.shares import StoredJoin
from protocols.models import model
from protocols.models.metrics import Metrics
from protocols.models.model import ModelHalf, ModelKind
from protocols.models.regression.shape import Shape, held_out_rows
from protocols.roles import PROVIDER
from protocols.tables.encode.encoding import Encoding
from protocols.tables.settings import DataSettings
from protocols.train import steps
from protocols.train.settings import TrainSettings
from protocols.train.sides import MODEL_FILE, train_half
from protocols.train.steps import SESSION
from runtime.errors import InputError, ProtocolError
from runtime.part import Part
from runtime.party import Party
from runtime.session import open_session
from runtime.store.files import write_json

_NO_METRIC = "the held-out labels are all equal, or a held-out value is thousands of deviations out"


def _stored_join(party: Party, settings: TrainSettings) -> StoredJoin:
    provider = party.config.only_peer(PROVIDER)
    if settings.join is None:
        return StoredJoin.last(party.store, provider)
    if item := shares.shelf(party.store, provider).get(settings.join):
        return StoredJoin(item)
    raise InputError(f"train.join: there is no join {settings.join}", "status --all lists the stored ones.")


def _kind(encoding: Encoding, settings: TrainSettings) -> ModelKind:
    if encoding.label is None:
        raise InputError("the join has no label to train on", "set data.label, and run the job join again.")
    if encoding.label.kind == "binary":
        return settings.kind or "logistic"
    if settings.kind == "logistic":
        raise InputError(
            f'train.kind is logistic, but the label "{encoding.label.name}" has more than two values',
            "remove train.kind to get a linear model.",
        )
    return "linear"


def _summary(measured: list[Metrics], shape: Shape) -> str:
    if not measured:
        return f"a {shape.kind} model on all {shape.rows:,} matches; none held out"
    name, title = ("auc", "AUC") if shape.kind == "logistic" else ("r2", "R²")
    joint, alone = (own[name] for own in measured)
    if joint is None or alone is None:
        return f"no {title}: {_NO_METRIC}; a new join holds out other rows"
    return f"{title} {joint:.2f} with the provider's data, {alone:.2f} without"


async def train(party: Party) -> ModelHalf:
    """Train on a stored join, learning the coefficients of this side's columns and the held-out metrics."""
    run, settings = party.workers.run, party.config.section(TrainSettings)
    provider = party.config.only_peer(PROVIDER)
    with party.step("train") as record:
        join = await run(_stored_join, party, settings)
        request = steps.Request(
            join=join.id,
            kind=_kind(join.encoding, settings),
            features=join.encoding.features,
            held_out=held_out_rows(min(round(settings.holdout * join.matches), join.matches // 2)),
            strength=settings.C,
        )
        async with open_session(party, SESSION) as session:
            await session.send(PROVIDER, request)
            shape = await session.receive(PROVIDER, Shape)
            if shape != request.shape(join.matches, shape.provider_features):
                raise ProtocolError("the provider's shape does not fit the request")
            shape.require_allowed()
            half, outcome = await train_half(session, "client", join, shape)
            item = await run(half.save, party.store, provider)
        # Only now is it known that the provider has stored its half as well.
        await run(model.shelf(party.store, provider).make_current, item)
        await run(write_json, party.config.output / MODEL_FILE, half.document("json"))
        record.note(kind=shape.kind, training_rows=shape.training, held_out_rows=shape.held_out)
        measured = outcome.metrics
        record.note(metrics={**measured[0], "client_only": measured[1]} if measured else {})
        record.note(result=_summary(measured, shape))
    return half


async def _run(party: Party) -> None:
    await train(party)


def _check(party: Party) -> list[str]:
    settings = party.config.section(TrainSettings)
    if "join" in party.config.jobs and settings.join is None:
        if party.config.section(DataSettings).label is None:
            raise InputError(f"{party.config.path}: train needs a label", "set data.label.")
        return []
    join = _stored_join(party, settings)
    return [f"a {_kind(join.encoding, settings)} model on join {join.id}, of {join.matches:,} matches"]


PART = Part(run=_run, check=_check)
