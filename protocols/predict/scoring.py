"""Scoring with one model, on open links to all its providers."""

import contextlib
import itertools
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from protocols.arrays import Floats
from protocols.blocks import sources
from protocols.blocks.oprf import FEW_IDS
from protocols.blocks.sealed.gathering import Gathering
from protocols.blocks.sealed.open_link import Failures, ask_all, error_of
from protocols.blocks.sealed.queries import GATHERED_IDS
from protocols.models.model import ModelHalf
from protocols.predict.answers import Answering, Own
from protocols.predict.drift import Counts, summed
from protocols.predict.link import Link, Partials
from protocols.roles import PROVIDER
from protocols.tables.features import cells_of, parse_record, read_features
from protocols.tables.ids.keys import join_ids
from protocols.tables.ids.normal_form import normalise_id
from protocols.tables.read.sources import open_source
from protocols.tables.records import read_query
from protocols.tables.settings import Source
from protocols.tables.summary import Summary
from runtime.errors import InputError
from runtime.party import Party

_WORTH_A_CORE_ROWS = 4096


class RecordError(InputError):
    def __init__(self, error: InputError, index: int) -> None:
        super().__init__(error.message, error.hint)
        self.index, self.field = index, error.field


class Answers(NamedTuple):
    rows: list[dict[str, Any]]
    """For each record, its id columns and `Scoring.fields`."""
    failures: Failures


@dataclass(frozen=True)
class Batch:
    """A table to score."""

    typed_ids: pl.DataFrame
    ids: list[pl.Series]
    """For each provider."""
    own: Own
    counts: Counts
    summary: Summary


@dataclass(frozen=True)
class _Call:
    """Records to score, and what the providers said of them."""

    values: Floats
    theirs: list[Partials | None]

    def __len__(self) -> int:
        return len(self.values.T)


class Scoring(contextlib.AsyncExitStack):
    """For `async with`. Any number of tasks may call it at once."""

    def __init__(self, party: Party, half: ModelHalf) -> None:
        """It blocks."""
        super().__init__()
        self.party, self.half, self._settings = party, half, sources.keyed_settings(party.config)
        providers = half.providers or [party.config.only_peer(PROVIDER)]
        if strangers := set(providers) - set(party.config.peers_in(PROVIDER)):
            raise InputError(
                f'{party.config.path}: the model needs the provider {min(strangers)}, which "peers" lacks',
                "put it back, or train a model without it.",
            )
        self.links = [Link(party, name, half) for name in providers]
        self._keys = [self._settings.towards(name) for name in providers]
        self._answering = Answering(half, providers)
        self._composing = Gathering(self._compose, GATHERED_IDS)
        self.drift = self._answering.drift
        self.fields = self._answering.fields
        """Of an answer, after the id columns, with their types."""
        self.inputs: dict[str, str] = {column.name: column.kind for column in half.encoding.feature_columns}
        """Of a record, with their kinds."""
        self.inputs |= {name: "id" for own in (self._settings, *self._keys) for name in own.id}

    async def __aenter__(self) -> Self:
        self._require_no_clash(self._settings.id)
        for link in self.links:
            await self.enter_async_context(link)
        return self

    def _require_no_clash(self, id_columns: Sequence[str]) -> None:
        if clash := self.fields.keys() & set(id_columns):
            raise InputError(f'the id column "{min(clash)}" has the name of a result', "rename it.")

    def _parse(self, record: Mapping[str, object]) -> tuple[list[bytes | None], Floats]:
        key, values = parse_record(record, self._settings, self.half.encoding)
        keys = [
            key if own is self._settings else normalise_id(cells_of(record, own.id, "data.by_provider"), own)
            for own in self._keys
        ]
        return keys, values

    async def score(self, record: Mapping[str, object], timeout_s: float | None = None) -> float | None:
        """The score alone, which cannot say that a provider gave no answer, and so raises."""
        keys, values = self._parse(record)
        theirs, failures = await ask_all(self.links, [[key] for key in keys], timeout_s)
        if failures:
            raise error_of(failures, self.links)
        answered = [own for own in theirs if own]
        if all(math.isnan(own.scores[0]) for own in answered):
            return None
        return float(self.half.prediction(sum((own.filled for own in answered), self.half.score(values)))[0])

    async def answer(
        self, records: Sequence[Mapping[str, object]], timeout_s: float | None = None
    ) -> Answers:
        """Every record gets an answer, whichever providers fail. A bad one raises before any is asked for."""
        names, parsed, rows = self._settings.id, [], []

        def parse() -> None:
            for index, record in enumerate(records):
                try:
                    parsed.append(self._parse(record))
                except InputError as error:
                    raise RecordError(error, index) from None
                rows.append(dict(zip(names, cells_of(record, names, "data.id"), strict=True)))

        if not records:
            return Answers([], {})
        await self.party.workers.run_unless(len(records) <= FEW_IDS, parse)
        keys, values = zip(*parsed, strict=True)
        theirs, failures = await ask_all(self.links, [[*own] for own in zip(*keys, strict=True)], timeout_s)
        call = _Call(np.hstack(values), theirs)
        if len(call) <= GATHERED_IDS:
            fields = await self._composing.call(call)
        else:
            fields, counts = await self.party.workers.run(self._rows, [call])
            self.drift.add(counts)
        return Answers([ids | own for ids, own in zip(rows, fields, strict=True)], failures)

    async def _compose(self, calls: list[_Call]) -> list[list[dict[str, Any]]]:
        """The calls that one query answered wake together. Scoring them all costs little more than one."""
        results = []
        for _, group in itertools.groupby(calls, lambda call: [own and own.table for own in call.theirs]):
            rows, counts = self._rows(alike := [*group])
            self.drift.add(counts)
            remaining = iter(rows)
            results += [[*itertools.islice(remaining, len(call))] for call in alike]
        return results

    def _rows(self, calls: list[_Call]) -> tuple[list[dict[str, Any]], Counts]:
        """Of calls that the same tables answered."""
        own, own_counts = self._answering.own(np.hstack([call.values for call in calls]))
        theirs = [
            alike[0] and Partials(alike[0].table, np.concatenate([each.payloads for each in alike]))
            for alike in zip(*(call.theirs for call in calls), strict=True)
        ]
        failed = [link.provider for link, each in zip(self.links, theirs, strict=True) if each is None]
        fields, counts = self._answering.joint(own, theirs, failed)
        rows = [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]
        return rows, own_counts | counts

    def read(self, source: Source) -> Batch:
        """It blocks."""
        reader = open_source(source, self._settings)  # Once: the id decides on its sheet, header and footer.
        blocks = read_features(reader, self._settings, self.half.encoding)
        names = [name for name, use in blocks.summary.columns.items() if use == "id"]
        self._require_no_clash(names)
        typed, keys, workers = [], [], self.party.workers

        def runs() -> Iterator[tuple[Floats]]:
            yield (np.empty((len(self.half.encoding.feature_columns), 0)),)
            for block in blocks:
                typed.append(block.typed_ids)
                keys.append(block.ids)
                parts = min(workers.count, 1 + len(block.ids) // _WORTH_A_CORE_ROWS)
                yield from zip(np.array_split(block.values, parts, axis=1))

        owns, counts = zip(*workers.starmap(self._answering.own, runs(), cost_s=0), strict=True)
        return Batch(
            pl.concat(typed) if typed else pl.DataFrame(schema=dict.fromkeys(names, pl.String)),
            [join_ids(keys) if own is self._settings else read_query(reader, own).ids for own in self._keys],
            Own(*map(np.concatenate, zip(*owns, strict=True))),
            summed(counts),
            blocks.summary,
        )

    async def table(self, batch: Batch, timeout_s: float | None = None) -> tuple[pl.DataFrame, Failures]:
        """The id columns and `fields`. It raises if no provider answers at all."""
        started, failures = time.monotonic(), Failures()
        theirs: list[Partials | None] = [None] * len(self.links)
        if len(self.links) > 1:  # No provider is paid for a batch that another's absence makes useless.
            _, failures = await ask_all(self.links, [[]] * len(self.links), timeout_s)
            timeout_s = timeout_s and max(timeout_s - (time.monotonic() - started), 0)
        if not failures:
            theirs, failures = await ask_all(self.links, batch.ids, timeout_s)
        if len(failures) == len(self.links):
            raise error_of(failures, self.links)

        def frame() -> tuple[pl.DataFrame, Counts]:
            fields, counts = self._answering.joint(batch.own, theirs, failures)
            return batch.typed_ids.hstack(pl.DataFrame(fields, self.fields)), batch.counts | counts

        scored, counts = await self.party.workers.run(frame)
        self.drift.add(counts)
        return scored, failures
