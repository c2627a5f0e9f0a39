import contextlib
import logging
import os
from types import SimpleNamespace

import numpy as np
import pytest

from runtime import logs, policy
from runtime.config.schema import Grant
from runtime.errors import BlindjoinError, DamagedError, RefusedError
from runtime.store import rowfile
from runtime.store.ledger import Ledger
from runtime.store.migrations import Stored
from runtime.store.rowfile import RowFile, RowWriter, read_rows, write_rows
from runtime.store.store import Store


class Keyed(Stored):
    key: bytes


def opened(root):
    return contextlib.closing(Store(root, logs.make_log(logging.ERROR)))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint32, np.uint64])
def test_rows_come_back_by_range_and_by_position(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(rowfile, "BLOCK_BYTES", 2000)
    draw = np.random.default_rng(6)
    for case, (count, columns) in enumerate([(0, 3), (5, 0), (1, 1), (999, 3), (64, 8), (40, 700)]):
        rows = draw.integers(0, 255, (count, columns), dtype)
        with RowWriter(tmp_path / f"{case}", dtype, columns) as writer:
            for block in np.array_split(rows, 4):
                writer.append(block)
        with RowFile(tmp_path / f"{case}") as file:
            start, stop = sorted(draw.integers(0, count + 1, 2))
            positions = draw.integers(0, max(count, 1), count)
            assert np.array_equal(file.read(), rows)
            assert np.array_equal(file.read(start, stop), rows[start:stop])
            assert np.array_equal(file.take(positions), rows[positions])


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="this system takes no hints")
@pytest.mark.parametrize(("cached_read_s", "hinted"), [(0, range(0, 200, 2)), (60, [])])
def test_pages_that_come_from_the_disk_are_asked_for_together(tmp_path, monkeypatch, cached_read_s, hinted):
    rows, hints = np.arange(200 * 64, dtype=np.uint64).reshape(200, 64), []
    write_rows(tmp_path / "file.rows", rows)
    monkeypatch.setattr(rowfile, "_CACHED_READ_S", cached_read_s)
    monkeypatch.setattr(
        os, "posix_fadvise", lambda _file, offset, size, _advice: hints.append(offset // size)
    )
    with RowFile(tmp_path / "file.rows") as file:
        assert np.array_equal(file.take(np.arange(198, -1, -2)), rows[198::-2])
    assert hints == list(hinted)


def test_every_flipped_byte_and_every_truncation_of_an_array_file_is_found(tmp_path):
    path = tmp_path / "file.rows"
    write_rows(path, np.arange(150, dtype=np.uint64).reshape(50, 3))
    whole = path.read_bytes()
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(DamagedError):
                read_rows(path)


@pytest.mark.parametrize("harm", ["closed", "cut", "flipped"])
def test_a_writer_resumes_after_the_last_sound_row(tmp_path, harm):
    path, rows = tmp_path / "file.rows", np.arange(3000, dtype=np.uint64).reshape(1000, 3)
    write_rows(path, rows[:500])
    data = bytearray(path.read_bytes())
    data[6000] ^= harm == "flipped"
    path.write_bytes(data[:6000] if harm == "cut" else data)
    with RowWriter(path, np.uint64, 3, resume=True) as writer:
        assert 200 < writer.rows < (500 if harm == "closed" else 250)
        writer.append(rows[writer.rows :])
    assert np.array_equal(read_rows(path), rows)


def test_a_damaged_ledger_never_gives_a_wrong_record(tmp_path):
    path, records = tmp_path / "ledger.sqlite", {f"key {number}": {"ids": number} for number in range(5)}
    with contextlib.closing(Ledger(path)) as ledger:
        for key, value in records.items():
            ledger.put(key, value)
    whole, refused = path.read_bytes(), 0
    flips = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in range(len(whole)) if whole[at]]
    for damaged in [b"", whole[:100], whole[: len(whole) // 2], whole[:-1], *flips]:
        path.write_bytes(damaged)
        try:
            with contextlib.closing(Ledger(path)) as ledger:
                assert {key: ledger.get(key) for key in records} == records
        except DamagedError:
            refused += 1
    assert refused > len(flips) // 2


def test_an_item_appears_whole_or_not_at_all_and_is_private(tmp_path):
    with opened(tmp_path / "store") as store:
        shelf = store.shelf("things")
        with pytest.raises(RuntimeError), shelf.draft() as draft:
            write_rows(draft.path / "a.rows", np.ones((2, 2), np.uint8))
            raise RuntimeError
        assert shelf.all() == []
        with shelf.draft() as draft:
            write_rows(draft.path / "a.rows", np.ones((2, 2), np.uint8))
            shelf.make_current(draft.commit("one", Keyed(key=b"k")))
        (store.scratch / "left-by-a-crash").mkdir()
    with opened(tmp_path / "store") as store:
        assert store.shelf("things").current().facts(Keyed).key == b"k"
        assert list(store.scratch.iterdir()) == []
    assert {path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")} == {0}


def test_a_damaged_item_is_set_aside_and_not_deleted(tmp_path):
    with opened(tmp_path) as store:
        with store.shelf("things").draft() as draft:
            write_rows(draft.path / "a.rows", np.ones((2, 2), np.uint8))
            item = draft.commit("one")
        (item.path / "a.rows").write_bytes(b"")
        assert store.shelf("things").sound("one") is None
        assert [path.name for path in tmp_path.glob("damaged/*/manifest")] == ["manifest"]


@pytest.mark.parametrize("name", ["..", "../x", "/etc", "a/b", "", "a\n", ".hidden"])
def test_a_name_cannot_leave_its_shelf(tmp_path, name):
    with opened(tmp_path) as store, store.shelf("things").draft() as draft:
        for use in (store.shelf, draft.shelf.get, draft.shelf.remove, lambda name: draft.commit(name)):
            with pytest.raises(RefusedError):
                use(name)


def test_a_newer_format_is_refused_by_name(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(rowfile, "FORMAT", 2)
        write_rows(tmp_path / "a.rows", np.ones((2, 2), np.uint8))
    with pytest.raises(BlindjoinError, match="has format 2, and this release reads formats up to 1"):
        read_rows(tmp_path / "a.rows")


def test_quotas_bind_across_restarts_and_a_refusal_costs_nothing(tmp_path):
    def charge(job="join", per="month", ids=0):
        config = SimpleNamespace(policy={"bank": {"join": Grant(sessions=2, ids=100, per=per)}})
        with contextlib.closing(Ledger(tmp_path / "ledger.sqlite")) as ledger:
            policy.Account(ledger, "bank", job).charge(config, ids)

    charge(ids=60)
    with pytest.raises(RefusedError, match="100 ids a month has 40 left, not 41"):
        charge(ids=41)
    charge(ids=40)
    for per in ("day", "month", "ever"):
        with pytest.raises(RefusedError, match="2 sessions"):
            charge(per=per)
    with pytest.raises(RefusedError, match="does not grant lookup"):
        charge("lookup")


def test_a_new_period_starts_afresh(tmp_path):
    with contextlib.closing(Ledger(tmp_path / "ledger.sqlite")) as ledger:
        ledger.put(
            "quota/bank/join",
            {
                "day": {"period": "2020-01-01", "sessions": 9, "ids": 9},
                "ever": {"period": "ever", "sessions": 9, "ids": 9},
            },
        )
        assert policy.used(ledger, "bank", "join", "ever") == {"sessions": 9, "ids": 9}
        assert policy.used(ledger, "bank", "join", "day") == {"sessions": 0, "ids": 0}
