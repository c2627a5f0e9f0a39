"""Which halves wait for `approve` because their scores would show one column."""

import numpy as np
import polars as pl
import pytest

from protocols.models.disclosure import Disclosure
from protocols.models.model import Part
from protocols.models.trees.forest import Forest, Split, Tree
from tests.predict.halves import encoding_of, half_of, people, values_of

ROWS = 4000


@pytest.mark.parametrize(
    ("weights", "waits"),
    [
        ({"bankrupt": 4}, "one column"),
        ({"bankrupt": 4, "cards": 1 / 64, "loans": 1 / 64}, "one column"),
        ({"bankrupt": 4, "cards": 1 / 4, "loans": 1 / 4}, "one column"),
        ({"bankrupt": 1, "cards": 1 / 4, "loans": 1 / 4}, None),
        ({}, None),
    ],
)
def test_a_flag_that_few_people_have_cannot_be_looked_up_unapproved(tmp_path, weights, waits):
    cards, loans = np.random.default_rng(0).integers(6, size=(2, ROWS))
    rows = np.arange(ROWS)
    table = pl.DataFrame({"id": rows, "bankrupt": 1 * (rows % 200 == 0), "cards": cards, "loans": loans})
    encoding = encoding_of(table, tmp_path)
    part = Part(
        kind="logistic",
        intercept=0.1 * (not weights),
        coefficients=dict.fromkeys(table.columns[1:], 0) | weights,
    )
    disclosure = Disclosure.of(half_of(part, encoding), values_of(table, encoding), noised=True, several=True)
    assert disclosure.waits == waits


@pytest.mark.parametrize("edges", [[16], [10, 16, 22] * 9])
def test_trees_on_one_column_wait_however_few(tmp_path, edges):
    encoding = encoding_of(table := people(ROWS, 0), tmp_path)
    place = [own.name for own in encoding.feature_columns].index("debt")
    splits = [Split(column=place, right=(1 << 32) - (1 << edge)) for edge in edges]
    trees = [Tree(splits=[own], leaves=[-0.25, 0.25], masses=[1, 1]) for own in splits]
    part = Part(kind="trees", forest=Forest(logistic=True, trees=trees, start=0, scale=1, importances={}))
    disclosure = Disclosure.of(half_of(part, encoding), values_of(table, encoding), noised=True, several=True)
    assert (disclosure.shown, disclosure.waits) == (["debt"], "one column")
