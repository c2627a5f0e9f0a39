"""The sealed flow against real, long-running services: what comes out, and what each party gets to see."""

from types import SimpleNamespace

import msgpack
import numpy as np
import polars as pl
import pytest

from protocols.blocks import shares
from protocols.blocks.shares import StoredJoin
from protocols.crypto import curve
from protocols.join.opening import open_join
from protocols.join.sealed import client as sealed
from run_party import CATALOG
from runtime.errors import AbortedError
from runtime.store.rowfile import read_rows
from runtime.store.store import Item
from tests.support.hosts import Hosts
from tests.support.joins import assert_joined, assert_same_rows, join_folder, random_tables, run_join
from tests.support.tapped import install_tap
from tests.support.views import array, assert_unrelated, encoded, field, outline, positions_in, streams

SIDES = ("provider", "client")
PARTIES = ("provider", "cloud", "client")
BASE, CLIENT = random_tables(7, 900, 300, 200)
COMMON = BASE.join(CLIENT, on="id", how="semi", maintain_order="left")
CHANGED, DELETED = COMMON.head(100).with_columns(pl.col("account") + 1), COMMON.tail(5)
PROVIDER = BASE.update(CHANGED, on="id").join(DELETED, on="id", how="anti")
NOISED = "privacy.epsilon=5"


def session(world, source=None, *overrides):
    """One session, with all that each party received."""
    for name in PARTIES:
        world.hosts.view(name)
    stored = run_join(world.hosts, source, *overrides)
    return SimpleNamespace(
        stored=stored,
        opened=open_join(world.folder, CATALOG),
        **{name: world.hosts.view(name) for name in PARTIES},
    )


def ids_alone(ids):
    return pl.DataFrame({"id": ids}), "data.label=null"


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A base, a delta with changes and deletions, and two sessions on the same input."""
    folder = join_folder(tmp_path_factory.mktemp("views"), BASE, CLIENT)
    with Hosts(folder, tap=True) as hosts, pytest.MonkeyPatch.context() as patch:
        install_tap(folder / "client.tap", patch.setattr)
        hosts.start("cloud"), hosts.start("provider")
        hosts.wait_until("provider", "published")
        PROVIDER.write_csv(folder / "provider.csv")
        hosts.run("provider", command="publish")
        layers = sorted(
            map(Item.read, folder.glob("state/provider/items/versions/join/*")), key=lambda own: own.created
        )
        world = SimpleNamespace(
            folder=folder,
            hosts=hosts,
            uploads=hosts.view("cloud"),
            keys=[own.document["key"] for own in layers],
        )
        world.sessions = [session(world) for _ in range(2)]
        yield world


def shares_of(world, party, join):
    partner = "provider" if party == "client" else "client"
    return StoredJoin(Item.read(world.folder / "state" / party / "items" / "joins" / partner / join.id))


def opened_part(world, join, side, part):
    first, second = (
        read_rows(shares.file_of(shares_of(world, party, join).item.path, side, part)) for party in SIDES
    )
    return first + second


def test_the_delta_wins_and_a_deletion_is_no_match(world):
    assert_same_rows(world.sessions[0].opened, PROVIDER.join(CLIENT, on="id").drop("id"))
    assert world.sessions[0].stored.matches == 195


def test_nothing_received_logged_or_stored_by_another_holds_an_id_or_a_value(world):
    BASE.write_csv(world.folder / "base.csv")
    (provider_ids, provider_cells), (client_ids, client_cells) = (
        encoded(world.folder / name, label, binned=True)
        for name, label in (("base.csv", None), ("client.csv", "bad"))
    )
    texts = [*BASE["id"], *CLIENT["id"], *BASE["account"], *CLIENT["loan"]]
    secrets = [str(text).encode() for text in texts] + [int(text).to_bytes(8, "little") for text in texts]
    secrets += [cell.tobytes() for cell in (*provider_cells[:, 0], *client_cells[:, 0]) if cell]
    secrets += [point.tobytes() for point in curve.hash_to_points(client_ids)]
    secrets += [
        *world.keys,
        *(point.tobytes() for key in world.keys for point in curve.blind(provider_ids, key)),
    ]
    views = [world.uploads, *(getattr(one, name) for one in world.sessions for name in PARTIES)]
    # The provider keeps its own data and keys. All else that anyone stores is searched.
    paths = [
        path
        for path in (*world.folder.glob("state/**/*"), *world.folder.glob("*.log"))
        if "versions" not in path.parts
    ]
    everything = b"".join(
        [*map(msgpack.packb, views), *(path.read_bytes() for path in paths if path.is_file())]
    )
    assert len(everything) > 100_000
    assert [secret for secret in secrets if secret in everything] == []


def test_each_layer_has_its_own_key_and_an_order_that_is_not_the_files(world):
    base, delta = streams(world.uploads, "LayerRows", np.uint64)
    assert len(set(world.keys)) == 2 and not set(base[:, 0]) & set(delta[:, 0])
    lines = positions_in(base[:, :2], curve.tag_ids([own.encode() for own in BASE["id"]], world.keys[0]))
    assert sorted(lines) == list(range(900))
    assert_unrelated(lines, range(900))
    assert len(np.unique(base[:, 2:])) == base[:, 2:].size  # Even the word for presence is under its pad.
    assert (len(delta), (delta[:, 2:] == 0).all(axis=1).sum()) == (128, 5)


def test_two_sessions_share_no_share_no_mask_and_no_order(world):
    first, second = world.sessions
    for party in SIDES:
        for side in SIDES:
            for part in ("", shares.PRESENT):
                one, other = (
                    read_rows(shares.file_of(shares_of(world, party, own.stored).item.path, side, part))
                    for own in world.sessions
                )
                assert len(np.unique([one, other])) == 2 * one.size
    for view, name in (("cloud", "MaskedSlots"), ("provider", "Remainder")):
        words = np.concatenate(
            [own.ravel() for one in world.sessions for own in streams(getattr(one, view), name, np.uint64)]
        )
        assert len(np.unique(words)) == len(words)
    assert_unrelated(first.opened["loan"].rank(), second.opened["loan"].rank())
    assert (
        positions_in(*(array(one.provider, "BlindedIds", np.uint8) for one in world.sessions)) == -1
    ).all()


def test_the_provider_cannot_unmask_a_value_although_it_has_the_seeds(world):
    """Without the client's share, each remainder plus its mask would be the value itself."""
    one = world.sessions[0]
    for side in SIDES:
        present = read_rows(
            shares.file_of(shares_of(world, "provider", one.stored).item.path, side, shares.PRESENT)
        )
        assert present.min() > 1 and (opened_part(world, one.stored, side, shares.PRESENT) == 1).all()
    assert {kind for _, kind, _ in one.cloud} & {"MaskSeeds"} == set()
    assert {kind for sender, kind, _ in one.client if sender == "cloud"} == {
        "Terms",
        "Layers",
        "Outcome",
        "ShareSeed",
    }


def test_the_cloud_cannot_tie_a_tag_to_a_line_of_the_clients_file(world):
    tags = curve.tag_ids(encoded(world.folder / "client.csv")[0], world.keys[0])
    assert_unrelated(positions_in(array(world.sessions[0].cloud, "Tags", np.uint64)[:, 0], tags), range(300))


def test_picked_slots_say_nothing_of_ids_or_of_each_other(world):
    one = world.sessions[0]
    orders, picks = streams(one.cloud, "SlotOrder", np.uint32), streams(one.provider, "Picked", np.uint32)
    numbers = orders[0][picks[0]]
    assert (orders[1][picks[1]] // 2 == numbers).all()  # Only the cloud and the client can tell.
    for picked in picks:
        assert len(set(picked)) == 195
        assert_unrelated(picked, numbers)
        assert_unrelated(picked, range(195))
    assert_unrelated(*picks)
    assert_unrelated(numbers, range(195))


def test_the_provider_cannot_tell_a_hit_in_the_delta_from_one_in_the_base(world):
    untouched = PROVIDER.join(CHANGED, on="id", how="anti")["id"][:100]
    in_delta, in_base = (session(world, *ids_alone(ids)) for ids in (CHANGED["id"], untouched))
    assert outline(in_delta.provider) == outline(in_base.provider)
    for one in (in_delta, in_base):
        picked = streams(one.provider, "Picked", np.uint32)[1]
        # Of 200 slots, half are each layer's. Unshuffled, a layer would be every other slot.
        assert 20 < (picked < 100).sum() < 80 and 20 < (picked % 2).sum() < 80


def test_with_keep_all_nobody_but_the_cloud_sees_which_rows_found_a_record(world):
    held, lacking = (
        session(world, *ids_alone([*PROVIDER["id"][:count], *map(str, range(200 - count))]), "join.keep=all")
        for count in (190, 10)
    )
    for name in ("client", "provider"):
        assert outline(getattr(held, name)) == outline(getattr(lacking, name))
    picked = streams(lacking.provider, "Picked", np.uint32)[1]
    assert len(set(picked)) == 200 and 230 < picked.mean() < 370


def test_keep_all_is_the_left_join_and_zeros_read_as_no_record(world):
    one = session(world, None, "join.keep=all")
    expected = CLIENT.join(PROVIDER.with_columns(found=True), on="id", how="left").drop("id")
    assert_same_rows(one.opened, expected.with_columns(pl.col("found").fill_null(False)))
    found, cells, bins = (
        opened_part(world, one.stored, "provider", part) for part in (shares.PRESENT, "", shares.BINS)
    )
    found = found[:, 0] == 1
    assert (one.stored.rows, one.stored.matches, found.sum()) == (300, 195, 195)
    assert not cells[~found].any() and not bins[~found].any() and bins[found].all()
    accounts = one.opened["account"].to_numpy()[found]
    ordered = bins[found, 0][np.argsort(accounts)].astype(int)
    assert (np.diff(ordered) >= 0).all() and len(set(ordered)) > 10 and ordered.max() < 32


def test_fillers_hide_the_count_weigh_nothing_and_are_dropped_by_open(world):
    ones = [session(world, None, NOISED) for _ in range(8)]
    assert len({one.stored.rows for one in ones}) > 1
    for one in ones:
        assert 195 <= one.stored.rows <= 255 and one.stored.matches == one.stored.rows - 30
        assert field(one.provider, "Outcome", "noised_matches") == {"provider": one.stored.rows}
        assert_same_rows(one.opened, PROVIDER.join(CLIENT, on="id").drop("id"))
        real = opened_part(world, one.stored, "client", shares.PRESENT)[:, 0] == 1
        for side in SIDES:
            for part in ("", shares.PRESENT, shares.BINS):
                assert not opened_part(world, one.stored, side, part)[~real].any()
        assert np.flatnonzero(~real).min() < 150
        assert all(
            len(set(picked)) == one.stored.rows for picked in streams(one.provider, "Picked", np.uint32)
        )


@pytest.mark.parametrize("seed", range(5))
def test_random_batches_open_to_the_plaintext_join(world, seed):
    draw = np.random.default_rng(seed)
    ids = [
        *BASE["id"].sample(int(draw.integers(20, 900)), seed=seed),
        *(f"stranger {n}" for n in range(draw.choice([0, 1, 3000]))),
    ]
    columns = {
        f"c{index}": draw.normal(size=len(ids)) * 10.0 ** draw.integers(-3, 9) for index in range(3 * seed)
    }
    batch = pl.DataFrame({"id": ids, **columns}).sample(fraction=1, shuffle=True, seed=seed)
    run_join(world.hosts, batch, "data.label=null")
    assert_joined(world.folder, PROVIDER, batch)


@pytest.mark.parametrize(
    ("common", "settings", "minimum"),
    [(0, [], 10), (9, [], 10), (0, [NOISED], 25), (9, ["join.keep=all"], 10)],
)
def test_too_few_matches_are_not_counted_out(world, common, settings, minimum):
    with pytest.raises(AbortedError, match=rf"fewer than {minimum} ids are common.*leading zeros") as caught:
        session(
            world, *ids_alone([*PROVIDER["id"][:common], *DELETED["id"], *map(str, range(30))]), *settings
        )
    assert "9" not in str(caught.value)
    assert [message for sender, message, _ in world.hosts.view("provider") if sender == "cloud"] == [
        "Terms",
        "Ready",
    ]


def test_a_repeated_tag_is_refused(world, monkeypatch):
    blind = curve.blind
    monkeypatch.setattr(
        curve, "blind", lambda ids, scalar: blind([PROVIDER["id"][0].encode()] * len(ids), scalar)
    )
    with pytest.raises(AbortedError, match="one tag twice"):
        run_join(world.hosts)


def test_more_tags_than_were_charged_are_refused(world, monkeypatch):
    receive = sealed.oprf.receive_answer

    async def with_one_more(*arguments):
        points, tags = await receive(*arguments)
        return points, np.r_[tags, tags[:1] + 1]

    monkeypatch.setattr(sealed.oprf, "receive_answer", with_one_more)
    with pytest.raises(AbortedError, match=r"Tags from client does not add up to shape \(300, 2, 2\)"):
        run_join(world.hosts)


def test_a_slot_cannot_hold_two_entries(world, monkeypatch):
    monkeypatch.setattr(sealed, "random_permutation", lambda count: np.arange(count).clip(1))
    with pytest.raises(AbortedError, match="each entry once"):
        run_join(world.hosts)
