"""The guard on leverage: no few rows may have a combination of the columns to themselves.

If z v is about zero in all rows but one, then (the sum of z z') v is that row. So it is with a far value, and
with two columns that differ in one row. A row's leverage is the largest share that it holds of the sum of
squares of any combination. For several rows, that is the top eigenvalue of their block of the hat matrix.
"""

from collections.abc import Callable, Iterable

import numpy as np

from protocols.aggregate.design import Mask
from protocols.arrays import Floats
from protocols.tables.encode.encoding import MIN_LEVEL_ROWS

_LEFT_BY_ONE, _LEFT_BY_SEVERAL = 0.1, 0.01
"""The least share of each combination that one row, or up to nine, must leave to the others."""
_MEMBER = 0.05  # The share of such a combination that makes a row one of the several.
_CANDIDATES = 2000
_WELL_CONDITIONED, _ROUNDING = 1e-8, 1e-12
Blocks = Callable[[], Iterable[Floats]]
"""Each call gives all rows, in blocks of shape (columns, rows)."""


class TooFewRowsError(ValueError):
    """With under ten rows more than independent columns, nearly every row has a combination to itself."""


def _whitening(blocks: Blocks, cover: Floats, products: Floats) -> Floats:
    """The matrix that makes the columns orthonormal, less the combinations that are zero in every row."""
    norms = np.sqrt(products.diagonal())
    scaling = np.eye(len(norms))[norms > 0] / norms[norms > 0, None]
    sizes, directions = np.linalg.eigh(scaling @ products @ scaling.T)
    whitening = np.asarray((directions / np.sqrt(sizes.clip(_ROUNDING))).T @ scaling)
    if sizes[0] > _WELL_CONDITIONED:
        return whitening
    # A difference of one cent between two columns is lost in their products, so take those a second time.
    whitened = (whitening @ block for part in (blocks(), [cover]) for block in part)
    sizes, directions = np.linalg.eigh(sum(block @ block.T for block in whitened))
    return np.asarray((directions[:, sizes > _ROUNDING] / np.sqrt(sizes[sizes > _ROUNDING])).T @ whitening)


def standing_out(blocks: Blocks, products: Floats, covered: Floats) -> Mask:
    """`products` is the rows' sum of z z'. Other owners bring ten rows along each direction in `covered`."""
    cover = covered.T * MIN_LEVEL_ROWS**0.5
    whitening = _whitening(blocks, cover, products + cover @ cover.T)
    whitened = (whitening @ block for block in blocks())
    leverages = np.concatenate([np.einsum("ij,ij->j", block, block) for block in whitened])
    spare = round(len(leverages) - leverages.sum())
    if spare < MIN_LEVEL_ROWS:
        raise TooFewRowsError
    # In a small table every row has much leverage, so the shares are of what an average row leaves.
    usual = spare / len(leverages)
    found: Mask = 1 - leverages < _LEFT_BY_ONE * usual
    suspects = np.count_nonzero(leverages > 1 / MIN_LEVEL_ROWS)
    if found.any() or not suspects:
        return found

    chosen = np.zeros(len(leverages), bool)
    chosen[np.argsort(-leverages)[: max(suspects, _CANDIDATES)]] = True
    parts, start = [], 0
    for block in blocks():
        parts.append(whitening @ block[:, chosen[start : start + block.shape[1]]])
        start += block.shape[1]
    candidates = np.hstack(parts)
    hat = candidates.T @ candidates
    # Each suspect's group is the rows that share most of its leverage.
    size = min(MIN_LEVEL_ROWS - 1, spare // 4)
    groups = np.argpartition(-np.abs(hat[hat.diagonal() > 1 / MIN_LEVEL_ROWS]), size - 1)[:, :size]
    shares, loadings = np.linalg.eigh(hat[groups[:, :, None], groups[:, None, :]])
    held = (loadings**2 * (1 - shares < _LEFT_BY_SEVERAL * usual)[:, None, :]).sum(axis=2)
    found[np.flatnonzero(chosen)[groups[held > _MEMBER]]] = True
    return found


def standing_out_in(block: Floats) -> Mask:
    """The same for one block of rows, which no other owner covers."""
    return standing_out(lambda: [block], block @ block.T, np.empty((0, len(block))))
