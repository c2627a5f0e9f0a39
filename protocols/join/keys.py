"""The keys under which each provider knows the client's rows, and their blinding."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.blocks import oprf
from protocols.crypto import curve
from protocols.crypto.randomness import Stream, fresh_seed
from protocols.crypto.x25519 import Points
from protocols.tables.settings import DataSettings
from protocols.tables.table import Table
from runtime.errors import InputError
from runtime.party import Party
from runtime.tasks import ahead_for


@dataclass(frozen=True)
class Blinded:
    points: AsyncIterator[Points]
    unblinder: bytes


def keys_for(table: Table, settings: DataSettings, provider: str) -> pl.Series:
    """One for each row of the table. A null finds no record."""
    return table.ids_under(settings.towards(provider))


def usable_keys(table: Table, settings: DataSettings, provider: str) -> pl.Series:
    """No key twice: the noise covers a provider's record in one row of the result, and not in many."""
    keys = keys_for(table, settings, provider)
    if keys is table.ids:
        return keys
    kept = (
        keys.is_last_distinct() if settings.duplicates == "last" else keys.is_first_distinct()
    ) | keys.is_null()
    if settings.duplicates == "error" and not kept.all():
        row = (~kept).arg_true()[0]
        columns = " and ".join(f'"{name}"' for name in settings.towards(provider).id)
        raise InputError(
            f"{table.summary.source}, {table.place(row)}: the id for {provider}, in column {columns}, "
            f"repeats {table.place((keys == keys.slice(row, 1)).arg_true()[0])}.",
            "a provider's record can go to one row only. Empty one of the cells, or set data.duplicates to "
            "first or last.",
        )
    return keys.set(~kept, None)


def _filled(keys: pl.Series) -> pl.Series:
    """Random keys stand in for the missing ones, so that no peer can count those."""
    if not keys.has_nulls():
        return keys
    return keys.zip_with(
        keys.is_not_null(), pl.Series(curve.as_bytes(Stream(fresh_seed()).octets(len(keys), 16)))
    )


@contextlib.asynccontextmanager
async def blinding(
    party: Party, keys: Mapping[str, pl.Series], order: NDArray[np.int64]
) -> AsyncIterator[dict[str, Blinded]]:
    """Start on each provider's keys, in `order`. Providers with the same keys get the same points.

    Other keys get another scalar, or two providers could see where a row's two keys are equal.
    """
    blinded: dict[str, Blinded] = {}
    async with contextlib.AsyncExitStack() as exits:
        for name, own in keys.items():
            if name not in blinded:
                alike = [other for other in keys if keys[other] is own or keys[other].equals(own)]
                blinder, unblinder = curve.fresh_blinding()
                points = oprf.map_ids(
                    party, curve.blind, await party.workers.run(_filled, own), blinder, order
                )
                copies = await exits.enter_async_context(ahead_for(len(alike), points))
                blinded |= {
                    other: Blinded(copy, unblinder) for other, copy in zip(alike, copies, strict=True)
                }
        yield blinded
