"""After any sequence of publications, the readers give what a dictionary would."""

import random

import numpy as np
import polars as pl
import pytest

from protocols.blocks.published import building, digests
from protocols.blocks.published.data import published
from protocols.blocks.sealed import runs
from protocols.tables.features import read_features
from protocols.tables.read import chunks
from protocols.tables.records import read_records
from protocols.tables.table import Table
from runtime.errors import InputError
from runtime.store import rowfile
from tests.published.provider import records

SCHEMA = {"id": pl.String, "amount": pl.Int64, "grade": pl.String}


def rows_of_one(rng):
    return [(rng.randrange(4), rng.choice(["a", "b", None])) for _ in range(rng.choice([1, 1, 1, 2, 3]))]


def frame(model, rng):
    """The ids' rows are interleaved, and each id's keep their order."""
    turns = [key for key, rows in model.items() for _ in rows]
    rng.shuffle(turns)
    left = {key: iter(rows) for key, rows in model.items()}
    return pl.DataFrame([(key, *next(left[key])) for key in turns], SCHEMA, orient="row")


def as_numbers(found):
    return {key: [(int(amount), grade) for amount, grade in rows] for key, rows in found.items()}


@pytest.mark.parametrize("seed", range(4))
def test_readers_equal_the_model(provider, monkeypatch, seed):
    monkeypatch.setattr(chunks, "CHUNK_CELLS", 32)
    monkeypatch.setattr(runs, "RUN_BYTES", 1024)
    monkeypatch.setattr(rowfile, "BLOCK_BYTES", 1024)
    rng, pick = random.Random(seed), 0 if seed < 2 else -1
    provider.path = provider.folder / ("table.parquet" if seed % 2 else "table.csv")
    provider.restart(duplicates="last" if pick else "first")
    model = {f"p{number}": rows_of_one(rng) for number in range(70)}
    data, touched, continued = provider.publish(frame(model, rng)), set(), 0
    for _ in range(12):
        changes = {f"p{rng.randrange(90)}": rows_of_one(rng) for _ in range(rng.choice([0, 3, 9]))}
        deleted = {f"p{rng.randrange(90)}" for _ in range(rng.choice([0, 3]))} - set(changes)
        old, earlier, full = model, data, rng.random() < 0.1
        model = {key: rows for key, rows in (model | changes).items() if key not in deleted}
        if whole := rng.random() < 0.4:
            data = provider.publish(frame(model, rng), full=full)
        else:
            path = provider.write(frame(changes, rng), rng.choice(["changes.csv", "changes.parquet"]))
            deletions = pl.DataFrame({"id": sorted(deleted)}, {"id": pl.String})
            data = provider.publish(changes=path, deletions=deletions, full=full)
        touched |= {key for key in old | model if old.get(key) != model.get(key)}
        anew = full or 2 * len(touched) >= len(model)
        touched, continued = set() if anew else touched, continued + (not anew)
        assert (data.lineage != earlier.lineage) == anew
        assert (data.id == earlier.id) == (old == model and not anew)
        assert data.fingerprint if whole else (old == model or not data.fingerprint)
        assert (published(provider.party).id, data.rows) == (data.id, len(model))
        assert sorted(key.decode() for key in data.touched()) == sorted(touched)
        for unique in (False, True):
            expected = {key: [rows[pick]] if unique else rows for key, rows in model.items()}
            assert as_numbers(records(data, data.reader(unique))) == expected
            delta = {key: rows for key, rows in expected.items() if key in touched}
            assert as_numbers(records(data, data.touched_reader(unique))) == delta
    assert continued > 5


UNTIDY = """Export of today

;id;amount;grade;note;label
0;A@x.org;1,5;a;x;1
1;b;2;b;y;0
;;;;;
2;;3;a;z;1
3;a@X.org;1,50;a;x;1
4;c;1.234;b;x;
5;c;7;b;x;0
6;d;8;a;x;1
7;d;8;a;other;1
"""


@pytest.mark.parametrize("duplicates", ["first", "last"])
def test_a_reader_gives_what_the_file_gives(provider, tmp_path, duplicates):
    provider.restart(duplicates=duplicates, drop=["note"], label="label")
    data = provider.publish(UNTIDY)
    settings = data.settings
    with (
        Table(provider.path, settings, tmp_path) as file,
        Table(data.reader(True), settings, tmp_path) as own,
    ):
        assert (own.summary, own.encoding, own.ids.to_list()) == (
            file.summary,
            file.encoding,
            file.ids.to_list(),
        )
        assert len(own.summary.skipped) == 5
        assert np.array_equal(np.concatenate(list(own.blocks())), np.concatenate(list(file.blocks())))
    streams = [read_records(source, settings) for source in (provider.path, data.reader(False))]
    assert len({str([(block.frame.rows(), block.lines) for block in stream]) for stream in streams}) == 1
    assert streams[0].summary == streams[1].summary


def test_a_repeated_id_is_refused_as_in_the_file_and_only_by_a_unique_reader(provider, tmp_path):
    data = provider.publish("id,x\n" + "".join(f"{n},1\n" for n in range(9)) + "3,1.0\n4,2\n")
    with pytest.raises(InputError) as expected:
        Table(provider.path, data.settings, tmp_path)
    with pytest.raises(InputError) as raised:
        data.reader(True)
    assert raised.value.message == expected.value.message
    assert len(records(data)["4"]) == 2
    provider.publish(changes="id,x\n4,5\n6,2\n6,2.0\n").reader(True)
    data = provider.publish(changes="id,x\n7,5\n7,6\n")
    for reader in (data.reader, data.touched_reader):
        with pytest.raises(InputError, match=r"changes.csv, line 3: .* repeats line 2"):
            reader(True)


def test_touched_rows_are_spelled_as_the_table_is(provider, tmp_path):
    rows = "".join(f'{n},"{n},5",2{n}/01/2024\n' for n in range(9))
    first = provider.publish("id,x,day\n" + rows)
    with Table(first.reader(True), first.settings, tmp_path) as table:
        data = provider.publish("id,x,day\n" + rows + "new,1.234,01/02/1970\n")
        (block,) = read_features(data.touched_reader(True), data.settings, table.encoding)
    assert block.features.tolist() == [[1234, 31]]


def test_touched_rows_and_changes_do_not_read_the_table(provider):
    table = provider.publish({"id": range(50), "x": range(50)}).table
    (table.path / "cells.rows").write_bytes(b"")
    data = provider.publish(changes="id,x\n1,7\n1,7\n", deletions="id\n2\n")
    assert records(data, data.touched_reader(True)) == {"1": [("7",)]}


def test_cells_that_swap_columns_or_rows_are_a_change(provider):
    rest = "".join(f"p{n},1,1\n" for n in range(20))
    provider.publish("id,x,y\na,1,2\nb,,3\nc,1,1\nc,2,2\nd,1,1\n" + rest)
    data = provider.publish("id,x,y\na,2,1\nb,3,\nc,2,2\nc,1,1\nd,1,1\nd,1,1\n" + rest)
    assert sorted(data.touched()) == [b"a", b"b", b"c", b"d"]


def test_ids_that_share_half_their_hash_stay_apart(provider, monkeypatch):
    hashes = digests.id_hashes
    monkeypatch.setattr(
        digests, "id_hashes", lambda *given: hashes(*given) & np.array([255 << 56, 2**64 - 1], np.uint64)
    )
    monkeypatch.setattr(building.secrets, "randbits", lambda _bits: 1)
    table = pl.DataFrame({"id": range(100), "x": 0})
    assert provider.publish(table).rows == 100
    data = provider.publish(changes={"id": [1, 200], "x": [1, 1]}, deletions={"id": [2, 3, 300]})
    assert (data.rows, provider.notes["unknown_deletions"]) == (99, 1)
    expected = {str(n): [(str(int(n in (1, 200))),)] for n in (*range(100), 200) if n not in (2, 3)}
    assert records(data, data.reader(True)) == expected
    gone = {str(n) for n in (*range(40, 55), 200)}
    data = provider.publish(table.filter(~pl.col("id").is_between(40, 54)))
    assert {key.encode() for key in ("1", "2", "3", *gone)} <= set(data.touched())
    assert set(records(data, data.touched_reader(True))) == {key.decode() for key in data.touched()} - gone
