"""Lookups from Python, on a link that stays open."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from protocols.blocks.oprf import FEW_IDS
from protocols.blocks.sealed.clients import AsyncClient, BlockingClient
from protocols.lookup.client import Link
from protocols.tables.ids.normal_form import normalise_id
from runtime.errors import InputError
from runtime.party import Party


class Result(NamedTuple):
    rows: pl.DataFrame
    """The provider's rows, in the order of the ids."""
    misses: list[Any]
    """The ids that it lacks, as they were given."""


class AsyncLookup(AsyncClient[Link]):
    async def _link_for(self, party: Party) -> Link:
        return Link(party)

    @property
    def links(self) -> list[Link]:
        return [self._open]

    async def fetch(self, ids: Iterable[object] | int, timeout_s: float | None = None) -> Result:
        """Each id is a value or, for a key of several columns, a tuple of them."""
        if hasattr(ids, "columns") or isinstance(ids, Mapping):
            raise InputError("fetch takes ids, not a table", "pass the id column, or a list of tuples.")
        link, given = self._open, [ids] if isinstance(ids, str | bytes | int) else list(ids)
        settings = self._settings.towards(link.provider)

        def normalised() -> list[bytes | None]:
            keys: list[Sequence[object]] = [own if isinstance(own, tuple | list) else [own] for own in given]
            return [normalise_id(key, settings) for key in keys]

        keys = await link.party.workers.run_unless(len(given) <= FEW_IDS, normalised)
        rows, found = await link.ask(keys, timeout_s)
        return Result(rows, [given[row] for row in np.flatnonzero(~found)])


class Lookup(BlockingClient[AsyncLookup]):
    _kind = AsyncLookup

    def fetch(self, ids: Iterable[object] | int, timeout_s: float | None = None) -> Result:
        """Each id is a value or, for a key of several columns, a tuple of them."""
        return self._call(self._client.fetch, ids, timeout_s)
