"""From shared bins to a masked 0/1 matrix, with which every count and histogram is one product.

`bins` has a row for each row of the table and a column for each of its columns, mod 2^8. `widths` is public:
for each column, a power of two above all its bins. The matrix has `sum(widths)` columns.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from protocols.arrays import Integers
from protocols.crypto import one_hots
from protocols.mpc.engine import Engine
from protocols.mpc.fixed import UNBOUNDED, Bound, Fixed, Masked, mask, no_share, product, stack

_BLOCK_OCTETS = 1 << 21  # Of the matrix, in one message.
_SPLIT_CELLS = 1 << 22


def width_for(bins: int) -> int:
    return 1 << (bins - 1).bit_length()


def shared_bins(engine: Engine, share: Integers) -> Fixed:
    """From a side's stored shares. The dealer passes zeros."""
    return Fixed(engine, share, fraction=0, bound=UNBOUNDED, ring=8)


def blocks(
    bins: Fixed, widths: Sequence[int], ring: int, holder: str | None = None
) -> Iterator[tuple[slice, Masked]]:
    """The matrix mod 2^16 or 2^32, a few rows at a time.

    A bin is the sides' piece plus the dealer's. The dealer shares the unit vector of its piece, and the
    sides rotate their shares by theirs. Each entry is sent once, and twice more for each provider.
    If the bins are those of the client or of the provider `holder`, these two alone do that and share the
    mask. Each other provider is then sent an entry just once.
    """
    builders = bins.engine.pair(holder) if holder else bins.engine
    engine, runs, dtype = bins.engine, np.array(widths, np.int64), np.dtype(f"uint{ring}")
    step, many = max(_BLOCK_OCTETS // (sum(widths) * dtype.itemsize), 1), _SPLIT_CELLS // len(widths)
    for first in range(0, len(bins), many):
        [pieces] = engine.split(bins.own[first : first + many])
        for start in range(0, len(pieces), step):
            piece = pieces[start : start + step]
            entries = own_mask = no_share((len(piece), sum(widths)), ring)
            if engine.is_dealer:
                builders.deal(one_hots.unit_vectors(piece, runs, dtype))
            elif builders.takes_part:
                entries = one_hots.rotated(builders.deal(entries), piece, runs)
            if builders.takes_part:
                entries, own_mask = builders.mask_among_sides(entries)
            entries = engine.pass_on(entries, holder) if holder else entries
            rows = slice(first + start, first + start + len(piece))
            yield rows, Masked(engine, entries, own_mask, fraction=0, bound=1, ring=ring)


def matrix(bins: Fixed, widths: Sequence[int], holder: str | None = None) -> Masked:
    """The whole matrix mod 2^32, for many products. An entry takes 8 bytes at a side that shares its mask."""
    engine = bins.engine.pair(holder) if holder else bins.engine
    whole = Masked.empty(bins.engine, (len(bins), sum(widths)), 0, 32, shares_mask=engine.takes_part)
    for rows, block in blocks(bins, widths, 32, holder):
        whole[rows] = block
    return whole


def histograms(one_hot: Masked, vectors: Fixed, bound: Bound) -> Fixed:
    """`vectors @ one_hot`: each vector's sum in each bin. It takes no message if the vectors are masked."""
    return product(one_hots.weighted_rows, one_hot, vectors, bound)


def ring_for(vectors: Fixed) -> int:
    """In which to sum them. If they hold only 0 and 1, with no fraction bits, half as much is sent."""
    return 16 if vectors.bound * 2.0**vectors.fraction <= 1 else 32


def sums_by_bin(bins: Fixed, widths: Sequence[int], vectors: Fixed) -> Fixed:
    """`histograms` mod 2^64, without ever holding the matrix. `vectors` is (vectors, rows)."""
    ring = ring_for(vectors)
    step, sums = int(2 ** (ring - 2 - vectors.fraction) / vectors.bound), []
    for start in range(0, len(bins), step):
        [part] = mask(vectors[:, start : start + step].narrowed(vectors.fraction, ring))
        total = part.holding(np.zeros((len(vectors), sum(widths)), part.own.dtype), 0)
        for rows, block in blocks(bins[start : start + step], widths, ring):
            total += histograms(block, part[:, rows], UNBOUNDED)
        sums.append(total.within(part.shape[1] * vectors.bound).widened())
    return stack(sums).sum(axis=0).within(len(bins) * vectors.bound)
