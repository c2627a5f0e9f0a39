"""The columns in which this owner's groups of ten can hide other owners' smaller ones.

If two flags are equal in all rows here, the sums of their difference are just the few rows of another owner
in which they differ. So an owner vouches only for columns that its other columns and label do not determine.
"""

from collections.abc import Sequence

import numpy as np

from protocols.aggregate.guards import leverage, small_groups
from protocols.arrays import Floats

_FIRST_ROWS, _ROWS_OF_A_GROUP = 1000, 50
_DEPENDENT, _INVOLVED = 1e-9, 1e-6
Cells = tuple[Floats, bool]
"""A column's values, and whether they stand for levels."""


def _sample(columns: Sequence[Cells]) -> list[Cells]:
    """Some rows of every group. Columns that are independent in these are so in all."""
    chosen = np.arange(len(columns[0][0])) < _FIRST_ROWS
    for column in columns:
        for group in small_groups.groups_of(*column):
            if np.count_nonzero(group[:_FIRST_ROWS]) < _ROWS_OF_A_GROUP:
                chosen[np.flatnonzero(group)[:_ROWS_OF_A_GROUP]] = True
    places = np.flatnonzero(chosen)
    return [(values[places], is_category) for values, is_category in columns]


def independent(columns: Sequence[Cells]) -> list[int]:
    """Their positions. The values are as the guard on small groups leaves them."""
    entries = [
        (position, entry)
        for position, column in enumerate(_sample(columns))
        for entry in small_groups.entries_of(*column)
        if entry.any()
    ]
    if not entries:
        return []
    block = np.array([np.ones(len(entries[0][1])), *(entry for _, entry in entries)], np.float64)
    try:
        while (found := leverage.standing_out_in(block)).any():
            block = block[:, ~found]
    except leverage.TooFewRowsError:
        return []
    block /= np.linalg.norm(block, axis=1, keepdims=True).clip(np.finfo(float).tiny)
    sizes, directions = np.linalg.eigh(block @ block.T)
    involved = (directions[1:, sizes < _DEPENDENT] ** 2).sum(axis=1) > _INVOLVED
    positions = np.array([position for position, _ in entries])
    return sorted(set(positions.tolist()) - set(positions[involved].tolist()))
