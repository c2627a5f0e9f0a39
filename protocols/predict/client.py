"""The client's side of `predict`."""

import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.blocks import sources
from protocols.blocks.sealed import downloads, queries, unsealing
from protocols.blocks.sealed.copies import Offer
from protocols.blocks.sealed.open_link import Ask, OpenLink
from protocols.blocks.sealed.queries import Keyed, Outdated, Question
from protocols.blocks.sealed.tag_index import ABSENT, Found
from protocols.crypto import x25519
from protocols.crypto.sealing import TAG_WORDS
from protocols.models import model, registry
from protocols.models.model import Floats, ModelHalf
from protocols.predict import steps
from protocols.predict.settings import PredictSettings
from protocols.predict.steps import RECORD_WORDS, SESSION
from protocols.roles import CLIENT, PROVIDER
from protocols.tables.features import read_features
from protocols.tables.ids.distinct import distinct
from protocols.tables.ids.keys import join_ids
from protocols.tables.records import read_query
from protocols.tables.settings import Source
from protocols.tables.summary import Summary
from protocols.tables.write import write_table
from runtime.config.schema import Config
from runtime.errors import InputError, ProtocolError
from runtime.part import Part
from runtime.party import Party
from runtime.session import open_session

_RESULTS = ("score", "found")


def load_half(party: Party) -> ModelHalf:
    half = registry.chosen(party.store, party.config.section(PredictSettings).model)
    if half.side != CLIENT:
        raise InputError(
            f"{party.store.root} holds no client's half of that model", "status --all lists the models."
        )
    return half


@dataclass(frozen=True)
class Answered:
    offers: list[Offer]
    keyed: Keyed
    found: list[Found]
    """In each layer."""


class Link(OpenLink[Answered]):
    def __init__(self, party: Party, half: ModelHalf) -> None:
        super().__init__(party, self._session_with_provider)
        self.half = half
        self.table_s = 0.0
        """Time spent waiting for sealed tables, and downloading them."""

    @contextlib.asynccontextmanager
    async def _session_with_provider(self) -> AsyncIterator[Ask[Answered]]:
        async with open_session(self.party, SESSION) as session:
            provider, started = session.with_(PROVIDER), time.monotonic()
            shelf = self.party.store.shelf("scores", session.peers[PROVIDER])
            kept = await self.party.workers.run(registry.kept, self.party.store)
            await provider.send(steps.Model.of(self.half, kept))
            async with downloads.fetched(
                provider, shelf, self.half.id, lambda _offer: TAG_WORDS + RECORD_WORDS, kept
            ) as layers:
                self.table_s += time.monotonic() - started

                def find(keyed: Keyed) -> Answered:
                    found = [layer.index.find(keyed.tags[:, number]) for number, layer in enumerate(layers)]
                    return Answered([layer.offer for layer in layers], keyed, found)

                async def ask(question: Question) -> Answered | Outdated:
                    keyed = await queries.ask(provider, question, len(layers))
                    return keyed if isinstance(keyed, Outdated) else await self.party.workers.run(find, keyed)

                yield ask
                await provider.send(queries.Done())


async def partial_scores(party: Party, answered: Answered | None) -> Floats:
    """The provider's score for each id asked for, and NaN where it lacks the id or has deleted it."""
    if answered is None:
        return np.empty(0)
    count = len(answered.keyed.ids)
    layers, records, scores = (
        np.full(count, ABSENT),
        np.empty((count, RECORD_WORDS), np.uint64),
        np.full(count, np.nan),
    )
    for number, found in enumerate(answered.found):  # The delta comes last, and wins.
        layers[found.queries], records[found.queries] = number, found.rows
    hits = np.flatnonzero(layers != ABSENT)
    blocks = unsealing.opened(
        party, answered.keyed, hits, layers[hits], records[hits].__getitem__, answered.offers
    )
    if payloads := [block async for block in blocks]:
        scores[hits] = np.concatenate(payloads).view(np.float64)[:, 0]
        if np.isinf(scores).any():
            raise ProtocolError("provider sealed a score that is not finite")
    return scores


@dataclass(frozen=True)
class Batch:
    """A table to score, with the client's half applied."""

    typed_ids: pl.DataFrame
    own_scores: Floats
    ids: pl.Series
    """The distinct ones."""
    numbers: NDArray[np.int64]
    """Each row's id among those."""
    summary: Summary

    @classmethod
    def read(cls, source: Source, config: Config, half: ModelHalf) -> "Batch":
        blocks = read_features(source, sources.keyed_settings(config), half.encoding)
        names = [name for name, use in blocks.summary.columns.items() if use == "id"]
        if clash := set(names) & {*_RESULTS, *["points"] * bool(half.card)}:
            raise InputError(f'the id column "{min(clash)}" has the name of a result', "rename it.")
        runs = [(block.typed_ids, half.score(block.values), block.ids) for block in blocks]
        typed, scores, ids = zip(*runs, strict=True) if runs else ([], [np.empty(0)], [])
        typed_ids = pl.concat(typed) if typed else pl.DataFrame(schema=dict.fromkeys(names, pl.String))
        return cls(typed_ids, np.concatenate(scores), *distinct(join_ids(list(ids))), blocks.summary)

    async def scored(self, party: Party, half: ModelHalf, answered: Answered | None) -> pl.DataFrame:
        theirs = await partial_scores(party, answered)

        def combine() -> pl.DataFrame:
            by_row = np.append(theirs, np.nan)[self.numbers]  # An empty id has the number -1.
            found = ~np.isnan(by_row)
            scores = np.full(len(found), np.nan)
            scores[found] = half.combine(self.own_scores[found], by_row[found])
            scored = self.typed_ids.with_columns(score=pl.Series(scores, nan_to_null=True), found=found)
            if half.card is None:
                return scored
            points = pl.Series(half.card.scale.points(self.own_scores + by_row), nan_to_null=True)
            return scored.with_columns(points=points.cast(pl.Int64))

        return await party.workers.run(combine)


def _path(config: Config) -> Path:
    if (path := config.section(PredictSettings).path) is None:
        raise InputError(f'{config.path}: the key "predict.path" is missing', "name the table to score.")
    return path


async def predict(party: Party) -> None:
    run, config = party.workers.run, party.config
    with party.step("predict") as record:
        half = await run(load_half, party)
        given = None if "join" in config.jobs else party.given_table
        batch = await run(Batch.read, _path(config) if given is None else given, config, half)
        party.log.info("table read", lines=batch.summary.lines())
        async with Link(party, half) as link:
            answered = await link.ask(batch.ids)
        scores = await batch.scored(party, half, answered)
        await run(write_table, scores, config.output / "scores.csv")
        found = int(scores["found"].sum())
        record.note(
            model=half.id, ids=len(batch.ids), rows=scores.height, found=found, x25519=x25519.backend()
        )
        table_s = link.table_s
        record.note(table_s=round(table_s, 4), scoring_s=round(time.time() - record.started - table_s, 4))
        record.note(result=f"{found:,} of {scores.height:,} rows scored")


def _check(party: Party) -> list[str]:
    config = party.config
    if "train" in config.jobs and not model.shelf(party.store, config.only_peer(PROVIDER)).names():
        lines = read_query(_path(config), sources.keyed_settings(config)).summary.lines()
        return [*lines, "its other columns can be checked once a model is trained"]
    return Batch.read(_path(config), config, load_half(party)).summary.lines()


PART = Part(run=predict, check=_check, notes=registry.notes)
