"""From shared bins to a masked 0/1 matrix, with which every count and histogram is one product.

`bins` has a row for each row of the table and a column for each of its columns, mod 2^8. `widths` is public:
for each column, a power of two above all its bins. The matrix has `sum(widths)` columns.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from protocols.crypto import one_hots
from protocols.mpc.engine import Engine, Integers
from protocols.mpc.fixed import UNBOUNDED, Bound, Fixed, Masked, concatenate, mask, product, stack

_BLOCK_OCTETS = 1 << 21  # Of the matrix, in one message.
_SPLIT_CELLS = 1 << 22


def width_for(bins: int) -> int:
    return 1 << (bins - 1).bit_length()


def shared_bins(engine: Engine, share: Integers) -> Fixed:
    """From a side's stored shares. The dealer passes zeros."""
    return Fixed(engine, share, fraction=0, bound=UNBOUNDED, ring=8)


def blocks(bins: Fixed, widths: Sequence[int], ring: int) -> Iterator[tuple[slice, Masked]]:
    """The matrix mod 2^16 or 2^32, a few rows at a time. Each entry is sent three times.

    A bin is the sides' piece plus the dealer's. The dealer shares the unit vector of its piece, and the
    sides rotate their shares by theirs.
    """
    engine, runs, dtype = bins.engine, np.array(widths, np.int64), np.dtype(f"uint{ring}")
    step, many = max(_BLOCK_OCTETS // (sum(widths) * dtype.itemsize), 1), _SPLIT_CELLS // len(widths)
    for first in range(0, len(bins), many):
        [pieces] = engine.split(bins.own[first : first + many])
        for start in range(0, len(pieces), step):
            piece = pieces[start : start + step]
            if engine.is_dealer:
                share = engine.deal(one_hots.unit_vectors(piece, runs, dtype))
            else:
                share = one_hots.rotated(engine.deal(np.empty((len(piece), runs.sum()), dtype)), piece, runs)
            rows = slice(first + start, first + start + len(piece))
            yield rows, Masked(engine, *engine.mask_among_sides(share), fraction=0, bound=1, ring=ring)


def matrix(bins: Fixed, widths: Sequence[int]) -> Masked:
    """The whole matrix mod 2^32, for many products. An entry takes 8 bytes at a side."""
    whole = Masked.empty(bins.engine, (len(bins), sum(widths)), 0, 32)
    for rows, block in blocks(bins, widths, 32):
        whole[rows] = block
    return whole


def histograms(one_hot: Masked, vectors: Fixed, bound: Bound) -> Fixed:
    """`vectors @ one_hot`: each vector's sum in each bin. It takes no message if the vectors are masked."""
    return product(one_hots.weighted_rows, one_hot, vectors, bound)


def sums_by_bin(bins: Fixed, widths: Sequence[int], vectors: Fixed) -> Fixed:
    """`histograms` mod 2^64, without ever holding the matrix.

    `vectors` is (vectors, rows). If it holds only 0 and 1, with no fraction bits, half as much is sent.
    Otherwise its bound times 2^fraction may be 2^16 at most.
    """
    units = vectors.bound * 2.0**vectors.fraction
    ring = 16 if units <= 1 else 32
    step, sums = int(2 ** (ring - 2) / max(units, 1)), []
    for start in range(0, len(bins), step):
        [part] = mask(vectors[:, start : start + step].narrowed(vectors.fraction, ring))
        total = part.holding(np.zeros((len(vectors), sum(widths)), part.own.dtype), 0)
        for rows, block in blocks(bins[start : start + step], widths, ring):
            total += histograms(block, part[:, rows], UNBOUNDED)
        sums.append(total.within(part.shape[1] * vectors.bound).widened())
    return stack(sums).sum(axis=0).within(len(bins) * vectors.bound)


def table_values(bins: Fixed, widths: Sequence[int], table: Fixed) -> Fixed:
    """(columns, rows), mod 2^64: the entry of each bin in a shared table of `sum(widths)` entries.

    If the table's bound times 2^fraction is at most 2^14, half as much is sent. The most is 2^30.
    """
    ring = 16 if table.bound * 2.0**table.fraction <= 1 << 14 else 32
    [entries], starts = mask(table.narrowed(table.fraction, ring)), np.cumsum([0, *widths[:-1]])

    def picked(one_hot: Integers, values: Integers) -> Integers:
        return np.add.reduceat(one_hot * values, starts, axis=1, dtype=values.dtype).T

    parts = [product(picked, block, entries, table.bound) for _, block in blocks(bins, widths, ring)]
    return concatenate(parts, axis=1).widened()
