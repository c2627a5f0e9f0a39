"""Scores from Python, on a link that stays open."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from protocols.blocks.sealed.clients import AsyncClient, BlockingClient
from protocols.predict.client import Batch, Link, load_half, partial_scores
from protocols.tables.features import parse_record
from protocols.tables.settings import Source
from runtime.party import Party


class AsyncScorer(AsyncClient[Link]):
    """It keeps the model that it started with."""

    async def _link_for(self, party: Party) -> Link:
        return Link(party, await party.workers.run(load_half, party))

    async def score(self, record: Mapping[str, object]) -> float | None:
        """The score of one record, which holds the id and the client's columns. None if it is not found."""
        link = self._open
        key, values = parse_record(record, self._settings, link.half.encoding)
        if key is None:
            return None
        theirs = await partial_scores(link.party, await link.ask(pl.Series([key], dtype=pl.Binary)))
        return None if np.isnan(theirs[0]) else float(link.half.combine(link.half.score(values), theirs)[0])

    async def score_table(self, source: Source) -> pl.DataFrame:
        """The id columns, `score` and `found`, for each row of a file or a data frame."""
        link = self._open
        batch = await link.party.workers.run(Batch.read, source, self._config, link.half)
        return await batch.scored(link.party, link.half, await link.ask(batch.ids))


class Scorer(BlockingClient[AsyncScorer]):
    _kind = AsyncScorer

    def score(self, record: Mapping[str, object]) -> float | None:
        """The score of one record, which holds the id and the client's columns. None if it is not found."""
        return self._call(self._client.score, record)

    def score_table(self, source: Source) -> pl.DataFrame:
        """The id columns, `score` and `found`, for each row of a file or a data frame."""
        return self._call(self._client.score_table, source)
