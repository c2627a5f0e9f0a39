"""The keys under which each provider knows the client's rows, and their blinding."""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.blocks import oprf
from protocols.crypto import curve
from protocols.crypto.randomness import Stream, fresh_seed
from protocols.crypto.x25519 import Points
from protocols.tables.ids import periods
from protocols.tables.settings import DataSettings
from protocols.tables.table import Table
from runtime.errors import InputError
from runtime.party import Party
from runtime.tasks import ahead_for


@dataclass(frozen=True)
class Blinded:
    points: AsyncIterator[Points]
    unblinder: bytes


def keys_for(table: Table, settings: DataSettings, provider: str, held: Sequence[str] | None) -> pl.Series:
    """One for each row of the table. A null finds no record."""
    own = settings.towards(provider)
    people = table.ids_under(own)
    if own.period == "none" or table.days is None:
        return people
    met = periods.last_ended(table.days, own.period, held)
    if met.null_count() == len(met):
        raise InputError(
            f"{table.summary.source}: none of {provider}'s {own.period}s ended before any row's date.",
            f"its first starts on {min(held or ())}. Check data.date.",
        )
    return periods.in_period(people, met)


def usable_keys(
    table: Table, settings: DataSettings, provider: str, held: Sequence[str] | None = None
) -> pl.Series:
    """No key twice: the noise covers a provider's record in one row of the result, and not in many.

    `held` has the provider's periods. Until they are known, it is taken to have them all.
    """
    keys = keys_for(table, settings, provider, held)
    if keys is table.ids:
        return keys
    kept = (
        keys.is_last_distinct() if settings.duplicates == "last" else keys.is_first_distinct()
    ) | keys.is_null()
    if settings.duplicates == "error" and not kept.all():
        row = (~kept).arg_true()[0]
        own, way_out = settings.towards(provider), "Empty one of the cells"
        columns, within = " and ".join(f'"{name}"' for name in own.id), ""
        if own.period != "none":
            within, way_out = f", and both rows meet the same {own.period}", "Remove one of the rows"
        elif settings.period != "none":
            way_out = f"{provider} has no periods: ask it for snapshots or a composite id, keep one row"
        raise InputError(
            f"{table.summary.source}, {table.place(row)}: the id for {provider}, in column {columns}, "
            f"repeats {table.place((keys == keys.slice(row, 1)).arg_true()[0])}{within}.",
            f"a provider's record can go to one row only. {way_out}, "
            "or set data.duplicates to first or last.",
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
                filled = await party.workers.run(_filled, own)
                points = oprf.map_ids(party, curve.blind, filled, blinder, order, answers=len(keys))
                copies = await exits.enter_async_context(ahead_for(len(alike), points))
                blinded |= {
                    other: Blinded(copy, unblinder) for other, copy in zip(alike, copies, strict=True)
                }
        yield blinded
