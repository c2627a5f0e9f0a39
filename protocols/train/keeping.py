"""What a side keeps of a training: its half with a record of how it came about, and a report of that."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from protocols.models.evaluation.estimates import Evaluation
from protocols.models.model import ModelHalf
from protocols.models.record import Record, Spent
from protocols.privacy.accounting import DELTA
from protocols.roles import CLIENT
from protocols.train.sample import Fitted, Own
from protocols.train.settings import TrainSettings
from protocols.train.shape import Shape
from protocols.train.training import Baseline
from runtime.session import Session
from runtime.store.files import write_json, write_private

MODEL_FILE = "model.json"


def _settings(session: Session, shape: Shape, own: Own, fitted: Fitted) -> dict[str, Any]:
    task = shape.task
    train: dict[str, Any] = {"kind": task.kind, "holdout": task.holdout.part}
    train |= {"holdout_by": task.holdout.by} if task.slots and task.holdout.part else {}
    train |= {"C": task.strength} if task.kind != "trees" else {}
    train |= dict(task.scale) if task.kind == "scorecard" else {}
    train |= {key: fitted.notes[key] for key in ("trees", "depth") if key in fitted.notes}
    if own.directions:
        ways = {1: "increasing", -1: "decreasing"}
        train["monotone"] = {name: ways[sign] for name, sign in own.directions.items()}
    if session.seat == CLIENT:
        if task.holdout.by == "date":
            train["holdout_from"] = str(np.datetime64(own.cut, "D"))
        train = (
            session.party.config.section(TrainSettings).model_dump(mode="json", exclude_defaults=True) | train
        )
    sections = {
        "train": train,
        "data": own.join.table.settings if own.join.table else {},
        "join": {"keep": shape.keep},
        "privacy": {"epsilon": shape.level.epsilon or "exact"},
    }
    return {f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()}


def _named(evaluation: Evaluation, providers: dict[str, str]) -> Evaluation:
    """With peers' names in place of their seats."""
    parts = {providers[seat]: own for seat, own in evaluation.parts.items()}
    without = {providers[seat]: own for seat, own in evaluation.without.items()}
    return evaluation.model_copy(update={"parts": parts, "without": without})


def half_of(
    session: Session, shape: Shape, own: Own, fitted: Fitted, baseline: Baseline | None = None
) -> ModelHalf:
    session.record.note(model=session.id, join=own.join.id)
    is_client, epsilon = session.seat == CLIENT, shape.level.epsilon
    training, held_out = fitted.rows or (shape.training_rows, shape.held_out_rows)
    providers, join = {seat: session.peers[seat] for seat in own.join.providers if is_client}, own.join
    record = Record(
        trained=f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC",
        partner=", ".join(providers.values()) or session.peers[CLIENT],
        settings=_settings(session, shape, own, fitted),
        matches=join.hits.get(session.seat, join.matches),
        training_rows=training,
        held_out_rows=held_out,
        privacy=Spent(epsilon=epsilon, delta=DELTA, rho=shape.level.cost.rho) if epsilon else None,
        table=own.join.table,
        evaluation=fitted.evaluation and _named(fitted.evaluation, providers),
        hit_rates={name: join.hits[seat] / join.table.rows for seat, name in providers.items() if join.table},
    )
    return ModelHalf(
        **dict(fitted.part or ()),
        id=session.id,
        side="client" if is_client else "provider",
        join=own.join.id,
        version=own.join.version,
        providers=[*providers.values()],
        keep=shape.keep,
        encoding=own.encoding,
        baseline=baseline.part if baseline else None,
        record=record,
    )


def write_copies(half: ModelHalf, html: str, *paths: Path) -> None:
    """The half as JSON at each path, and its report beside it. It blocks."""
    for path in paths:
        write_private(path.with_suffix(".html"), html.encode())
        write_json(path, half.document("json"))
