"""Lookups against running services: results, each party's view, policy and faults."""

import asyncio
import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from protocols.lookup import client as lookup_client
from protocols.lookup import covers, steps
from protocols.lookup.api import AsyncLookup, Lookup
from run_party import CATALOG
from runtime.errors import BlindjoinError, InputError
from runtime.net import identity
from runtime.net.link import Abort
from runtime.protocol import messages
from runtime.session import hello_of, members_for
from runtime.store.rowfile import read_rows, write_rows
from runtime.store.store import new_token
from tests.support.commands import cli, simulate
from tests.support.credit import credit_table
from tests.support.hosts import Hosts, editing, wait_for
from tests.support.joins import init, party_of

HELD = [f"{number:018d}" for number in range(7, 7 + 13 * 2000, 13)]
ABSENT = [f"absent-{number:011d}" for number in range(3000)]
NOTES = ['a, "quoted"\nline', "漢字 عربي", None, "x" * 3000, "=cmd|' /C calc'!A0", " 007.50 "]
TABLE = pl.DataFrame(
    {
        "id": [*HELD, HELD[0], HELD[5], HELD[0]],
        "note": [*NOTES, *(f"note-{number:06d}" for number in range(1997))],
        "secret": [f"secret-{number:06d}" for number in range(2003)],
    }
)


def expected(ids, table=TABLE):
    return (
        pl.DataFrame({"id": ids})
        .unique(maintain_order=True)
        .join(table, on="id", maintain_order="left_right")
    )


def make(folder, table=TABLE):
    table.write_csv(folder / "provider.csv")
    pl.DataFrame({"id": [HELD[4], ABSENT[0], HELD[0], None, HELD[4]], "other": 1}).write_csv(
        folder / "own.csv"
    )
    init(
        "lookup", folder, "--provider", folder / "provider.csv", "--client", folder / "own.csv", "--id", "id"
    )
    identity.generate("narrow", folder / "narrow.crt", folder / "narrow.key")
    with editing(folder / "provider.yaml") as provider, editing(folder / "cloud.yaml") as cloud:
        provider["peers"]["narrow"] = cloud["peers"]["narrow"] = {
            "role": "client",
            "certificate": "narrow.crt",
        }
        provider["policy"]["narrow"] = {"lookup": {"ids": 10}}
        provider["lookup"]["columns"]["narrow"] = ["NOTE"]
    with editing(shutil.copy(folder / "client.yaml", folder / "narrow.yaml")) as config:
        config["identity"] = {"certificate": "narrow.crt", "key": "narrow.key"}
    hosts = Hosts(folder, tap=True)
    hosts.start("cloud", "limits.drain_s=0"), hosts.start("provider", "limits.drain_s=0")
    return hosts


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with make(tmp_path_factory.mktemp("lookup")) as running:
        yield running


@pytest.fixture
def own_hosts(tmp_path):
    with make(tmp_path, TABLE.tail(300)) as running:
        yield running


def connect(hosts, cover="all", name="client"):
    return Lookup(hosts.config(name), CATALOG, [f"lookup.cover={cover}"])


def arrays(view, name, dtype=np.uint32):
    return np.concatenate(
        [np.frombuffer([*fields.values()][-1][1], dtype) for _, kind, fields in view if kind == name]
    )


def views(hosts, ids, cover="all"):
    """What provider and cloud receive of one query."""
    with connect(hosts, cover) as lookup:
        lookup.fetch([HELD[1]])
        hosts.view("provider"), hosts.view("cloud")
        lookup.fetch(ids)
        return hosts.view("provider"), hosts.view("cloud")


def shapes(view):
    return [
        (sender, kind, {key: value[0] if isinstance(value, list) else value for key, value in fields.items()})
        for sender, kind, fields in view
    ]


def stored(hosts, name):
    return b"".join(
        path.read_bytes() for path in (hosts.folder / "state" / name).rglob("*") if path.is_file()
    )


@pytest.mark.parametrize("cover", ["all", 1, 100, 10**6])
def test_rows_equal_a_plaintext_filter(hosts, cover):
    with connect(hosts, cover) as lookup:
        for ids in ([HELD[3]], HELD[9::-1] + ABSENT[:5] + HELD[:2], ABSENT[:1], HELD[::2] + ABSENT):
            rows, misses = lookup.fetch(ids)
            assert rows.equals(expected(ids)) and misses == [own for own in ids if own[0] == "a"]
        rows, misses = lookup.fetch([f" {HELD[1]} ", "", None])
        assert rows.equals(expected([HELD[1]])) and misses == ["", None]
        assert lookup.fetch([]).rows.schema == TABLE.schema


def test_the_job_writes_rows_and_misses(hosts):
    hosts.run("client"), hosts.run("client", "lookup.format=parquet")
    out = hosts.folder / "out" / "client"
    assert pl.read_parquet(out / "rows.parquet").equals(expected([HELD[4], HELD[0]]))
    notes = pl.read_csv(out / "rows.csv", infer_schema=False)["note"].to_list()
    assert notes == ["'" + NOTES[4], NOTES[0], "note-001994", "note-001996"]
    assert pl.read_parquet(out / "rows_missed.parquet")["id"].to_list() == [ABSENT[0], None]
    step = json.loads((out / "report.json").read_text())["steps"]["lookup"]
    assert [step[key] for key in ("ids", "found", "misses", "rows")] == [3, 2, 2, 4]


def test_ids_from_the_command_line(hosts):
    done = hosts.run("client", command="lookup", arguments=[ABSENT[1], HELD[1]])
    assert done.stdout == f"id,note,secret\n{HELD[1]},{NOTES[1]},secret-000001\n"
    assert "1 of 2 ids found; not found: number 1" in done.stderr and ABSENT[1] not in done.stderr


def test_threads_and_tasks_share_a_link(hosts):
    with connect(hosts) as lookup, ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lookup.fetch, HELD[10:50]))
    assert pl.concat(result.rows for result in results).equals(expected(HELD[10:50]))
    with pytest.raises(InputError, match="closed"):
        lookup.fetch(HELD[0])

    async def main():
        async with AsyncLookup(hosts.config("client"), CATALOG) as lookup:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(lookup.fetch(ABSENT), 0.02)
            return await asyncio.gather(*map(lookup.fetch, HELD[10:20]))

    assert pl.concat(result.rows for result in asyncio.run(main())).equals(expected(HELD[10:20]))


def test_a_client_sees_only_its_columns_under_its_own_key_and_within_its_quota(hosts):
    with connect(hosts, name="narrow") as lookup, connect(hosts):
        assert lookup.fetch(HELD[:6] * 2).rows.equals(expected(HELD[:6]).drop("secret"))
        with pytest.raises(BlindjoinError, match="quota of 10 ids a month has 4 left, not 5"):
            lookup.fetch(ABSENT[:5])
        assert lookup.fetch(ABSENT[:4]).misses == ABSENT[:4]
    first, second = (
        set(read_rows(next((hosts.folder / "state" / name).rglob("index.rows")))[:, 0])
        for name in ("client", "narrow")
    )
    assert len(first) == 2000 and not first & second


def test_a_client_that_never_dials_the_cloud_delays_nobody(hosts):
    async def main():
        async with party_of(hosts, "client") as party:
            hello = hello_of(party, steps.SESSION, new_token(), members_for(party, steps.SESSION))
            raw = await party.dialer.dial(party.config, party.trust, "provider", hello)
            await raw.next_message(), await raw.next_message()  # Columns and Offers.
            await raw.send(messages.pack(["Wanted", 1, {"first_rows": [None]}]))
            await raw.send(messages.pack(["CoverChoice", 1, {"bits": None}]))
            async with AsyncLookup(hosts.config("client"), CATALOG) as lookup:
                assert (await lookup.fetch([HELD[1]])).rows.equals(expected([HELD[1]]))
            await raw.close(Abort(origin="client", reason="still stalling", refused=False, stale=False))

    asyncio.run(main())
    wait_for(lambda: "still stalling" in hosts.log("provider"), "the stalled session to have lasted", 20)


def test_the_provider_sees_the_same_for_hits_and_misses(hosts):
    hit, again, miss = (views(hosts, ids)[0] for ids in (HELD[:50], HELD[:50] * 2, ABSENT[:50]))
    assert shapes(hit) == shapes(again) == shapes(miss)
    points = np.concatenate([arrays(view, "Query", "V32") for view in (hit, again, miss)])
    assert len(set(points.tolist())) == 150


def test_the_cloud_cannot_tell_a_miss_by_count_order_or_repetition(hosts):
    for ids in (HELD[:900], ABSENT[:900], HELD[:450] + ABSENT[:450]):
        first, second = views(hosts, ids)[1], views(hosts, ids[::-1])[1]
        assert first == second
        asked = arrays(first, "Asked").astype(int)
        assert len(asked) == 900 and (np.diff(asked) > 0).all()
        assert abs(asked.mean() - 1000) < 100


def test_a_cover_is_stable_for_the_provider_and_fresh_for_the_cloud(hosts):
    for own in (HELD[20], ABSENT[20]):
        (first, cloud), (second, cloud_again) = views(hosts, [own], 100), views(hosts, [own], 100)
        bucket = covers.hashes_of([own.encode()]) >> 28
        assert arrays(first, "Buckets") == arrays(second, "Buckets") == bucket
        words = [set(arrays(view, "Records", np.uint64).tolist()) for view in (cloud, cloud_again)]
        assert not words[0] & words[1]
    seen = [views(hosts, [own], 100)[1] for own in [HELD[20]] * 4 + ABSENT[:4]]
    assert all(shapes(view) == shapes(seen[0]) for view in seen)
    assert len({int(arrays(view, "Asked")[0]) for view in seen[:4]}) > 1


def test_no_id_value_or_tag_reaches_the_cloud(hosts):
    with connect(hosts) as lookup:
        lookup.fetch(HELD[:5] + ABSENT[:5])
    tag = read_rows(next((hosts.folder / "state" / "client").rglob("index.rows")))[0].tobytes()
    logs = (hosts.log("cloud") + hosts.log("provider")).encode()
    for data in (
        stored(hosts, "cloud") + (hosts.folder / "cloud.tap").read_bytes(),
        stored(hosts, "client"),
        logs,
    ):
        assert not any(text in data for text in (HELD[1].encode(), b"absent-", b"secret-0", b"xxxxxxxx"))
    assert tag not in stored(hosts, "cloud") and tag in stored(hosts, "client")


def test_positions_say_nothing_of_the_files_order(hosts):
    assert arrays(views(hosts, HELD[:50])[1], "Asked").max() > 1000


@pytest.mark.parametrize(
    ("asked", "error"),
    [([1, 2], "does not add up"), ([2000], "below 2000"), ([5], "a record is damaged")],
)
def test_other_positions_yield_nothing(hosts, monkeypatch, asked, error):
    def wrong(hits, _misses, _slots):
        return np.array([own + (own in hits) for own in asked], np.uint32)

    monkeypatch.setattr(lookup_client, "with_dummies", wrong)
    with connect(hosts) as lookup, pytest.raises(BlindjoinError, match=error):
        lookup.fetch([HELD[0]])


def test_an_open_link_follows_versions_restarts_and_revocation(own_hosts):
    hosts, ids, table = own_hosts, HELD[-3:], TABLE.tail(300).with_columns(note=pl.lit("new"))
    with connect(hosts) as lookup:
        assert lookup.fetch(ids).rows.equals(expected(ids)) and lookup.fetch(ids[:2]).misses == []
        table.write_csv(hosts.folder / "provider.csv")
        hosts.run("provider", command="publish", arguments=["--force"])
        from_old = 0
        while not (rows := lookup.fetch(ids).rows).equals(expected(ids, table)):
            assert rows.equals(expected(ids))
            from_old += len(ids)
        wait_for(
            lambda: len(list(hosts.folder.glob("state/client/items/tags/provider/*"))) == 1,
            "the old tags to go",
        )
        ended = wait_for(
            lambda: [e for e in hosts.events("provider", "step ended") if "ids" in e], "the audit"
        )
        assert (ended[0]["ids"], ended[0]["outcome"]) == (5 + from_old, "done")

        hosts.stop("cloud")
        shutil.rmtree(hosts.folder / "state" / "cloud")
        hosts.start("cloud")
        assert lookup.fetch(ids).rows.equals(expected(ids, table))

        with editing(hosts.config("provider")) as config:
            config["lookup"]["columns"]["client"] = []
        hosts.run("provider", command="publish")
        assert lookup.fetch(ids).rows.columns == ["id"]
        with editing(hosts.config("provider")) as config:
            del config["policy"]["client"]
        hosts.run("provider", command="publish")
        with pytest.raises(BlindjoinError, match="does not grant lookup"):
            lookup.fetch(ids)


def test_an_open_link_holds_up_neither_services_stop(own_hosts):
    """`stop` gives up after 60 s."""
    with connect(own_hosts) as lookup:
        for name in ("provider", "cloud"):
            own_hosts.stop(name, signal.SIGKILL)
            own_hosts.start(name, "limits.drain_s=600")
            assert lookup.fetch(HELD[-3:]).rows.equals(expected(HELD[-3:]))
            assert own_hosts.stop(name) == 0
            own_hosts.start(name)


def test_damage_is_an_error_or_is_mended_and_never_a_wrong_row(own_hosts):
    hosts, ids = own_hosts, HELD[-290:]
    hosts.run("client")
    for name, file in [("client", "index.rows"), ("cloud", "records.rows")]:
        path = next((hosts.folder / "state" / name / "items").rglob(file))
        data = bytearray(path.read_bytes())
        data[100] ^= 1
        path.write_bytes(data)
        with connect(hosts) as lookup:
            assert lookup.fetch(ids).rows.equals(expected(ids))
        assert (hosts.folder / "state" / name / "damaged").exists()

    path = next((hosts.folder / "state/cloud/items").rglob("records.rows"))
    swapped = np.roll(read_rows(path), 1, axis=0)
    path.unlink(), write_rows(path, swapped)
    with connect(hosts) as lookup:
        with pytest.raises(BlindjoinError, match="a record is damaged"):
            lookup.fetch(ids[:1])
        assert lookup.fetch(ABSENT[:1]).misses
    # An abort would have told the cloud that the position was a hit.
    ended = wait_for(
        lambda: [e for e in hosts.events("cloud", "step ended") if e.get("ids") == 2], "the audit"
    )
    assert ended[0]["outcome"] == "done"


def test_simulation_gives_the_cloud_the_table_only_for_cover_all(tmp_path):
    table = credit_table(infer_schema=False).sample(4000, shuffle=True, seed=1)
    (
        table.head(3000).write_csv(tmp_path / "p.csv"),
        table.tail(1200).select("AGE", "ID").write_csv(tmp_path / "c.csv"),
    )
    cli(
        "init",
        "lookup",
        tmp_path,
        "--provider",
        tmp_path / "p.csv",
        "--client",
        tmp_path / "c.csv",
        "--id",
        "ID,AGE",
    )
    for cover, reused, held in [(20, False, 0), ("all", True, 1)]:
        steps = simulate(tmp_path, f"client.lookup.cover={cover}")["steps"]
        assert (list(steps), steps["prepare"]["reused"], steps["lookup"]["misses"]) == (
            ["prepare", "lookup"],
            reused,
            1000,
        )
        assert pl.read_csv(tmp_path / "out/client/rows.csv", infer_schema=False).equals(table[2800:3000])
        assert len(list((tmp_path / "state" / "cloud").rglob("records.rows"))) == held


def test_bad_settings_are_named(hosts):
    assert "write all, or a number" in hosts.run("client", "lookup.cover=0", status=2).stderr
    done = hosts.run("provider", "lookup.columns={}", command="check", status=2)
    assert '"lookup.columns.client" is missing' in done.stdout
