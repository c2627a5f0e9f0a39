"""Equal ids, brought together."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from protocols.tables.ids.repeats import suspects

EMPTY = -1


def distinct(ids: pl.Series) -> tuple[pl.Series, NDArray[np.int64]]:
    """The distinct ids in the order of their first rows, and each row's number among them, or `EMPTY`."""
    rows = np.arange(len(ids))
    present, first = ids.is_not_null().to_numpy(), rows.copy()
    if len(grouped := np.flatnonzero(suspects(ids))):
        frame = pl.DataFrame({"id": ids.gather(grouped), "row": grouped})
        first[grouped] = frame.select(pl.col("row").min().over("id")).to_series().to_numpy()
    leads = present & (first == rows)
    numbers = np.where(present, (np.cumsum(leads) - 1)[first], EMPTY)
    return (ids if leads.all() else ids.filter(leads)), numbers
