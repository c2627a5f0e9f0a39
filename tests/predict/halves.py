"""Halves of each kind of model, with made-up weights, on a made-up table."""

import numpy as np
import polars as pl

from protocols.models.model import ModelHalf, Part
from protocols.models.scorecard.card import Card, CardColumn, Scale
from protocols.models.trees.forest import Forest, Split, Tree
from protocols.tables.encode.expanding import bin_bytes
from protocols.tables.features import read_features
from protocols.tables.settings import DataSettings
from protocols.tables.table import Table

KINDS = ("logistic", "scorecard", "trees")


def people(rows, seed):
    draw = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "id": [f"p{number}" for number in range(rows)],
            "debt": draw.gamma(3, 1000, rows).round(),
            "age": pl.Series(draw.integers(18, 80, rows)).scatter(np.arange(0, rows, 9), None),
            "job": draw.choice(["clerk", "nurse", "pilot"], rows),
            "cards": draw.integers(0, 6, rows),
            "owns": draw.integers(0, 2, rows),
        }
    )


def values_of(table, encoding):
    return np.hstack([block.values for block in read_features(table, DataSettings(), encoding)])


def _tree(draw, bins):
    columns = draw.integers(bins.shape[1], size=3).tolist()  # They may repeat.
    splits = [Split(column=column, right=int(draw.integers(1 << 32))) for column in columns]
    places = sum(split.sides(bins[:, split.column]) << level for level, split in enumerate(splits))
    leaves = draw.integers(-1200, 1200, 8) / 4096
    return Tree(splits=splits, leaves=leaves.tolist(), masses=np.bincount(places, minlength=8).tolist())


def part_of(kind, table, encoding, seed, is_client=False):
    draw, words = np.random.default_rng(seed), encoding.words[: encoding.features]
    if kind == "trees":
        bins = bin_bytes(values_of(table, encoding), encoding)
        trees = [_tree(draw, bins) for _ in range(8)]
        return Part(
            kind=kind, forest=Forest(logistic=True, trees=trees, start=-is_client, scale=1, importances={})
        )
    if kind == "scorecard":
        columns = [
            CardColumn(name=column.name, points=draw.integers(-20, 20, len(column.bins)).tolist())
            for column in encoding.feature_columns
        ]
        return Part(
            kind=kind, card=Card(scale=Scale(), base_points=520 if is_client else None, columns=columns)
        )
    weights = {word.name: draw.normal() / 2 / word.scale for word in words}
    intercept = -is_client - sum(weights[word.name] * word.shift for word in words)
    return Part(kind=kind, coefficients=weights, intercept=intercept, absence=0 if is_client else 0.3)


def half_of(part, encoding, **fields):
    shared = {"id": "0" * 32, "side": "provider", "join": "1" * 32, "version": "2" * 32}
    return ModelHalf(**dict(part), **shared | fields, encoding=encoding)


def encoding_of(table, scratch, **settings):
    with Table(table, DataSettings(**{"id": "id"} | settings), scratch, binned=True) as read:
        return read.encoding
