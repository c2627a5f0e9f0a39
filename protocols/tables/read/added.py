"""Columns that a tool adds to a table as it saves it."""

import re

import numpy as np
from numpy.typing import NDArray

from protocols.tables.encode.encoding import MIN_LEVEL_ROWS
from protocols.tables.read.headers import header_key

ADDED = "added by the tool that saved the table"
_ADDED = re.compile(
    r"Unnamed: \d+(?:\.\d+)?|__index_level_\d+__|__null_dask_index__|\.\.\.\d+"  # pandas, Dask, R
    r"|_merge|_N_|_TYPE_|_FREQ_|filter_\$|\$CASENUM"  # Stata, SAS, SPSS
    r"|_(?:metadata|rescued_data|corrupt_record|(?:hoodie|airbyte|fivetran|sdc|dlt)_\w+)"  # Spark, loaders
)
_INDEX = re.compile(r"index|level0|row(?:\.?names?|num|number|nr|no|id|index)?")
"""These keep their numbers when rows are sorted or removed."""
_COUNTER = re.compile(r"obs|#|n|rn|idx|seq|column1|v1|c0|f1|(?:s|sl|sr|serial|lfd)?\.?n[or]\.?|序号|行号")


def is_added(name: str) -> bool:
    return bool(_ADDED.fullmatch(name))


def may_number_rows(name: str) -> bool:
    return is_added(name) or bool(_INDEX.fullmatch(header_key(name)))


def is_row_number(name: str, values: NDArray[np.float64], rows: int) -> bool:
    """Such a name may be a real column's too, so the values decide: distinct, whole and not negative."""
    is_counter = name == "X" or _COUNTER.fullmatch(header_key(name))  # R calls an unnamed column X.
    if len(values) < MIN_LEVEL_ROWS or not (may_number_rows(name) or (is_counter and values.max() <= rows)):
        return False
    return bool(values.min() >= 0 and not (values % 1).any() and len(np.unique(values)) == len(values))
