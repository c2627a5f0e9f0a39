"""The shuffled flow against real, long-running services: what comes out, and what each party gets to see."""

import dataclasses
from types import SimpleNamespace

import msgpack
import numpy as np
import polars
import pytest

from protocols.blocks import shares
from protocols.crypto import curve
from protocols.join.opening import open_join
from protocols.join.sealed import client as sealed
from protocols.tables.ids.normal_form import normalise_id
from protocols.tables.settings import DataSettings
from run_party import CATALOG
from runtime.errors import AbortedError
from runtime.store.rowfile import read_rows
from runtime.store.store import Item
from tests.support.hosts import Hosts, editing
from tests.support.joins import assert_joined, join_folder, random_tables, run_join
from tests.support.tapped import install_tap
from tests.support.views import array, assert_unrelated, encoded, field, positions_in

SIDES = ("provider", "client")
PARTIES = ("provider", "cloud", "client")


@pytest.fixture(scope="module", params=["cloud", "client"])
def world(request, tmp_path_factory):
    """A prepared version and two sessions on the same input, with all that each party received."""
    provider, client = random_tables(7, 600, 300, 200)
    folder = join_folder(tmp_path_factory.mktemp("views"), provider, client)
    with editing(folder / "provider.yaml") as config:
        config["join"] = {"candidate_filter": request.param}
    with editing(folder / "client.yaml") as config:
        config["join"] = {"flow": "shuffled"}
    with Hosts(folder, tap=True) as hosts:
        hosts.start("cloud"), hosts.start("provider")
        hosts.wait_until("provider", "published")
        prepare, sessions = {name: hosts.view(name) for name in PARTIES[:2]}, []
        with pytest.MonkeyPatch.context() as patch:
            install_tap(folder / "client.tap", patch.setattr)
            for _ in range(2):
                stored = run_join(hosts)
                views = {name: hosts.view(name) for name in PARTIES}
                sessions.append(SimpleNamespace(stored=stored, opened=open_join(folder, CATALOG), **views))
        [version] = [Item.read(path) for path in folder.glob("state/provider/items/versions/join/*")]
        yield SimpleNamespace(**locals(), place=request.param, key=version.document["key"])


def test_nothing_received_logged_or_stored_holds_an_id_or_a_value(world):
    _, provider_cells = encoded(world.folder / "provider.csv")
    _, client_cells = encoded(world.folder / "client.csv", "bad")
    texts = [*world.provider["id"], *world.client["id"], *world.provider["account"], *world.client["loan"]]
    secrets = [str(text).encode() for text in texts] + [int(text).to_bytes(8, "little") for text in texts]
    secrets += [cell.tobytes() for cell in (*provider_cells[:, 0], *client_cells[:, 0])]
    secrets += [point.tobytes() for point in curve.hash_to_points(encoded(world.folder / "client.csv")[0])]
    views = [*world.prepare.values(), *(getattr(one, name) for one in world.sessions for name in PARTIES)]
    seen = [msgpack.packb(view) for view in views]
    seen += [
        path.read_bytes()
        for path in (*world.folder.glob("state/**/*"), *world.folder.glob("*.log"))
        if path.is_file() and not path.match("provider/items/versions/data/*/*")  # Its own table.
    ]
    everything = b"".join(seen)
    assert len(everything) > 100_000
    assert [secret for secret in secrets if secret in everything] == []


def test_two_sessions_share_no_share_and_no_order(world):
    first, second = world.sessions
    for party, partner in (("client", "provider"), ("provider", "client")):
        for side in SIDES:
            folder = world.folder / "state" / party / "items" / "joins" / partner
            one, other = (
                read_rows(shares.file_of(folder / session.stored.id, side)) for session in world.sessions
            )
            assert len(np.unique([one, other])) == 2 * one.size
    assert sorted(first.opened["loan"]) == sorted(second.opened["loan"])
    assert_unrelated(first.opened["loan"].rank(), second.opened["loan"].rank())
    assert (
        positions_in(*(array(one.provider, "BlindedIds", np.uint8) for one in world.sessions)) == -1
    ).all()


def test_the_cloud_cannot_tie_a_tag_to_a_line_of_the_providers_file(world):
    tags = curve.tag_ids(encoded(world.folder / "provider.csv")[0], world.key)
    lines = positions_in(array(world.prepare["cloud"], "RowTags", np.uint64), tags)
    assert sorted(lines) == list(range(600))
    assert_unrelated(lines, range(600))


def test_the_provider_cannot_tie_a_matched_position_to_one_of_its_rows(world):
    session, sent_tags = world.sessions[0], array(world.prepare["cloud"], "RowTags", np.uint64)
    ids = dict(world.provider.select("account", "id").iter_rows())
    matched = [normalise_id([ids[account]], DataSettings(id=["id"])) for account in session.opened["account"]]
    before_shuffle = positions_in(curve.tag_ids(matched, world.key), sent_tags)
    assert before_shuffle.min() >= 0
    assert_unrelated(array(session.provider, "Pairs", np.uint32)[:, 0], before_shuffle)


def test_the_order_of_the_matches_follows_neither_table(world):
    pairs = array(world.sessions[0].provider, "Pairs", np.uint32)
    assert_unrelated(pairs[:, 0], range(200))
    assert_unrelated(pairs[:, 1], range(200))


def test_the_provider_cannot_tie_a_blinded_id_to_a_line_of_the_clients_file(world):
    if world.place == "client":
        pytest.skip("only the cloud's view holds the unblinder that this check needs")
    session, (ids, _) = world.sessions[0], encoded(world.folder / "client.csv")
    twice = curve.blind_again(array(session.provider, "BlindedIds", np.uint8), world.key)
    tags = curve.tag_blinded(twice, field(session.cloud, "Unblinder", "scalar"))
    assert_unrelated(positions_in(tags, curve.tag_ids(ids, world.key)), range(300))


def test_the_client_cannot_tie_a_query_position_to_an_id_that_it_sent(world):
    session = world.sessions[0]
    twice = curve.blind_again(array(session.provider, "BlindedIds", np.uint8), world.key)
    passed_on = positions_in(array(getattr(session, world.place), "TwiceBlindedIds", np.uint8), twice)
    assert sorted(passed_on) == list(range(300))
    assert_unrelated(passed_on, range(300))


def test_the_filter_is_fetched_once_and_keeps_misses_from_the_cloud(world):
    first, second = ({message for _, message, _ in session.client} for session in world.sessions)
    assert ("Filter" in first, "Filter" in second) == (world.place == "client", False)
    if world.place == "client":
        assert 200 <= len(array(world.sessions[0].cloud, "Candidates", np.uint64)) < 215


@pytest.mark.parametrize("seed", range(6))
def test_random_batches_open_to_the_plaintext_join(world, seed):
    draw = np.random.default_rng(seed)
    common, strangers = int(draw.integers(10, 600)), int(draw.choice([0, 1, 50, 3000]))
    ids = [*world.provider["id"].sample(common, seed=seed), *(f"stranger {n}" for n in range(strangers))]
    columns = {
        f"c{index}": draw.normal(size=len(ids)) * 10.0 ** draw.integers(-3, 9) for index in range(seed)
    }
    batch = polars.DataFrame({"id": ids, **columns}).sample(fraction=1, shuffle=True, seed=seed)
    assert run_join(world.hosts, batch, "data.label=null").matches == common
    assert_joined(world.folder, world.provider, batch)


@pytest.mark.parametrize("common", [0, 9])
def test_too_few_matches_are_not_counted_out(world, common):
    batch = polars.DataFrame({"id": [*world.provider["id"][:common], *map(str, range(30))]})
    world.hosts.view("provider")
    with pytest.raises(AbortedError, match=r"fewer than 10 ids are common.*leading zeros") as caught:
        run_join(world.hosts, batch, "data.label=null")
    assert "9" not in str(caught.value)
    assert [message for sender, message, _ in world.hosts.view("provider") if sender == "cloud"] == ["Ready"]


def test_repeating_an_id_does_not_get_past_min_matches(world, monkeypatch):
    one = normalise_id([world.provider["id"][0]], DataSettings(id=["id"]))
    blind = curve.blind
    monkeypatch.setattr(curve, "blind", lambda ids, scalar: blind([one] * len(ids), scalar))
    with pytest.raises(AbortedError, match="fewer than 10"):
        run_join(world.hosts)


def test_a_twist_point_ends_the_session(world, monkeypatch):
    monkeypatch.setattr(
        curve, "blind", lambda ids, _scalar: np.eye(1, 32, dtype=np.uint8).repeat(len(ids), 0) * 2
    )
    with pytest.raises(AbortedError, match="client sent a point that is off the curve"):
        run_join(world.hosts)


def test_another_normalisation_is_refused_in_the_handshake(world):
    with pytest.raises(
        AbortedError, match=r'"data\.id_case" differs: auto at the provider, keep at the client'
    ):
        run_join(world.hosts, None, "data.id_case=keep")


def test_the_client_must_choose_this_flow_too(world, monkeypatch):
    with pytest.raises(
        AbortedError, match=r'"join\.flow" differs: shuffled at the provider, sealed at the client'
    ):
        run_join(world.hosts, None, "join.flow=sealed")
    monkeypatch.setattr(sealed, "SESSION", dataclasses.replace(sealed.SESSION, terms=lambda _config: {}))
    with pytest.raises(AbortedError, match=r"its join\.flow is not sealed"):
        run_join(world.hosts, None, "join.flow=sealed")
