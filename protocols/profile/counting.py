"""The computation of a profile, which all parties run: three tables of counts."""

from typing import NamedTuple

import numpy as np

from protocols.arrays import Floats, Integers
from protocols.blocks.marks import CAPPED_WEIGHT, EXACT_WEIGHT, MOST_MARKS, SEGMENT, WEIGHT_BITS
from protocols.blocks.shares import BINS, PRESENT, StoredJoin, file_of
from protocols.models import counts
from protocols.models.counts import Cells
from protocols.mpc.bins import shared_bins
from protocols.mpc.comparing import below
from protocols.mpc.engine import Engine
from protocols.mpc.fixed import Fixed
from protocols.privacy.accounting import Cost
from protocols.privacy.level import Level
from protocols.profile.steps import Request, Shape
from protocols.roles import CLIENT
from protocols.tables.encode.encoding import FRACTION_BITS, MAX_BINS
from runtime.errors import ProtocolError, RefusedError
from runtime.store.rowfile import read_rows
from runtime.store.spool import block_ranges

_HITS_SHARE, _SEGMENTS_SHARE = 0.05, 0.25  # Of the cost. The counts by label get the rest.


class Tables(NamedTuple):
    hits: Cells
    by_label: Cells
    by_segment: Cells


class Counts(NamedTuple):
    hits: Floats
    """(providers, segments, 2): the matched good rows, and the bad ones."""
    by_label: Floats
    """(columns, 2, bins). The providers' columns come first."""
    by_segment: Floats
    """(columns, segments, bins), with no segments if there is just one."""


def shape_of(join: StoredJoin, request: Request, provider_columns: list[int], level: Level) -> Shape:
    return Shape(
        rows=join.rows,
        provider_columns=provider_columns,
        client_columns=request.columns,
        segments=request.segments,
        weighted=EXACT_WEIGHT in join.carried,
        keep=join.keep,
        level=level,
    )


def cells_of(shape: Shape) -> Tables:
    rho, keeps_all = shape.level.cost.rho, shape.keep == "all"
    rest = 1 - _HITS_SHARE - _SEGMENTS_SHARE * (shape.segments > 1)
    return Tables(
        Cells(len(shape.provider_columns), shape.segments, keeps_all, _HITS_SHARE * rho, width=4),
        Cells(shape.columns, 2, keeps_all, rest * rho),
        Cells(shape.columns, shape.segments, keeps_all, _SEGMENTS_SHARE * rho),
    )


def cost(shape: Shape) -> Cost:
    return Cost(
        shape.level.cost.rho, (len(shape.provider_columns) + 2 * shape.columns) * counts.DELTA_PER_COLUMN
    )


def memory(shape: Shape) -> int:
    """The bytes that a service reserves. `benchmarks/load.py` compares them with real peaks."""
    blocks = min(200 * shape.rows * shape.columns, 32 << 20)
    return blocks + shape.rows * (500 + 8 * shape.columns)


def require_rows(shape: Shape, matches: int) -> None:
    if not shape.columns:
        raise RefusedError("no side has a column to profile")
    cells_of(shape).by_label.require_rows(matches, "a profile")


def weight_mark(shape: Shape) -> int:
    return EXACT_WEIGHT if shape.level.exact else CAPPED_WEIGHT


def _shares(shape: Shape, join: StoredJoin | None) -> list[Integers]:
    """Bins; each side's presence, and the label; and marks. The dealer's are zeros."""
    if join is None:
        sizes = (shape.columns, np.uint8), (len(shape.sides) + 1, np.uint64), (MOST_MARKS, np.uint64)
        return [np.zeros((shape.rows, columns), dtype) for columns, dtype in sizes]
    bins = [read_rows(file_of(join.item.path, side, BINS)) for side in join.sides]
    if [own.shape[1] for own in bins] != [*shape.sides.values()]:
        raise ProtocolError("the number of columns does not fit the stored join")
    flags = [read_rows(file_of(join.item.path, side, PRESENT)).astype(np.uint64) for side in join.sides]
    with join.columns_of(CLIENT) as file:
        labels = np.concatenate(
            [file.read(*rows)[:, -1].copy() for rows in block_ranges(join.rows, file.columns)]
        )
    return [np.hstack(bins), np.column_stack([*flags, labels]), join.marks()]


def count(engine: Engine, shape: Shape, join: StoredJoin | None) -> Counts:
    """The counts at the client, and zeros elsewhere."""
    octets, words, marks = _shares(shape, join)
    bins, cells = shared_bins(engine, octets), cells_of(shape)
    found, real, segments = (
        shared_bins(engine, own.astype(np.uint8)) for own in (words[:, :-2], words[:, -2], marks[:, SEGMENT])
    )
    labels = Fixed(engine, words[:, -1], fraction=FRACTION_BITS, bound=1)
    bad = (~below(labels.narrowed(3, 6), (0.5,))[0]).counted().narrowed(0, 8)
    weights = (
        Fixed(engine, marks[:, weight_mark(shape)], fraction=WEIGHT_BITS, bound=1) if shape.weighted else None
    )
    segments = real + segments if shape.segments > 1 else real

    owners = [side for side, columns in shape.sides.items() for _ in range(columns)]
    hits = counts.count(found + (bad * 2)[:, None], engine.providers, segments, cells.hits, weights)
    by_label, by_segment = (
        counts.count(bins, owners, real + bad, cells.by_label, weights),
        np.zeros((shape.columns, 0, MAX_BINS)),
    )
    if shape.segments > 1:
        by_segment = counts.count(bins, owners, segments, cells.by_segment, weights)
    return Counts(hits[..., 1::2], by_label, by_segment)
