"""What each column adds to one owner's part of a score, beyond what it adds for an average person.

regression   the coefficient times the distance from the mean
scorecard    the bin's points, which are 0 at a WOE of 0
trees        the column's Shapley value, against the training rows as the leaves' masses count them
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from protocols.arrays import Floats
from protocols.models.model import ModelHalf, Part
from protocols.models.scorecard.card import Card
from protocols.models.trees.forest import Forest, Tree
from protocols.tables.encode.encoding import MAX_BINS, Encoding
from protocols.tables.encode.expanding import Binning, bin_bytes, raw_features

_BLOCK_CELLS = 1 << 17  # Small enough for the cache.


class Contributions(NamedTuple):
    neutral: float
    """The part of an average person. With a row's contributions, it adds up to that row's."""
    of: Callable[[Floats], Floats]
    """From parsed values of shape (columns, rows) to (rows, columns)."""


def contributions(half: ModelHalf, part: Part | None = None, binning: Binning | None = None) -> Contributions:
    """Of the half itself, or of another `part` on its columns."""
    part, encoding = part or half, half.encoding
    binning = binning or partial(bin_bytes, encoding=encoding)
    if part.forest:
        neutral, function = _of_trees(part.forest, encoding, binning)
    elif part.card:
        neutral, function = _of_card(part.card, encoding, binning)
    else:
        neutral, function = _of_regression(part, encoding)
    return Contributions(neutral, half.averaging(function))


def _of_regression(part: Part, encoding: Encoding) -> Contributions:
    words, coefficients = encoding.words[: encoding.features], part.coefficients or {}
    places = {column.name: place for place, column in enumerate(encoding.feature_columns)}
    means, weights = np.array([word.shift for word in words]), np.zeros((len(words), len(places)))
    for word, row in zip(words, weights, strict=True):
        row[places[word.source]] = coefficients[word.name]
    return Contributions(
        float(part.linear(encoding)(means)), lambda values: (raw_features(values, encoding) - means) @ weights
    )


def _of_card(card: Card, encoding: Encoding, binning: Binning) -> Contributions:
    table = np.zeros((len(encoding.feature_columns), MAX_BINS))
    for place, _, own in card.sources(encoding):
        table[place, : len(own.points)] = -np.array(own.points) / card.scale.factor
    base = 0 if card.base_points is None else (card.scale.offset - card.base_points) / card.scale.factor
    return Contributions(base, lambda values: table[np.arange(len(table)), binning(values)])


@cache
def _mixed_leaves(depth: int) -> NDArray[np.intp]:
    """[S, x, z]: the leaf that goes as x at the levels in the set S, and as z at the others."""
    sets, own, other = np.ogrid[: 1 << depth, : 1 << depth, : 1 << depth]
    return np.asarray(own & sets | other & ~sets)


@cache
def _shapley_weights(firsts: tuple[int, ...]) -> Floats:
    """[level, S]. `firsts` has, for each level, the first that splits on its column, which stands for all."""
    players = {first: sum(1 << at for at, own in enumerate(firsts) if own == first) for first in firsts}
    weights = np.zeros((len(firsts), 1 << len(firsts)))
    for chosen in range(1 << len(firsts)):
        if all(chosen & levels in (0, levels) for levels in players.values()):
            outside = {first: levels for first, levels in players.items() if not chosen & levels}
            for first, levels in outside.items():
                weight = 1 / (len(players) * math.comb(len(players) - 1, len(outside) - 1))
                weights[first, [chosen | levels, chosen]] += weight, -weight
    return weights


def _shapley(tree: Tree) -> tuple[float, Floats]:
    """The tree's mean, and a value for each level and leaf."""
    columns, masses = [split.column for split in tree.splits], np.maximum(tree.masses, 1e-12)
    worth = np.array(tree.leaves)[_mixed_leaves(len(columns))] @ (masses / masses.sum())
    return float(worth[0, 0]), _shapley_weights(tuple(map(columns.index, columns))) @ worth


def _of_trees(forest: Forest, encoding: Encoding, binning: Binning) -> Contributions:
    width = len(encoding.feature_columns)
    if not forest.trees:
        return Contributions(forest.start, lambda values: np.zeros((values.shape[1], width)))
    means, tables = zip(*map(_shapley, forest.trees), strict=True)
    _, depth, leaves = np.shape(tables)
    table = forest.scale * np.ravel(tables)
    # All splits are sorted by their column, so that each column's values are one run to add up.
    columns = np.array([split.column for tree in forest.trees for split in tree.splits])
    splits = np.argsort(columns, kind="stable")
    used, starts = np.unique(columns[splits], return_index=True)
    trees = splits // depth
    offsets = (splits - trees) * leaves  # A place counts the leaves of earlier trees.
    step = max(1, _BLOCK_CELLS // len(splits))

    def of(values: Floats) -> Floats:
        bins, added = binning(values), np.zeros((values.shape[1], width))
        for start in range(0, len(bins), step):
            places = forest.places(bins[start : start + step]).T.take(trees, axis=1)
            added[start : start + step, used] = np.add.reduceat(table.take(places + offsets), starts, axis=1)
        return added

    return Contributions(forest.start + forest.scale * math.fsum(means), of)
