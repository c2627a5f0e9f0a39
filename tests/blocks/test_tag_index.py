import numpy as np
import pytest

from protocols.blocks.sealed import tag_index


@pytest.mark.parametrize("rows", [0, 1, 5000])
def test_rows_past_memory_come_back_sorted_and_are_found(tmp_path, monkeypatch, rows):
    monkeypatch.setattr(tag_index, "RUN_BYTES", 4000)
    tags = np.random.default_rng(4).integers(0, 1 << 64, (rows, 2), np.uint64)
    table = np.column_stack([np.r_[tags, tags[:9]], np.arange(rows + min(rows, 9), dtype=np.uint64)])
    blocks = list(map(tag_index.sort_rows, tag_index.ranges_by_tag(np.array_split(table, 70), tmp_path)))
    assert np.array_equal(np.concatenate([table[:0], *blocks]), table[np.argsort(table[:, 0], kind="stable")])
    tag_index.write_index(tmp_path, blocks, rows, 3)
    found = tag_index.TagIndex(tmp_path).find(np.r_[tags[9:], tags + 1])
    assert found.rows[:, 0].tolist() == list(range(9, rows))
    with tag_index.TagIndex(tmp_path).kept_open() as index:
        for row in range(9, min(rows, 200)):
            one, ranks = index.find(tags[row : row + 1]), found.ranks[row - 9 : row - 8]
            assert (one.queries.tolist(), one.rows.tolist(), one.ranks.tolist()) == ([0], [[row]], [*ranks])
            assert not len(index.find(tags[row : row + 1] + np.array([0, 1], np.uint64)).rows)
