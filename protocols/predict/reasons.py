"""The columns that raise a score the most: how they are ranked, and how a provider seals its own.

A provider's reasons fill one word, 16 bits each, the largest first: (column + 1) << 3 | size, or 0 for none.
Size n means 2^n to 2^(n + 1) steps of the score, and the last has no upper end. The top bit of the first
reason says that one of the person's values is unseen or out of range.
"""

import math

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Floats, Words
from runtime.errors import ProtocolError

MOST = 4
"""Of one answer, and of one provider."""
MOST_COLUMNS = (1 << 12) - 1
_SIZES, _SIZE_BITS, _UNUSUAL = 6, 3, 1 << 15
Places = NDArray[np.intp]


def largest(sizes: Floats, count: int = MOST) -> tuple[Places, Floats]:
    """Each row's largest sizes, after their places. Of equal ones, the earlier comes first."""
    if sizes.shape[1] < count:
        sizes = np.hstack([sizes, np.zeros((len(sizes), count - sizes.shape[1]))])
    places = np.argsort(-sizes, axis=1, kind="stable")[:, :count]
    return places, sizes[np.arange(len(sizes))[:, None], places]


def pack(contributions: Floats, unusual: NDArray[np.bool_], count: int, step: float) -> Words:
    columns, sizes = largest(contributions / step, count)
    coarse = np.minimum(np.frexp(sizes)[1] - 1, _SIZES - 1)
    packed = np.zeros((len(sizes), MOST), "<u2")
    packed[:, :count] = np.where(sizes >= 1, (columns + 1) << _SIZE_BITS | coarse, 0)
    packed[unusual, 0] |= _UNUSUAL
    return packed.view(np.uint64)


def unpack(words: Words, columns: int, step: float) -> tuple[Places, Floats, NDArray[np.bool_]]:
    """Columns, sizes and the mark. A size is the geometric middle of its range, or 0 for no reason."""
    packed = np.ascontiguousarray(words).view("<u2").reshape(-1, MOST).astype(np.intp)
    codes, coarse = np.divmod(packed & ~_UNUSUAL, 1 << _SIZE_BITS)
    if codes.max(initial=0) > columns:
        raise ProtocolError("provider sealed a reason that its legend lacks")
    sizes = np.where(codes, np.ldexp(step * math.sqrt(2), coarse), 0)
    return np.maximum(codes - 1, 0), sizes, packed[:, 0] >= _UNUSUAL


def bits(count: int, columns: int) -> float:
    """The most that a word can tell: the mark, and up to `count` columns in order, with falling sizes."""
    lists = (
        math.perm(columns, length) * math.comb(length + _SIZES - 1, length) for length in range(count + 1)
    )
    return math.log2(2 * sum(lists)) if count else 0
