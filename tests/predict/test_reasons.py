"""Each column's contribution against its definition, and all that a provider's word of reasons can hold."""

import itertools
import math
import pickle  # noqa: TID251

import numpy as np
import polars as pl
import pytest

from protocols.models.contributions import contributions
from protocols.predict import reasons
from protocols.predict.payloads import Payloads
from protocols.tables.encode.expanding import bin_bytes
from runtime.errors import ProtocolError
from tests.predict.halves import KINDS, encoding_of, half_of, part_of, people, values_of

TABLE = people(300, 1)


@pytest.fixture(scope="module")
def encoding(tmp_path_factory):
    return encoding_of(TABLE, tmp_path_factory.mktemp("reasons"))


@pytest.mark.parametrize("is_client", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_contributions_add_up_to_the_score_also_of_an_unseen_level(kind, is_client, encoding):
    half = half_of(part_of(kind, TABLE, encoding, 2, is_client), encoding)
    strangers = TABLE.head(5).with_columns(job=pl.lit("astronaut"))
    values, (neutral, of) = values_of(pl.concat([TABLE, strangers]), encoding), contributions(half)
    assert np.ptp(of(values), axis=0).min() > 0.01
    np.testing.assert_allclose(neutral + of(values).sum(axis=1), half.score(values), atol=1e-9)
    np.testing.assert_allclose(of(values[:, 7:8]), of(values)[7:8], atol=1e-12)


@pytest.mark.parametrize("kind", ["logistic", "scorecard"])
def test_in_an_additive_model_a_column_moves_its_own_contribution_alone(kind, encoding):
    half, values = half_of(part_of(kind, TABLE, encoding, 3), encoding), values_of(TABLE, encoding)
    of = contributions(half).of
    for column in range(len(values)):
        moved = values.copy()
        moved[column] = np.roll(values[column], 1)
        expected = np.outer(half.score(moved) - half.score(values), np.arange(len(values)) == column)
        np.testing.assert_allclose(of(moved) - of(values), expected, atol=1e-9)


def test_the_contributions_of_trees_are_shapley_values_against_the_training_rows(encoding):
    half, values = half_of(part_of("trees", TABLE, encoding, 4), encoding), values_of(TABLE, encoding)
    assert any(len({split.column for split in tree.splits}) < 3 for tree in half.forest.trees)
    bins, columns = bin_bytes(values, encoding), range(len(values))
    orders = [*itertools.permutations(columns)]
    for row in range(3):
        worth = {
            frozenset(known): half.forest.score(np.where(np.isin(columns, known), bins[row], bins)).mean()
            for size in range(len(columns) + 1)
            for known in itertools.combinations(columns, size)
        }
        expected = np.zeros(len(columns))
        for order, (place, _) in itertools.product(orders, enumerate(columns)):
            expected[order[place]] += worth[frozenset(order[: place + 1])] - worth[frozenset(order[:place])]
        np.testing.assert_allclose(contributions(half).of(values)[row], expected / len(orders), atol=1e-9)


def test_a_word_holds_the_largest_columns_in_order_with_coarse_sizes():
    added = np.array([[0.3, -2, 0.06, 9, 0.26, 0.07], [0.01, 0, -1, 0.06, 0, 0]])
    words = reasons.pack(added, np.array([False, True]), 3, 1 / 16)
    columns, sizes, unusual = reasons.unpack(words[:, 0], 6, 1 / 16)
    assert columns[0, :3].tolist() == [3, 0, 4] and unusual.tolist() == [False, True]
    np.testing.assert_allclose(sizes / 2**0.5, [[2, 0.25, 0.25, 0], [0, 0, 0, 0]])
    with pytest.raises(ProtocolError, match="legend lacks"):
        reasons.unpack(words[:, 0], 4, 1 / 16)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_the_stated_bits_count_every_word_that_can_be_sealed(count):
    sizes = [-1, 0.9, *(2.0**power * part for power in range(7) for part in (1, 1.3, 1.9))]
    added = np.array([*itertools.product(sizes, repeat=3)] * 2)
    words = reasons.pack(added, np.arange(len(added)) < len(added) / 2, count, 1)
    assert math.log2(len(np.unique(words))) == pytest.approx(reasons.bits(count, 3))


@pytest.mark.parametrize("kind", KINDS)
def test_payloads_that_have_been_used_can_still_be_sent_to_a_cluster(kind, encoding):
    payloads = Payloads(
        "client", half_of(part_of(kind, TABLE, encoding, 2, False), encoding), None, reasons=2
    )
    words = payloads.words(values := values_of(TABLE, encoding))
    assert np.array_equal(pickle.loads(pickle.dumps(payloads)).words(values), words)
