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


@pytest.mark.parametrize(
    ("column", "edges", "rivals", "logistic", "shown"),
    [
        ("debt", [10, 16, 22], True, True, False),
        ("debt", [10, 16, 22], False, True, True),
        ("debt", [10, 16, 22], True, False, True),
        ("debt", [10, 16, 22] * 9, True, True, True),
        ("debt", range(5, 30, 3), True, True, True),
        ("owns", [3], True, True, True),
    ],
)
def test_a_few_coarse_trees_among_several_providers_do_not_wait(
    tmp_path, column, edges, rivals, logistic, shown
):
    encoding = encoding_of(table := people(ROWS, 0), tmp_path)
    place = [own.name for own in encoding.feature_columns].index(column)
    splits = [Split(column=place, right=(1 << 32) - (1 << edge)) for edge in edges]
    trees = [Tree(splits=[own], leaves=[-0.25, 0.25], masses=[1, 1]) for own in splits]
    part = Part(kind="trees", forest=Forest(logistic=logistic, trees=trees, start=0, scale=1, importances={}))
    disclosure = Disclosure.of(half_of(part, encoding), values_of(table, encoding), True, True, rivals)
    assert disclosure.explained[column] == pytest.approx(1)
    assert (disclosure.shown, bool(disclosure.waits)) == ([column] * shown, shown)
