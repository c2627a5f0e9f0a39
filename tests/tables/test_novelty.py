"""Values that training did not meet."""

import numpy as np
import pytest

from protocols.tables.encode.expanding import bin_bytes, raw_features
from protocols.tables.encode.novelty import Novelty
from protocols.tables.features import parse_record, read_features
from protocols.tables.settings import DataSettings

TRAINING = {
    "id": range(200),
    "branch": ["01", "02", "02", "02"] * 50,
    "job": ["admin"] * 100 + ["cook"] * 80 + [f"rare {number}" for number in range(20)],
    "age": list(range(20, 70)) * 4,
    "debt": [None, 1, 2, 3] * 50,
    "flag": [0, 1] * 100,
}
USUAL = {"branch": "01", "job": "rare 3", "age": "75", "debt": "", "flag": "1"}


@pytest.fixture(params=[False, True], ids=["plain", "binned"])
def encoding(request, read):
    return read(TRAINING, binned=request.param, types={"branch": "category"}).encoding


def values_of(changes, encoding):
    records = [USUAL | change for change in changes]
    table = {name: [record[name] for record in records] for name in USUAL}
    (block,) = read_features(table, DataSettings(), encoding)
    singles = np.hstack([parse_record(record, DataSettings(), encoding)[1] for record in records])
    assert np.array_equal(singles, block.values, equal_nan=True)
    return singles


def test_unseen_and_far_values_are_marked(encoding):
    unseen = [{"branch": "2"}, {"branch": ""}, {"job": "pilot"}, {"job": ""}, {"age": ""}, {"flag": ""}]
    far = [{"age": "150"}, {"age": "-1"}, {"debt": "-9999"}, {"flag": "2"}]
    novelty, values = Novelty(encoding), values_of([{}, *unseen, *far], encoding)

    def marked(cells):
        return [[name for name, mark in zip(novelty.names, row, strict=True) if mark] for row in cells.T]

    assert marked(novelty.unseen(values)) == [[], *map(list, unseen), *[[]] * len(far)]
    assert marked(novelty.out_of_range(values)) == [[], *[[]] * len(unseen), *map(list, far)]


def test_an_unseen_level_scores_between_the_real_ones(encoding):
    branches = [{"branch": branch} for branch in ("01", "02", "2", "")]
    values = values_of([*branches, {"branch": "", "flag": ""}], encoding)
    linear = Novelty(encoding).averaging(lambda own: raw_features(own, encoding)[:, [0, -1]] @ [8.0, 100.0])
    assert linear(values).tolist() == [100, 108, 106, 106, 56]
    if encoding.binned:
        tree = Novelty(encoding).averaging(lambda own: 8.0 * (bin_bytes(own, encoding)[:, 0] == 4))
        assert tree(values).tolist() == [0, 8, 6, 6, 6]
