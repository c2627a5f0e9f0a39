"""`overlap` against real services: the count, the guards, and what each party gets to see."""

import asyncio

import numpy as np
import polars
import pytest

import blindjoin
from protocols.crypto import curve
from protocols.overlap import client
from run_party import CATALOG
from runtime import logs
from runtime.sim.experiments import trials
from runtime.sim.experiments.design import Point
from tests.support.hosts import Hosts, editing

HELD = [f"{number:05}" for number in range(600)]
STRANGERS = [f"x{number}" for number in range(200)]
PARTIES = ("provider", "cloud", "client")


def write_ids(path, ids):
    polars.DataFrame({"id": ids, "note": range(len(ids))}).write_csv(path)
    return path


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("overlap")
    provider = write_ids(folder / "provider.csv", [*HELD, HELD[0], ""])
    inputs = "--provider", provider, "--client", write_ids(folder / "client.csv", HELD), "--id", "id"
    blindjoin.init("overlap", folder, *inputs, "--exact")
    with editing(folder / "provider.yaml") as config:
        config["policy"]["client"]["overlap"]["ids"] = 5000
    with Hosts(folder, tap=True) as hosts:
        hosts.start("cloud")
        hosts.start("provider")
        yield hosts


def ask(hosts, ids):
    """The client's note of a session, and each party's view of it."""
    write_ids(hosts.folder / "client.csv", ids)
    hosts.run("client")
    return hosts.report("client")["steps"]["overlap"], {name: hosts.view(name) for name in PARTIES}


def rows(view, name):
    """The rows of a streamed array, as bytes."""
    chunks = [array for _, message, fields in view if message == name for array in fields.values()]
    return [
        row.tobytes() for shape, data in chunks for row in np.frombuffer(data, "u1").reshape(shape[0], -1)
    ]


def tags(view):
    """The client's and the provider's, as the cloud has them."""
    [unblinder] = [fields["scalar"] for _, message, fields in view if message == "Unblinder"]
    points = np.frombuffer(b"".join(rows(view, "TwiceBlindedIds")), np.uint8).reshape(-1, 32)
    return [tag.tobytes() for tag in curve.tag_blinded(points, unblinder)], rows(view, "ProviderTags")


def test_the_count_is_that_of_plain_text(hosts):
    note, _ = ask(hosts, [*HELD[:37], HELD[0], f" {HELD[1]} ", "", "599", *STRANGERS])
    assert (note["common"], note["ids"], note["result"]) == (37, 238, "37 of 238 ids in common")


@pytest.mark.parametrize(("common", "told"), [(0, None), (9, None), (10, 10)])
def test_the_client_gets_only_a_count_and_none_below_the_minimum(hosts, common, told):
    note, views = ask(hosts, HELD[:common] + STRANGERS)
    assert note["common"] == told
    assert [seen for seen in views["client"] if seen[2]] == [
        ("provider", "Level", {"epsilon": None}),
        ("cloud", "Common", {"ids": told, "minimum": 10}),
    ]


def test_repeats_share_nothing_and_positions_mean_nothing(hosts):
    (_, first), (_, second) = (ask(hosts, HELD[:100] + STRANGERS) for _ in range(2))
    assert {message for _, message, fields in first["provider"] if fields} == {"Batch", "BlindedIds"}
    assert len({*rows(first["provider"], "BlindedIds"), *rows(second["provider"], "BlindedIds")}) == 600
    asked, held = tags(first["cloud"])
    assert {*asked, *held}.isdisjoint(tag for side in tags(second["cloud"]) for tag in side)
    for side in (asked, held):  # In both files, the matches are the first hundred rows.
        matches = [position for position, tag in enumerate(side) if tag in set(asked) & set(held)]
        assert len(matches) == 100
        assert sum(position < 100 for position in matches) < 70


def test_repeating_an_id_does_not_reach_the_minimum(hosts, monkeypatch):
    honest = client.own_ids
    monkeypatch.setattr(client, "own_ids", lambda *given: (honest(*given)[0].gather([0] * 50), []))
    assert blindjoin.run(hosts.config("client"), {"id": HELD})["steps"]["overlap"]["common"] is None
    for name in PARTIES[:2]:
        hosts.view(name)


def test_a_batch_over_the_quota_is_refused_before_the_cloud_gets_a_point(hosts):
    write_ids(hosts.folder / "client.csv", [str(number) for number in range(5001)])
    assert "quota" in hosts.run("client", status=1).stderr
    assert not rows(hosts.view("cloud"), "TwiceBlindedIds")
    hosts.view("provider")


@pytest.mark.parametrize(("key", "most"), [("batch_ids", 236), ("table_rows", 599)])
def test_the_cloud_bounds_the_tags_of_either_side(hosts, key, most):
    def limit(limits):
        with editing(hosts.config("cloud")) as config:
            config["limits"] = limits
        hosts.run("cloud", command="publish")

    write_ids(hosts.folder / "client.csv", HELD[:237])
    limit({key: most})
    said = hosts.run("client", status=None).stderr
    limit({})
    assert "the cloud refused" in said and f"limits.{key}" in said
    assert not rows(hosts.view("cloud"), "ProviderTags")
    for name in ("provider", "client"):
        hosts.view(name)


def test_a_table_without_ids_is_named(hosts):
    write_ids(hosts.folder / "client.csv", ["", "NA"])
    assert "client.csv: no row has an id" in hosts.run("client", status=2).stderr


def test_a_simulation_names_the_fault_in_the_providers_file(tmp_path):
    trials.set_up("overlap", Point(rows=50, batch=50), tmp_path, CATALOG)
    with pytest.raises(blindjoin.BlindjoinError, match='no column "nope"'):
        blindjoin.simulate(tmp_path, ["provider.data.id=nope"])


def test_a_grant_of_another_job_is_not_enough(tmp_path):
    trials.set_up("overlap", Point(rows=50, batch=50), tmp_path, CATALOG)
    with pytest.raises(blindjoin.BlindjoinError, match="does not grant overlap"):
        blindjoin.simulate(
            tmp_path, ["provider.policy.client={lookup: {}}", "provider.lookup.columns.client=all"]
        )


def test_the_trial_agrees_with_plain_text(tmp_path):
    point = Point(rows=300, batch=200, overlap=0.02, exact=True, settings={"provider.overlap.minimum": 0})
    numbers = asyncio.run(trials.run_trial("overlap", point, tmp_path, CATALOG, logs.make_log()))
    assert numbers["overlap.common"] == 4
