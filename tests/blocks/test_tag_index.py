import numpy as np
import pytest

from protocols.blocks.sealed import runs, tag_index


def written(folder, table):
    """The rows that the writer found done."""
    with runs.RunWriter(runs.Runs(folder, 3, len(table))) as writer:
        done = writer.rows
        for block in np.array_split(table[done:], 70):
            writer.append(block)
        writer.flush()
    return done


def in_order(folder, table):
    blocks = list(map(tag_index.sort_rows, runs.ranges_by_tag(runs.Runs(folder, 3, len(table)))))
    assert np.array_equal(np.concatenate([table[:0], *blocks]), table[np.argsort(table[:, 0], kind="stable")])
    return blocks


@pytest.mark.parametrize("rows", [0, 1, 5000])
def test_rows_past_memory_come_back_sorted_and_are_found(tmp_path, monkeypatch, rows):
    monkeypatch.setattr(runs, "RUN_BYTES", 4000)
    tags = np.random.default_rng(4).integers(0, 1 << 64, (rows, 2), np.uint64)
    table = np.column_stack([np.r_[tags, tags[:9]], np.arange(rows + min(rows, 9), dtype=np.uint64)])
    written(tmp_path, table)
    tag_index.write_index(tmp_path, in_order(tmp_path, table), rows, 3)
    found = tag_index.TagIndex(tmp_path).find(np.r_[tags[9:], tags + 1])
    assert found.rows[:, 0].tolist() == list(range(9, rows))
    with tag_index.TagIndex(tmp_path).kept_open() as index:
        for row in range(9, min(rows, 200)):
            one, ranks = index.find(tags[row : row + 1]), found.ranks[row - 9 : row - 8]
            assert (one.queries.tolist(), one.rows.tolist(), one.ranks.tolist()) == ([0], [[row]], [*ranks])
            assert not len(index.find(tags[row : row + 1] + np.array([0, 1], np.uint64)).rows)


@pytest.mark.parametrize("share", [0, 0.1, 0.37, 0.5, 0.99, 1])
def test_runs_go_on_from_wherever_their_file_ends(tmp_path, monkeypatch, share):
    monkeypatch.setattr(runs, "RUN_BYTES", 24 * 100)
    table = np.random.default_rng(5).integers(0, 1 << 64, (1050, 3), np.uint64)
    table[::2, 0] = table[0, 0]  # As the rows of one id are, which crowd one range.
    written(tmp_path, table)
    [path] = tmp_path.iterdir()
    whole = path.read_bytes()
    path.write_bytes(whole[: int(share * len(whole))])
    assert -150 < written(tmp_path, table) - share * len(table) <= 0
    assert path.read_bytes() == whole
    in_order(tmp_path, table)
