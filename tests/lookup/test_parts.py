"""Seals, records, dummy positions and covers, without a network."""

import hashlib
import tempfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from protocols.crypto import curve, sealing
from protocols.lookup import columns, covers, records
from protocols.lookup.positions import with_dummies
from protocols.lookup.steps import Column, Columns
from protocols.tables.ids.distinct import distinct
from protocols.tables.settings import DataSettings
from runtime.errors import InputError, ProtocolError
from runtime.protocol import messages
from runtime.store.ledger import Ledger

IDS, KEY, VERSION = [b"007", b"008"], bytes(range(32)), bytes(16)
PAYLOADS = np.arange(6, dtype=np.uint64).reshape(2, 3)


def test_a_sealed_row_is_as_the_format_says():
    row, point = sealing.seal(IDS, PAYLOADS, KEY, VERSION)[0].tobytes(), curve.blind(IDS, KEY)[0].tobytes()
    assert row[:16] == hashlib.sha256(b"blindjoin-V01-tag" + point).digest()[:16]
    cipher = AESGCM(hashlib.pbkdf2_hmac("sha256", point, b"007", 1))
    assert cipher.decrypt(bytes(12), row[16:], VERSION + row[:16]) == PAYLOADS[0].tobytes()


def test_a_record_opens_only_whole_for_its_id_and_in_its_version():
    rows, points = sealing.seal(IDS, PAYLOADS, KEY, VERSION), curve.blind(IDS, KEY)
    tags, sealed = rows[:, :2], rows[:, 2:]
    assert (sealing.unseal(IDS, points, tags, sealed, [VERSION] * 2) == PAYLOADS).all()
    for wrong in [
        (IDS, points, tags, sealed ^ np.uint64(1), [VERSION] * 2),
        (IDS, points, tags, sealed[::-1], [VERSION] * 2),
        (IDS, points, tags[::-1], sealed, [VERSION] * 2),
        (IDS[::-1], points, tags, sealed, [VERSION] * 2),
        (IDS, points, tags, sealed, [VERSION, b"\1" * 16]),
    ]:
        with pytest.raises(sealing.BrokenSealError):
            sealing.unseal(*wrong)


def test_distinct_numbers_ids_by_first_row():
    ids, numbers = distinct(pl.Series([b"b", None, b"a", b"b", None, b"c", b"a"]))
    assert (ids.to_list(), numbers.tolist()) == ([b"b", b"a", b"c"], [0, -1, 1, 0, -1, 2, 1])


def read(path, view="all", limit=4000):
    with tempfile.TemporaryFile() as file:
        table = records.read(path, DataSettings(id="id"), view, limit, file)
        sent = messages.unpack(messages.pack(Columns(columns=table.columns)))
        payloads = table.payloads(slice(0, len(table.ids)))
        return records.rows_of(payloads, messages.validate(Columns, sent).columns), table


def test_every_column_type_comes_back(tmp_path):
    moment = datetime(2024, 3, 31, 1, 30, 0, 123456)
    frame = pl.DataFrame(
        [
            pl.Series("id", [1, 2, 3]),
            pl.Series("text", ["", None, "\0عربي 漢字\n"]),
            pl.Series("raw", [b"\xff\0", b"", None]),
            pl.Series("flag", [True, None, False]),
            pl.Series("single", [0.1, float("nan"), None], pl.Float32),
            pl.Series("double", [-0.0, float("inf"), 1e-320]),
            pl.Series("wide", [2**64 - 1, 0, None], pl.UInt64),
            pl.Series("wider", [-(2**100), 0, None], pl.Int128),
            pl.Series("money", [Decimal("1234567890123456789012345.10"), Decimal("-0.01"), None]),
            pl.Series("day", [date(1, 1, 1), date(2024, 2, 29), None]),
            pl.Series("at", [1, 2**62 + 1, None]).cast(pl.Datetime("ns")),
            pl.Series("zoned", [moment.replace(tzinfo=UTC)] * 3).dt.convert_time_zone("Europe/Paris"),
            pl.Series("clock", [time(23, 59, 59, 1), time(), None]),
            pl.Series("span", [timedelta(-3, 1, 1), timedelta(), None]),
            pl.Series("kind", ["a", None, "b"], pl.Categorical),
            pl.Series("days", [[date(2020, 1, 1), None], [], None]),
            pl.Series("pair", [[1, 2], None, [3, 4]], pl.Array(pl.Int8, 2)),
            pl.Series("nested", [{"a": [1], "b": moment}, None, {"a": None, "b": None}]),
            pl.Series("nothing", [None] * 3),
        ]
    )
    frame.write_parquet(tmp_path / "t.parquet")
    rows, _ = read(tmp_path / "t.parquet")
    assert rows.schema == frame.schema
    assert rows.equals(frame)


def test_an_enum_does_not_show_other_rows_categories():
    assert "secret" not in repr(columns.describe("kind", pl.Enum(["secret"])))


@pytest.mark.parametrize(
    "data", [b"\x91", b"\x92\x01\x02", b"\x01", b"\x91\xa1x", b"\xc1", b"\x91\xd4\x01\x01"]
)
def test_rows_that_do_not_fit_are_refused(data):
    with pytest.raises(ProtocolError):
        columns.unpack(data, [Column(name="n", type="Int64")])


@pytest.mark.parametrize("name", ["Object", "read_csv", "List"])
def test_an_unknown_type_is_refused(name):
    with pytest.raises(ProtocolError):
        columns.unpack(b"", [Column(name="n", type=name)])


def test_a_huge_record_is_named_by_its_line(tmp_path):
    lines = [f"{number},{'x' * (20_000 if number == 41 else 1)}" for number in range(100)]
    (path := tmp_path / "t.csv").write_text("\n".join(["id,note", *lines]))
    with pytest.raises(InputError, match=r"t\.csv, line 43: the record has 20,007 bytes"):
        read(path, limit=1)
    assert read(path, view=[], limit=1)[0].columns == ["id"]
    assert read(path)[1].words == 2560  # Rounded up, so not even the longest record's length shows.
    with pytest.raises(InputError, match='no column "nope"'):
        read(path, view=["nope"])


def tags(seed, count):
    return np.random.default_rng(seed).integers(0, 2**64, (count, 2), np.uint64)


@pytest.mark.parametrize("misses", [0, 1, 300, 799, 800, 5000])
def test_misses_never_collide_and_always_repeat(misses):
    hits, own = np.arange(0, 1000, 5), tags(1, misses)
    asked = with_dummies(hits, own, 1000)
    assert len(set(asked)) == len(asked) == min(1000, 200 + misses)
    assert set(hits) <= set(asked) and (np.sort(asked) == asked).all()
    assert (with_dummies(hits[::-1], own[::-1], 1000) == asked).all()


def test_dummies_are_uniform_and_not_clustered():
    none = np.empty(0, np.int64)
    counts = np.bincount([with_dummies(none, tag[None], 20)[0] for tag in tags(2, 2000)], minlength=20)
    assert ((counts - 100) ** 2 / 100).sum() < 50
    asked = with_dummies(none, tags(3, 50_000), 100_000)
    assert abs((np.diff(asked) == 1).mean() - 0.5) < 0.01


def test_growth_or_a_larger_cover_never_narrows_the_buckets(tmp_path):
    ledger = Ledger(tmp_path / "ledger")
    steps = [(6400, 100), (640_000, 100), (640_000, 200), (1600, 100), (640_000, 100), (640_000, 1)]
    assert [covers.pinned_bits(ledger, "bureau", *step) for step in steps] == [6, 6, 6, 4, 4, 15]
    ledger.close()


def test_nested_arrays_cannot_announce_a_huge_cell():
    array = Column(name="", type="Array", sizes=[1 << 15], inner=1)
    with pytest.raises(ProtocolError):
        columns.unpack(b"\x91\xc0", [array, array, array, Column(name="", type="Int64")])
