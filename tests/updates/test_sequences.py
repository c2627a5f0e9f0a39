"""After any additions, changes, deletions and new bases, joins, lookups and scores equal plain text."""

import numpy as np
import polars as pl
import pytest

import blindjoin
from protocols.blocks.sealed.tag_index import TagIndex
from runtime.errors import BlindjoinError
from runtime.store.rowfile import read_rows
from tests.support.hosts import editing
from tests.support.views import outline, streams
from tests.updates.bureau import IDS, people


def change(bureau, changes=None, deletions=(), by_file=False, *more):
    changes = bureau.table.clear() if changes is None else changes
    kept = bureau.table.filter(~pl.col("id").is_in([*changes["id"], *deletions]))
    bureau.table = pl.concat([kept, changes]).sample(fraction=1, shuffle=True, seed=len(kept))
    if by_file:
        bureau.write(bureau.table)
        return bureau.publish(*more)
    arguments = ["--changes", bureau.write(changes, "changes.csv")] if len(changes) else []
    arguments += (
        ["--deletions", bureau.write(pl.DataFrame({"id": deletions}), "gone.csv")] if deletions else []
    )
    return bureau.publish(*arguments, *more)


@pytest.mark.parametrize("seed", range(2))
def test_any_sequence_of_updates(bureau, seed, whole):
    draw, first = np.random.default_rng(seed), bureau.table
    for step in range(40 if whole else 4):
        ids = draw.permutation(IDS).tolist()
        changed, deleted, restored = (draw.choice([0, 1, 30, 90]) for _ in range(3))
        changes = pl.concat(
            [
                people(ids[: changed + 1], 100 * seed + step + 1),
                first.filter(pl.col("id").is_in(ids[300 : 300 + restored])),
            ]
        )
        full = ["--full"] if draw.random() < 0.15 else []
        change(bureau, changes, ids[200 : 200 + deleted // 2], draw.random() < 0.4, *full)
        if draw.random() < 0.2:
            bureau.restart()
        bureau.assert_serves_table(draw.choice(["all", "20"]))


def test_a_lone_deletion_is_published(bureau):
    change(bureau, None, IDS[:1])
    bureau.assert_serves_table()


def test_only_what_changed_is_sealed_and_a_new_delta_replaces_the_old(bureau):
    bases = bureau.items("provider", "versions/join")
    change(bureau, people(IDS[595:605], 1), IDS[:3], True)
    assert (bureau.prepared()["sealed_rows"], bureau.prepared()["rows"]) == (3 * 13, 602)
    [first] = set(bureau.items("provider", "versions/join")) - set(bases)
    change(bureau, people(IDS[10:12], 2))
    assert bureau.prepared()["sealed_rows"] == 3 * 15
    [second] = set(bureau.items("provider", "versions/join")) - {first, *bases}
    one, other = (
        read_rows(bureau.folder / "state/provider/items/versions/join" / name / "index.rows")
        for name in (first, second)
    )
    assert len(one) == len(other) == 64 and not set(one[:, 0]) & set(other[:, 0])
    bureau.restart()
    assert bureau.prepared()["sealed_rows"] == 0
    bureau.assert_serves_table()
    bureau.publish("--full")
    assert bureau.prepared()["sealed_rows"] == 3 * 602
    bureau.assert_serves_table()


def test_a_clients_delta_holds_only_what_it_may_see(bureau):
    before = {job: bureau.items("provider", f"versions/{job}") for job in ("lookup", "predict")}
    change(
        bureau, bureau.table.head(20).with_columns(pl.col("grade").replace({"a": "b", "b": "c", "c": "a"}))
    )
    assert bureau.prepared()["sealed_rows"] == 20
    assert before == {job: bureau.items("provider", f"versions/{job}") for job in before}
    change(bureau, bureau.table.head(7).with_columns(age=pl.col("age") % 40 + 19))
    assert before["predict"] == bureau.items("provider", "versions/predict")
    bureau.assert_serves_table()
    base, delta = (
        read_rows(path)
        for path in sorted(
            bureau.folder.glob("state/provider/items/versions/lookup/*/index.rows"),
            key=lambda own: -own.stat().st_size,
        )
    )
    assert delta.shape == (64, base.shape[1]) and len(np.unique(delta)) == delta.size


def test_a_dropped_column_that_changes_every_day_changes_no_row(bureau):
    with editing(bureau.config("provider")) as config:
        config["data"]["drop"] = ["exported"]
    for day in ("2024-01-01", "2024-01-02"):
        bureau.write(bureau.table.with_columns(exported=pl.lit(day)))
        bureau.publish()
    assert bureau.prepared()["sealed_rows"] == 0


def test_data_that_no_longer_fits_starts_a_new_base_for_that_job_alone(bureau):
    change(bureau, bureau.table.head(2).with_columns(grade=pl.lit("never seen")))
    assert bureau.prepared()["sealed_rows"] == 600
    bureau.assert_serves_table()
    change(bureau, people(IDS[:1], 3))
    assert bureau.prepared()["sealed_rows"] == 3
    bureau.assert_serves_table()


def test_a_lookup_asks_each_layer_alike_for_any_id(bureau):
    change(bureau, people([*IDS[:5], *IDS[700:705]], 1), IDS[10:15])
    seen = []
    with blindjoin.Lookup(bureau.config("client")) as lookup:
        for ids in (IDS[20:25], IDS[:5], IDS[700:705], IDS[10:15], IDS[800:805]):
            lookup.fetch(IDS[30]), bureau.view("provider"), bureau.view("cloud")
            lookup.fetch(ids)
            cloud = bureau.view("cloud")
            assert [len(own) for own in streams(cloud, "Asked", np.uint32)] == [5, 5]
            seen.append((outline(bureau.view("provider")), outline(cloud)))
    assert seen == seen[:1] * 5


def test_held_ids_ask_for_superseded_positions_as_often_as_misses_do(bureau):
    change(bureau, people(IDS[:600:4], 1))
    [superseded] = map(
        read_rows, bureau.folder.glob("state/provider/items/versions/lookup/*/superseded.rows")
    )
    with blindjoin.Lookup(bureau.config("client")) as lookup:
        bureau.view("cloud")
        lookup.fetch(IDS[:200]), lookup.fetch(IDS[700:])
    held, missed = (
        np.isin(own, superseded).sum() for own in streams(bureau.view("cloud"), "Asked", np.uint32)[::2]
    )
    assert held == 50 and 20 < missed < 80


@pytest.mark.parametrize("cover", ["all", 20])
def test_a_superseded_record_cannot_be_fetched_from_the_base(bureau, monkeypatch, cover):
    change(bureau, people(IDS[:1], 1), IDS[1:2])
    ranks = TagIndex.ranks
    with blindjoin.Lookup(bureau.config("client"), [f"lookup.cover={cover}"]) as lookup:
        # A client that pays the delta no heed.
        monkeypatch.setattr(
            TagIndex, "ranks", lambda index, tags: ranks(index, tags + np.uint64(len(index._starts) < 64))
        )
        assert lookup.fetch(IDS[2]).rows.height == 1
        for own in IDS[:2]:
            with pytest.raises(BlindjoinError, match="a record is damaged"):
                lookup.fetch(own)


def test_a_missing_code_keeps_its_bin_in_a_changes_file_of_another_spelling(bureau):
    with editing(bureau.config("provider")) as config:
        config["data"]["missing"] = [".a"]
    bureau.publish()
    (bureau.folder / "changes.csv").write_text(f"id;debt;age;grade\n{IDS[0]};.a;30;a\n{IDS[1]};4000,5;30;a\n")
    bureau.publish("--changes", bureau.folder / "changes.csv")
    with blindjoin.Lookup(bureau.config("client")) as lookup:
        assert lookup.fetch(IDS[:2]).rows["debt"].to_list() == [".a", "4000.5"]
