"""A client's link to one provider of a model: from ids to that provider's partial scores."""

import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from protocols.arrays import Floats, Words
from protocols.blocks.oprf import FEW_IDS
from protocols.blocks.sealed import downloads, queries, unsealing
from protocols.blocks.sealed.copies import Offer
from protocols.blocks.sealed.open_link import Ask, OpenLink
from protocols.blocks.sealed.queries import Keyed, Outdated, Question
from protocols.blocks.sealed.tag_index import ABSENT, Found
from protocols.blocks.sealed.unsealing import Numbers
from protocols.crypto.sealing import CHECK_WORDS, TAG_WORDS
from protocols.models import registry
from protocols.models.model import ModelHalf
from protocols.predict import steps
from protocols.predict.steps import SESSION, Legend
from protocols.roles import PROVIDER
from runtime.errors import ProtocolError
from runtime.party import Party


@dataclass(frozen=True, eq=False)
class Table:
    """What a session answers from."""

    legend: Legend
    absent: Words
    offers: list[Offer]

    @property
    def version(self) -> str:
        return self.offers[-1].version


class Partials(NamedTuple):
    table: Table
    payloads: Words
    """A row for each id: its partial score, and then any reasons."""

    @property
    def scores(self) -> Floats:
        """NaN where the provider lacks the id, or has deleted it."""
        return self.payloads.view(np.float64)[:, 0]

    @property
    def filled(self) -> Floats:
        """With the provider's score for no record in place of NaN."""
        return np.where(np.isnan(self.scores), self.table.legend.no_record, self.scores)


class _Answer(NamedTuple):
    table: Table
    keyed: Keyed
    found: list[Found]
    """In each layer."""


class Link(OpenLink[_Answer, Partials]):
    _newest: Table

    def __init__(self, party: Party, provider: str, half: ModelHalf) -> None:
        super().__init__(party, provider)
        self._half = half
        self.table_s = 0.0
        """Time spent waiting for sealed tables, and downloading them."""

    @contextlib.asynccontextmanager
    async def _session(self) -> AsyncIterator[Ask[_Answer]]:
        party, run = self.party, self.party.workers.run
        async with self._opening(SESSION) as session:
            provider, started = session.with_(PROVIDER), time.monotonic()
            shelf, kept = party.store.shelf("scores", self.provider), await run(registry.kept, party.store)
            await provider.send(steps.Model.of(self._half, kept))
            legend = await provider.receive(Legend)
            words = len(absent := steps.absent(bool(legend.columns))) + CHECK_WORDS
            async with downloads.fetched(
                provider, shelf, self._half.id, lambda _offer: TAG_WORDS + words, kept
            ) as layers:
                self.table_s += time.monotonic() - started
                self._newest = table = Table(legend, absent, [layer.offer for layer in layers])
                if table.offers[0].words != words:
                    raise ProtocolError("provider offers records that do not fit its legend")

                def find(keyed: Keyed) -> _Answer:
                    found = [layer.index.find(keyed.tags[:, number]) for number, layer in enumerate(layers)]
                    return _Answer(table, keyed, found)

                async def ask(question: Question) -> _Answer | Outdated:
                    if isinstance(keyed := await queries.ask(provider, question, len(layers)), Outdated):
                        return keyed
                    return await party.workers.run_unless(len(keyed.ids) <= FEW_IDS, find, keyed)

                yield ask
                await provider.send(queries.Done())

    async def _results(self, answer: _Answer | None, calls: list[Numbers]) -> Sequence[Partials]:
        table, count = (answer.table, len(answer.keyed.ids)) if answer else (self._newest, 0)
        payloads = table.absent[None].repeat(count + 1, axis=0)  # The last is that of an empty id.
        if answer:
            layers, records = np.full(count, ABSENT), np.empty((count, table.offers[0].words), np.uint64)
            for number, found in enumerate(answer.found):  # The delta comes last, and wins.
                layers[found.queries], records[found.queries] = number, found.rows
            hits = np.flatnonzero(layers != ABSENT)
            blocks = unsealing.opened(
                self.party, answer.keyed, hits, layers[hits], records.__getitem__, table.offers
            )
            if opened := [block async for block in blocks]:
                payloads[hits] = np.concatenate(opened)
            if np.isinf(Partials(table, payloads).scores).any():
                raise ProtocolError("provider sealed a score that is not finite")
        return [Partials(table, payloads[numbers]) for numbers in calls]
