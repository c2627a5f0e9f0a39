"""The client's side of `predict`."""

import math
import time
from pathlib import Path

import polars as pl

from protocols.blocks import sources
from protocols.blocks.id_notices import comparing_forms
from protocols.blocks.sealed.open_link import error_of
from protocols.crypto import x25519
from protocols.models import registry
from protocols.models.model import ModelHalf
from protocols.predict.scoring import Scoring
from protocols.predict.settings import PredictSettings
from protocols.roles import CLIENT
from protocols.tables.records import read_query
from protocols.tables.write import write_table
from runtime.config.schema import Config
from runtime.errors import BlindjoinError, InputError
from runtime.part import Part
from runtime.party import Party


def load_half(party: Party) -> ModelHalf:
    half = registry.chosen(party.store, party.config.section(PredictSettings).model)
    if half.side != CLIENT:
        raise InputError(
            f"{party.store.root} holds no client's half of that model", "status --all lists the models."
        )
    return half


def scoring_for(party: Party) -> Scoring:
    return Scoring(party, load_half(party))


def _path(config: Config) -> Path:
    if (path := config.section(PredictSettings).path) is None:
        raise InputError(f'{config.path}: the key "predict.path" is missing', "name the table to score.")
    return path


async def predict(party: Party) -> None:
    run, config = party.workers.run, party.config
    with party.step("predict") as record:
        scoring = await run(scoring_for, party)
        given = None if "join" in config.jobs else party.given_table
        batch = await run(scoring.read, _path(config) if given is None else given)
        party.log.info("table read", lines=batch.summary.lines())
        asked = {link.provider: own for link, own in zip(scoring.links, batch.ids, strict=True)}
        with comparing_forms(party, record, asked):
            async with scoring:
                scores, failures = await scoring.table(batch, math.inf)
        path = config.output / f"scores.{config.section(PredictSettings).format}"
        await run(write_table, scores, path)
        found, drift = int(scores["found"].sum()), scoring.drift.report()
        ids = await run(lambda: max(own.drop_nulls().n_unique() for own in batch.ids))
        record.note(model=scoring.half.id, ids=ids, rows=scores.height, found=found, x25519=x25519.backend())
        table_s = max(link.table_s for link in scoring.links)
        record.note(table_s=round(table_s, 4), scoring_s=round(time.time() - record.started - table_s, 4))
        record.note(drift=drift, result=_summary(scores, found, drift["shifted"]))
        if failures:
            raise BlindjoinError(
                error_of(failures, scoring.links).message,
                f"{path} has only fallback scores, and says so. Run again once every provider answers.",
            )


def _summary(scores: pl.DataFrame, found: int, shifted: list[str]) -> str:
    parts = [f"{found:,} of {scores.height:,} rows scored"]
    if fallbacks := scores["fallback_score"].count():
        parts.append(f"{fallbacks:,} by the fallback")
    if unusual := scores["unusual"].count():
        parts.append(f"{unusual:,} with a value unseen or out of range")
    if shifted:
        parts.append(f"shifted since training: {', '.join(shifted[:5])}{' and more' * (len(shifted) > 5)}")
    return "; ".join(parts)


def _check(party: Party) -> list[str]:
    config = party.config
    if "train" in config.jobs and not party.store.shelf("models").names():
        lines = read_query(_path(config), sources.keyed_settings(config)).summary.lines()
        return [*lines, "its other columns can be checked once a model is trained"]
    return scoring_for(party).read(_path(config)).summary.lines()


PART = Part(run=predict, check=_check, notes=registry.notes)
