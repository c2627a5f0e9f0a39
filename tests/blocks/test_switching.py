import numpy as np
import pytest

from protocols.blocks.sealed import tag_index
from protocols.blocks.shuffle import shuffle, switching
from runtime.protocol.steps import Protocol
from runtime.store import spool
from runtime.store.rowfile import write_rows
from runtime.store.spool import Spool
from tests.support.stage import play

SHUFFLE = Protocol("shuffle", ("holder", "permuter"), (shuffle.steps("holder", "permuter"),), "shuffle")


def check_shuffle(rows, columns):
    draw = np.random.default_rng(rows)
    table, masks = draw.integers(0, 2**64, (2, rows, columns), np.uint64)
    order, permutation = draw.permutation(rows), draw.permutation(rows)

    async def holder(session):
        with Spool(rows, columns, session.party.store.scratch) as own:
            own.fill(np.array_split(table, min(rows, 3)), order)
            await shuffle.as_holder(session.with_("permuter"), "switching", own)
            return own.take(np.arange(rows))

    async def permuter(session):
        await shuffle.as_permuter(
            session.with_("holder"), "switching", permutation, columns, masks.__getitem__
        )

    result = play(SHUFFLE, {"holder": holder, "permuter": permuter})["holder"]
    assert np.array_equal(result, table[order][permutation] - masks)


@pytest.mark.parametrize(
    ("rows", "columns"), [(1, 3), (2, 1), (3, 2), (5, 0), (64, 7), (257, 1000), (9001, 21), (70_001, 1)]
)
def test_the_holder_ends_with_permuted_masked_rows(rows, columns):
    check_shuffle(rows, columns)


@pytest.mark.parametrize(("rows", "resident_rows"), [(9, 2), (1001, 100), (4096, 1024), (20_001, 10_000)])
def test_a_table_larger_than_memory_gives_the_same(monkeypatch, rows, resident_rows):
    monkeypatch.setattr(spool, "RESIDENT_BYTES", resident_rows * 3 * 8)
    monkeypatch.setattr(switching, "BATCH_TRANSFERS", 4096)
    check_shuffle(rows, 3)


@pytest.mark.parametrize("rows", [1, 2, 9, 5000])
def test_the_index_finds_exactly_its_tags(tmp_path, rows):
    tags = np.random.default_rng(rows).integers(0, 2**64, (rows, 2), np.uint64)
    order = tag_index.sort_order(tags)
    write_rows(tmp_path / tag_index.ROWS_FILE, np.column_stack([tags[order], order.astype(np.uint64)]))
    tag_index.write_directory(tmp_path, tags)
    near_misses = tags ^ np.array([0, 1], np.uint64)
    found = tag_index.TagIndex(tmp_path).find(np.concatenate([near_misses, tags]))
    assert found.queries.tolist() == list(range(rows, 2 * rows))
    assert found.rows[:, 0].tolist() == list(range(rows))
