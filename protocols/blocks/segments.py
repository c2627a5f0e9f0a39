"""The client's rows in segments, by one of its columns: its months, its levels or its few numbers."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.blocks.marks import MAX_SEGMENTS, Segments
from protocols.tables.parse.parsers import CategoryParser, DateParser, Parser
from runtime.errors import InputError


def _periods(days: Floats) -> tuple[list[str], NDArray[np.intp]]:
    """Months or, if those are too many, quarters or years."""
    months = np.floor(days).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    for length in (1, 3, 12):
        starts, places = np.unique(months - months % length, return_inverse=True)
        if len(starts) < MAX_SEGMENTS:
            break
    years = [(1970 + start // 12, start % 12) for start in starts.tolist()]
    spelled = {1: "{0}-{1:02}", 3: "{0}-Q{2}", 12: "{0}"}[length]
    return [spelled.format(year, month + 1, month // 3 + 1) for year, month in years], places


def _levels(codes: Floats, categories: Sequence[str]) -> tuple[list[str], NDArray[np.intp]]:
    """The largest first. What finds no room is `other`."""
    sizes = np.bincount(codes.astype(np.intp), minlength=len(categories))
    order = sorted(np.flatnonzero(sizes).tolist(), key=lambda code: (-sizes[code], categories[code]))
    own = order if len(order) < MAX_SEGMENTS else order[: MAX_SEGMENTS - 2]
    places = np.full(len(categories), len(own))
    places[own] = range(len(own))
    return [categories[code] for code in own] + ["(other)"] * (own != order), places[codes.astype(np.intp)]


def segment(column: str, parser: Parser, values: Floats) -> tuple[Segments, NDArray[np.uint8]]:
    """The segments, and each row's position among them. A missing value is NaN."""
    known = ~np.isnan(values)
    if isinstance(parser, DateParser):
        names, found = _periods(values[known])
    elif isinstance(parser, CategoryParser):
        names, found = _levels(values[known], parser.categories)
    else:
        numbers, found = np.unique(values[known], return_inverse=True)
        names = [repr(number).removesuffix(".0") for number in numbers[:MAX_SEGMENTS].tolist()]
    if len(names) >= MAX_SEGMENTS or (isinstance(parser, CategoryParser) and parser.free_text):
        raise InputError(
            f'profile.by: the column "{column}" gives more than {MAX_SEGMENTS - 1} segments',
            "name a column of dates or of few values, or set its type in data.types.",
        )
    places = np.full(len(values), len(names), np.uint8)
    places[known] = found
    return Segments(column=column, names=names + ["(missing)"] * (not known.all())), places
