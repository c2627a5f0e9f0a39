"""Whether the difference between an owner's sums in two jobs would show anybody.

That difference is the sum over the rows that came, less the sum over those that went. So those rows must pass
the guards as a table of their own, with no other owner to cover them: the others may not have changed.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.aggregate.guards import leverage
from protocols.aggregate.guards.rows import MIN_ROWS
from protocols.aggregate.guards.small_groups import entries_of, groups_of
from protocols.arrays import Floats
from protocols.tables.encode.encoding import MIN_LEVEL_ROWS
from protocols.tables.summary import count

Hashes = NDArray[np.uint64]
Places = NDArray[np.intp]
_FEWEST_KINDS_OF_ROW, _BEYOND_CHANCE = 8, 4


class Cells(NamedTuple):
    name: str
    use: str
    """`category`, `number` or `label`."""
    values: Floats
    """A category's stand for its levels, in the same way in every job."""


Table = dict[str, Cells]


@dataclass(frozen=True)
class Exposure:
    reason: str
    new_rows: Places
    """Those of the later table that would have to go."""


def _paired(old: Table, new: Table) -> list[tuple[Cells, Cells]]:
    """By name, and the rest in their order, as they may have been renamed."""
    gone, come = ([own[key] for key in own if key not in other] for own, other in ((old, new), (new, old)))
    pairs = [*((old[key], new[key]) for key in new if key in old), *zip(gone, come, strict=False)]
    return [(before, after) for before, after in pairs if before.use == after.use]


def _hashes(cells: Cells, seed: int) -> Hashes:
    return pl.Series(cells.values + 0.0, nan_to_null=True).hash(seed).to_numpy()


def _unmatched(old: Hashes, new: Hashes) -> tuple[Places, Places]:
    """The places in each that the other has no equal for. Equal rows pair off one by one."""
    numbered = []
    for hashes in (old, new):
        order = np.argsort(hashes, kind="stable")
        repeats = np.empty(len(hashes), np.uint64)
        repeats[order] = np.arange(len(hashes)) - np.searchsorted(hashes[order], hashes[order])
        numbered.append(hashes + repeats)
    return np.flatnonzero(~np.isin(numbered[0], numbered[1])), np.flatnonzero(
        ~np.isin(numbered[1], numbered[0])
    )


def _views(pairs: list[tuple[Cells, Cells]]) -> Iterator[tuple[list[tuple[Cells, Cells]], Places, Places]]:
    """Sets of columns, each with the rows that went and came if one looks at it alone.

    Rescaling one column changes every row, and yet the sums of the others show one added row. So after all
    columns come the less edited ones, wherever they differ in far fewer rows than unrelated ones would.
    """
    hashes = [(_hashes(old, seed), _hashes(new, seed)) for seed, (old, new) in enumerate(pairs)]
    old_rows, new_rows = (np.sum(side, axis=0) for side in zip(*hashes, strict=True))
    went, came = _unmatched(old_rows, new_rows)
    if not len(went) + len(came):
        return
    # Rows that are equal in all columns are so in any, and need no second look.
    places, hashes = (went, came), [(old[went], new[came]) for old, new in hashes]
    old_rows, new_rows = old_rows[went], new_rows[came]
    order = sorted(range(len(pairs)), key=lambda column: sum(map(len, _unmatched(*hashes[column]))))
    view = order.copy()
    while order:
        old, new = hashes[order.pop()]
        old_rows, new_rows = old_rows - old, new_rows - new
        if (kinds := len(np.unique(np.r_[old_rows, new_rows]))) < _FEWEST_KINDS_OF_ROW:
            break
        left, changed = _unmatched(old_rows, new_rows), len(went) + len(came)
        if _BEYOND_CHANCE * (fewer := sum(map(len, left))) < min(changed, (changed * kinds) ** 0.5):
            # Columns in which nothing differs show nobody.
            yield [pairs[column] for column in view if fewer or column not in order], went, came
            if not fewer:
                return
            view, went, came = order.copy(), places[0][left[0]], places[1][left[1]]
    yield [pairs[column] for column in view], went, came


def _exposure(pairs: list[tuple[Cells, Cells]], went: Places, came: Places) -> Exposure | None:
    amount = f"the change ({count(len(came), 'row')} new or edited, {len(went):,} gone or edited)"
    if len(went) + len(came) < MIN_ROWS:
        return Exposure(f"{amount} is too small", came)
    columns = [(new, np.r_[new.values[came], old.values[went]]) for old, new in pairs]
    for cells, values in columns:
        for group in groups_of(values, cells.use == "category"):
            # An edited row is there twice.
            if 0 < max(group[: len(came)].sum(), group[len(came) :].sum()) < MIN_LEVEL_ROWS:
                # To choose among new rows by their outcome would bias the model.
                rows = came if cells.use == "label" else came[group[: len(came)]]
                return Exposure(f'{amount} has a group of under ten rows in "{cells.name}"', rows)
    entries = [entry for cells, values in columns for entry in entries_of(values, cells.use == "category")]
    block = np.array([np.ones(len(went) + len(came)), *entries], np.float64)
    try:
        found = leverage.standing_out_in(block)
    except leverage.TooFewRowsError:
        return Exposure(f"{amount} is too small for its columns", came)
    if not found.any():
        return None
    return Exposure(f"{amount} has {count(found.sum(), 'row')} of high leverage", came[found[: len(came)]])


def exposure(old: Table, new: Table) -> Exposure | None:
    views = _views(pairs) if (pairs := _paired(old, new)) else ()
    return next(filter(None, (_exposure(*view) for view in views)), None)
