"""Scores from Python, on links that stay open."""

from collections.abc import Mapping, Sequence

import polars as pl

from protocols.blocks.sealed.clients import AsyncClient, BlockingClient
from protocols.predict.client import scoring_for
from protocols.predict.drift import Drift
from protocols.predict.link import Link
from protocols.predict.scoring import Answers, Scoring
from protocols.tables.settings import Source
from runtime.party import Party


class AsyncScorer(AsyncClient[Scoring]):
    """It keeps the model that it started with. `timeout_s` bounds a call's wait for the providers."""

    async def _link_for(self, party: Party) -> Scoring:
        return await party.workers.run(scoring_for, party)

    @property
    def links(self) -> list[Link]:
        return self._open.links

    @property
    def scoring(self) -> Scoring:
        return self._open

    @property
    def drift(self) -> Drift:
        """Of all rows of `answer` and `score_table` so far."""
        return self._open.drift

    async def score(self, record: Mapping[str, object], timeout_s: float | None = None) -> float | None:
        """The score of a record, which holds the id and the client's columns. None if it is not found."""
        return await self._open.score(record, timeout_s)

    async def answer(
        self, records: Sequence[Mapping[str, object]], timeout_s: float | None = None
    ) -> Answers:
        """The fields of `scores.csv` for each record, also where a provider is down."""
        return await self._open.answer(records, timeout_s)

    async def score_table(self, source: Source, timeout_s: float | None = None) -> pl.DataFrame:
        """The fields of `scores.csv`, for each row of a file or a data frame."""
        scoring = self._open
        return (await scoring.table(await scoring.party.workers.run(scoring.read, source), timeout_s))[0]


class Scorer(BlockingClient[AsyncScorer]):
    _kind = AsyncScorer

    @property
    def drift(self) -> Drift:
        """Of all rows of `answer` and `score_table` so far."""
        return self._client.drift

    def score(self, record: Mapping[str, object], timeout_s: float | None = None) -> float | None:
        """The score of a record, which holds the id and the client's columns. None if it is not found."""
        return self._call(self._client.score, record, timeout_s)

    def answer(self, records: Sequence[Mapping[str, object]], timeout_s: float | None = None) -> Answers:
        """The fields of `scores.csv` for each record, also where a provider is down."""
        return self._call(self._client.answer, records, timeout_s)

    def score_table(self, source: Source, timeout_s: float | None = None) -> pl.DataFrame:
        """The fields of `scores.csv`, for each row of a file or a data frame."""
        return self._call(self._client.score_table, source, timeout_s)
