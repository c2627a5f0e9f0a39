"""The client's side of training."""

from dataclasses import replace
from typing import Any

from protocols.blocks import shares
from protocols.blocks.shares import StoredJoin
from protocols.models import disclosure, holdout, model, registry
from protocols.models.model import ModelHalf, ModelKind
from protocols.models.reference import Reference
from protocols.models.scorecard.card import Scale
from protocols.privacy import budget, paying
from protocols.privacy.level import own_level, strictest
from protocols.reports.model import page
from protocols.roles import CLIENT, CLOUD, PROVIDER
from protocols.tables.encode.encoding import MAX_SCALED
from protocols.tables.settings import DataSettings
from protocols.train import choosing, keeping, steps, training
from protocols.train.kinds import KINDS
from protocols.train.sample import Choice, Own, OwnTable, columns_of
from protocols.train.settings import TrainSettings
from protocols.train.shape import MAX_COLUMNS, Shape, Task
from protocols.train.steps import SESSION
from protocols.train.training import Baseline
from runtime.errors import InputError
from runtime.part import Part
from runtime.party import Party
from runtime.session import Session, open_session

_NO_METRIC = "too few held-out rows differ in their label, or a held-out value is thousands of deviations out"
_DROWNED = (
    "too few held-out rows differ in their label to measure it under noise. "
    "Bring more ids, raise train.holdout, or have every side set privacy.epsilon higher or to exact"
)
_WIDE_INTERVAL = 0.1


def _stored_join(party: Party, settings: TrainSettings) -> StoredJoin:
    filed = shares.filed_under(party.config)
    if settings.join is None:
        return StoredJoin.last(party.store, filed)
    if item := shares.shelf(party.store, filed).get(settings.join):
        return StoredJoin(item)
    raise InputError(f"train.join: there is no join {settings.join}", "status --all lists the stored ones.")


def _kind(join: StoredJoin, settings: TrainSettings) -> tuple[ModelKind, bool]:
    """And whether its scores are logits."""
    kind, label = settings.kind, join.encoding.label
    if label is None:
        raise InputError("the join has no label to train on", "set data.label, and run the job join again.")
    if kind is None or kind == "regression":
        kind = "logistic" if label.kind == "binary" else "linear"
    elif kind == "ridge":
        kind = "linear"  # As messages and model files name it.
    if label.kind != "binary" and kind not in ("linear", "trees"):
        raise InputError(
            f'train.kind is {kind}, but the label "{label.name}" has more than two values',
            "set train.kind to trees or regression.",
        )
    if kind not in ("logistic", "linear") and not join.sealed:
        raise InputError(
            f"train.kind is {kind}, which needs the bins of a sealed join",
            "join again with join.flow: sealed on both sides, or set train.kind: regression.",
        )
    return kind, label.kind == "binary" and kind != "linear"


def _prepare(party: Party) -> tuple[Own, list[steps.Request]]:
    settings = party.config.section(TrainSettings)
    join = _stored_join(party, settings)
    kind, logistic = _kind(join, settings)
    providers = join.provider_names or party.config.peers_in(PROVIDER)
    names, theirs = choosing.at_client(join.encoding, settings.columns, providers)
    encoding, binned = join.encoding.only(names), kind not in ("logistic", "linear")
    if (count := len(names) if binned else encoding.features) > MAX_COLUMNS:
        raise InputError(
            f"the client alone has {count:,} {'encoded ' * (not binned)}columns to train on",
            f"choose at most {MAX_COLUMNS:,} in train.columns.",
        )
    rule, cut = holdout.choose(join, settings.holdout, settings.holdout_by, settings.holdout_from)
    task = Task(
        kind=kind,
        logistic=logistic,
        holdout=rule,
        strength=settings.C,
        trees=settings.trees,
        depth=settings.depth,
        scale=Scale(base_score=settings.base_score, base_odds=settings.base_odds, pdo=settings.pdo),
        client=columns_of(encoding, binned),
        slots=len(join.slots()) if join.sealed else 0,
    )
    choice, scale = Choice.of(join.encoding, names), encoding.words[-1].scale
    request = steps.Request(
        join=join.id,
        task=task,
        level=own_level(party.config),
        choice=choice,
        names=None,
        label_scale=scale if kind == "trees" else 1.0,
    )
    requests = [request.model_copy(update={"names": wanted}) for wanted in theirs]
    directions = choosing.directions(join.encoding, settings.monotone)
    return Own(join, encoding, {CLIENT: choice}, directions, scale, cut), requests


def _require_sound_scale(table: OwnTable) -> None:
    """One wild label sets the scale: the provider would see it, and all other labels would be squashed."""
    if not (table.exact and table.task.is_regression) and abs(table.labels).max() > MAX_SCALED / 8:
        word = table.own.encoding.words[-1]
        raise InputError(
            f'the label "{word.name}" has a value thousands of deviations from the rest',
            "mend or cap it, and run the job join again.",
        )


def _with_interval(estimate: dict[str, Any] | None) -> str:
    if estimate is None:
        return "an unknown amount"
    interval = " ({:.2f} to {:.2f})".format(*estimate["interval"]) if estimate["interval"] else ""
    return f"{estimate['value']:.2f}{interval}"


def _figure(metrics: dict[str, Any], name: str) -> str:
    """With its interval if that is wide, as it is for a small table under noise."""
    interval = metrics["intervals"][name]
    wide = interval and interval[1] - interval[0] > _WIDE_INTERVAL
    return _with_interval({"value": metrics[name], "interval": interval if wide else None})


def _summary(metrics: dict[str, Any], shape: Shape, worth: dict[str, dict[str, Any]]) -> str:
    if not metrics:
        return f"a {shape.task.kind} model on all {shape.matches:,} matches; none held out"
    name, title = ("auc", "AUC") if shape.task.logistic else ("r2", "R²")
    if metrics[name] is None or metrics["client_only"][name] is None:
        return f"no {title}: {_NO_METRIC if shape.level.exact else _DROWNED}"
    joint, alone = (_figure(own, name) for own in (metrics, metrics["client_only"]))
    lift = f"a lift of {_with_interval(metrics['lift'])}"
    if len(worth) <= 1:
        return f"{title} {joint} with the provider's data, {alone} without, {lift}"
    lines = [f"{title} {joint} with all providers' data, {alone} with none, {lift}"]
    for provider, own in worth.items():
        lines.append(f"{provider} holds {own['hit_rate']:.0%} and adds {_with_interval(own['lost'])}")
    return "; ".join(lines)


async def _agree(session: Session, own: Own, requests: list[steps.Request]) -> tuple[Shape, Own]:
    """Nobody pays before all sides have seen that their budgets would do."""
    party, seats, request = session.party, own.join.providers, requests[0]
    for seat, each in zip(seats, requests, strict=True):
        await session.send(seat, each)
    offers = [await session.receive(seat, steps.Offer) for seat in seats]
    for offer in offers:
        offer.choice.require_fits(offer.columns)
    level = strictest(request.level, *(offer.level for offer in offers))
    shape = Shape.of(request.task, [offer.columns for offer in offers], own.join, level)
    choices, names = [offer.choice for offer in offers], [session.peers[seat] for seat in seats]
    KINDS[shape.task.kind].require_allowed(shape)
    await budget.require_left(party, names, shape.cost)
    for seat in seats:
        await session.send(seat, shape)
        await session.send(seat, steps.Choices(providers=choices))
    await session.send(CLOUD, shape)
    await paying.at_client(session, shape.cost)
    return shape, replace(own, choices={**own.choices, **dict(zip(seats, choices, strict=True))})


async def train(party: Party) -> ModelHalf:
    """Train on a stored join, learning this side's part of the model and the held-out metrics."""
    run, config, filed = party.workers.run, party.config, shares.filed_under(party.config)
    with party.step("train") as record:
        own, requests = await run(_prepare, party)
        request = requests[0]
        table = OwnTable(own, request.task, request.level.exact)
        if own.join.sealed and not request.task.logistic:
            await run(_require_sound_scale, table)
        baseline = await run(Baseline.fit, table) if own.join.sealed else None
        async with open_session(party, SESSION, peers=own.join.provider_names) as session:
            shape, own = await _agree(session, own, requests)
            fitted = await training.compute(session, shape, own, baseline)
            half = keeping.half_of(session, shape, own, fitted, baseline)
            if own.join.sealed:
                reference = await run(Reference.of, table.values(), table.weights, own.encoding, half.score)
                half = half.model_copy(update={"reference": reference})
            item = await run(half.save, party.store, filed)
            html = party.workers.start(page, half)  # While the providers weigh their parts.
            verdicts = {
                session.peers[seat]: await session.receive(seat, steps.Verdict) for seat in own.join.providers
            }
        # Only now is it known that every provider has stored its half as well.
        await run(model.shelf(party.store, filed).make_current, item)
        name = await run(registry.add, party.store, half, config.section(TrainSettings).name)
        await run(keeping.write_copies, half, await html, config.output / keeping.MODEL_FILE)
        metrics = fitted.evaluation.summary() if fitted.evaluation else {}
        counts = half.record.model_dump(include={"training_rows", "held_out_rows"}) if half.record else {}
        worth = half.record.worth() if half.record else {}
        result = _summary(metrics, shape, worth)
        waits = {provider: verdict.waits for provider, verdict in verdicts.items() if verdict.waits}
        for provider, cause in waits.items():
            result += f"; {f'at {provider}, ' * (len(verdicts) > 1)}{disclosure.waiting(cause, half.id)}"
        if serving := await run(registry.production, party.store):
            kept = await run(registry.name_of, party.store, serving)
            result += f"; {kept} stays in production until you promote {name}"
        record.note(name=name, kind=half.kind, **counts, metrics=metrics, **fitted.notes)
        record.note(result=result, waits_for_approval=bool(waits), providers=worth)
    return half


async def _run(party: Party) -> None:
    await train(party)


def _check(party: Party) -> list[str]:
    config, settings = party.config, party.config.section(TrainSettings)
    if "join" in config.jobs and settings.join is None:
        if config.section(DataSettings).label is None:
            raise InputError(f"{config.path}: train needs a label", "set data.label.")
        return []
    own, [request, *_] = _prepare(party)
    return [f"a {request.task.kind} model on join {own.join.id}, of {own.join.matches:,} matches"]


PART = Part(run=_run, check=_check, status=budget.status)
