"""Several providers, as long-running services: what comes out, and what each gets to see of the others."""

import itertools
import shutil
from functools import partial
from types import SimpleNamespace

import msgpack
import numpy as np
import polars as pl
import pytest

from protocols.blocks import shares
from protocols.blocks.shares import StoredJoin
from protocols.crypto import curve
from protocols.crypto.masks import AesMasks
from protocols.join.opening import open_join
from protocols.trials.samples import write_samples
from run_party import CATALOG
from runtime.config import loader
from runtime.errors import AbortedError, InputError, RefusedError
from runtime.store.rowfile import read_rows
from runtime.store.store import Item, new_token
from tests.support.commands import ROOT, cli, simulate
from tests.support.hosts import Hosts, editing, wait_for
from tests.support.joins import assert_same_rows, init, party_of, run_join
from tests.support.tapped import install_tap
from tests.support.views import array, assert_unrelated, encoded, field, outline, positions_in, streams

PROVIDERS = ("provider1", "provider2", "provider3")
SIDES = (*PROVIDERS, "client")
ROWS = 300


def tables(seed, keys):
    """A client with two kinds of id, each empty in some rows, and a provider for each of `keys`."""
    draw = np.random.default_rng(seed)
    ids = (10**17 + draw.choice(8 * 10**17, (2, 600), replace=False)).astype(str)
    people = pl.DataFrame({"id": ids[0], "phone": ids[1]})
    client = people.head(ROWS).with_columns(
        pl.when(pl.int_range(ROWS) >= 5).then("id"),
        pl.when(pl.int_range(ROWS) < ROWS - 7).then("phone"),
        loan=10**10 + draw.choice(10**9, ROWS, replace=False),
        bad=draw.permutation(ROWS) % 2,
    )
    providers = {}
    for number, key in enumerate(keys, 1):
        rows = 450 - 40 * number
        columns = {
            "score": 10**9 + draw.choice(10**9, rows, replace=False),
            f"grade{number}": draw.choice(["alpha", "beta", "gamma"], rows),
            **{f"x{number}_{index}": draw.normal(size=rows) for index in range(number)},
        }
        providers[f"provider{number}"] = people.select(key)[draw.permutation(600)[:rows]].with_columns(
            **columns
        )
    return providers, client


def set_up(folder, providers, client, exact=True):
    inputs = ["--client", folder / "client.csv", "--label", "bad"]
    client.write_csv(folder / "client.csv")
    for name, table in providers.items():
        table.write_csv(folder / f"{name}.csv")
        inputs += ["--provider", folder / f"{name}.csv", "--id", table.columns[0]]
    return init("join", folder, *inputs, exact=exact)


def left_join(providers, client):
    for name, table in providers.items():
        own = table.rename({"score": f"{name}.score"}).with_columns(pl.lit(True).alias(f"{name}.found"))
        client = client.join(own, on=table.columns[0], how="left")
    return client.drop("id", "phone").with_columns(pl.col("^.*found$").fill_null(False))


def hits(providers, client):
    return {name: left_join(providers, client)[f"{name}.found"].sum() for name in providers}


def test_a_simulation_of_five_providers_opens_to_the_left_join(tmp_path):
    providers, client = tables(5, ("phone", "id", "phone", "id", "id"))
    report = simulate(set_up(tmp_path, providers, client, exact=False))
    cli("open", tmp_path, "-o", tmp_path / "opened.parquet")
    assert_same_rows(pl.read_parquet(tmp_path / "opened.parquet"), left_join(providers, client))
    assert report["steps"]["join"]["matches"] == hits(providers, client)
    told = report["parties"]["client"]["steps"]["join"]["matches"]
    for name, count in hits(providers, client).items():
        assert report["parties"][name]["steps"]["join"]["matches"] == told[name]
        assert abs(told[name] - count) <= 30


def test_the_example_with_two_vendors_opens_to_the_left_join_under_any_names(tmp_path):
    folder = shutil.copytree(ROOT / "configs" / "providers", tmp_path / "providers")
    write_samples(folder / "data", 2000, 600)
    (folder / "telco.yaml").rename(folder / "vendor.yaml")
    matches = simulate(folder, "bank.jobs=[join]")["steps"]["join"]["matches"]
    expected = pl.read_csv(folder / "data" / "bank_c.csv")
    for name, key, theirs in (("bureau", "customer_id", "customer_id"), ("telco", "phone", "subscriber")):
        table = pl.read_csv(folder / "data" / f"{name}.csv").with_columns(pl.lit(True).alias(f"{name}.found"))
        expected = expected.join(table, left_on=key, right_on=theirs, how="left").drop(key)
        assert matches[name] == expected[f"{name}.found"].sum() > 0
    assert_same_rows(open_join(folder, CATALOG), expected.with_columns(pl.col("^.*found$").fill_null(False)))


BASES, CLIENT = tables(3, ("id", "phone", "id"))
_COMMON = BASES["provider2"].join(CLIENT, on="phone", how="semi", maintain_order="left")
_CHANGED = BASES["provider2"].update(_COMMON.head(40).with_columns(pl.col("score") + 1), on="phone")
TABLES = BASES | {"provider2": _CHANGED.join(_COMMON.tail(5), on="phone", how="anti")}


def failing(world, error, words, *arguments):
    """What each provider logs at the end of a session that fails at the client."""
    token = new_token()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(error, match=words):
        patch.setattr("runtime.session.new_token", lambda: token)
        session(world, *arguments)

    def ended(name):
        return [own for own in world.hosts.events(name, "step ended") if own.get("session") == token]

    return {name: wait_for(partial(ended, name), f"the session's end at {name}")[0] for name in PROVIDERS}


def session(world, source=None, *overrides):
    """One session, with all that each party received and each side stored."""
    for name in (*SIDES, "cloud"):
        world.hosts.view(name)
    stored = run_join(world.hosts, source, *overrides)
    items = {
        side: world.folder / "state" / side / "items" / "joins" / "client" / stored.id for side in PROVIDERS
    }
    return SimpleNamespace(
        joins={side: StoredJoin(Item.read(path)) for side, path in items.items()} | {"client": stored},
        opened=open_join(world.folder, CATALOG),
        views={name: world.hosts.view(name) for name in (*SIDES, "cloud")},
    )


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """The second provider knows people by phone, and has a delta with changes and deletions."""
    folder = set_up(tmp_path_factory.mktemp("providers"), BASES, CLIENT)
    for name in PROVIDERS:
        with editing(folder / f"{name}.yaml") as config:
            config["policy"]["client"] |= {"overlap": {}, "profile": {}}
    with Hosts(folder, tap=True) as hosts, pytest.MonkeyPatch.context() as patch:
        install_tap(folder / "client.tap", patch.setattr)
        for name in ("cloud", *PROVIDERS):
            hosts.start(name)
        for name in PROVIDERS:
            hosts.wait_until(name, "published")
        TABLES["provider2"].write_csv(folder / "provider2.csv")
        hosts.run("provider2", command="publish")
        world = SimpleNamespace(folder=folder, hosts=hosts)
        world.first = session(world)
        yield world


def part(one, side, group, name):
    return read_rows(shares.file_of(one.joins[side].item.path, group, name))


def ledgers(world):
    """For each side, its records of quota and of privacy."""
    found = {}
    for side in SIDES:
        party = party_of(world.hosts, side)
        keys = ["quota/client/join", *(f"privacy/{peer}" for peer in SIDES)]
        found[side] = {key: own["ever"] for key in keys if (own := party.store.ledger.get(key))}
        party.store.close()
    return found


def test_three_providers_open_to_the_left_join_and_each_knows_its_own_hits_alone(world):
    assert_same_rows(world.first.opened, left_join(TABLES, CLIENT))
    own = world.first.joins["client"]
    assert (own.rows, own.keep, own.hits, own.sides) == (ROWS, "all", hits(TABLES, CLIENT), list(SIDES))
    for name in PROVIDERS:
        join = world.first.joins[name]
        assert (join.hits, join.versions) == ({name: own.hits[name]}, {name: own.versions[name]})
        assert (join.matches, set(join.names)) == (ROWS, set(SIDES) - {name})
        assert {sender for sender, _, _ in world.first.views[name]} == {"client", "cloud"}


def test_the_client_and_a_provider_hold_nothing_of_anothers_ids_or_values(world):
    for victim, table in TABLES.items():
        table.rename({table.columns[0]: "id"}).write_csv(world.folder / "victim.csv")
        ids, cells = encoded(world.folder / "victim.csv", binned=True)
        texts = [*table[:, 0], *table["score"]]
        secrets = [str(text).encode() for text in texts] + [int(text).to_bytes(8, "little") for text in texts]
        secrets += [cell.tobytes() for cell in cells[:, 0] if cell]
        for path in world.folder.glob(f"state/{victim}/items/versions/join/*"):
            key = Item.read(path).document["key"]
            secrets += [key, *curve.as_bytes(curve.blind(ids, key)), *curve.as_bytes(curve.tag_ids(ids, key))]
        held = b""
        for side in set(SIDES) - {victim}:
            held += msgpack.packb(world.first.views[side])
            held += b"".join(path.read_bytes() for path in world.first.joins[side].item.path.iterdir())
        assert len(held) > 100_000
        assert [secret for secret in secrets if secret in held] == []


def test_all_sides_but_one_hold_only_noise(world):
    """A value would show as a repeated word: a found word is 0 or 1, and no record is all zeros."""
    for group in SIDES:
        words = {
            side: np.hstack([part(world.first, side, group, name) for name in ("", shares.PRESENT)])
            for side in SIDES
        }
        assert set(sum(words.values())[:, -1]) <= {0, 1}
        sums = [
            sum(map(words.get, some)) for size in (1, 2, 3) for some in itertools.combinations(SIDES, size)
        ]
        assert len(np.unique(sums)) == np.size(sums)
    first_words = [part(world.first, side, group, "")[0, 0] for side in SIDES for group in SIDES]
    assert len(set(first_words)) == len(first_words)


def test_each_group_has_masks_and_an_order_of_its_own(world):
    views = world.first.views
    seeds = [field(views[name], "MaskSeeds", group) for group in ("client", "provider") for name in PROVIDERS]
    assert seeds[1:3] == [None, None] and len({seeds[0], *seeds[3:]}) == 4
    orders, slots = (
        streams(views["cloud"], "SlotOrder", np.uint32),
        streams(views["cloud"], "MaskedSlots", np.uint64),
    )
    assert [len(order) for order in orders] == [ROWS, 2 * ROWS, 3 * ROWS, 2 * ROWS]
    for seed, order, masked in zip(seeds[3:], orders[1:], slots[1:], strict=True):
        zeros = np.flatnonzero(order >= len(order) - ROWS)
        assert (masked[zeros, 0] + AesMasks(masked.shape[1]).expand(seed, zeros)[:, 0] == 0).all()
        assert len(np.unique(masked)) == masked.size

    picks = [own for name in PROVIDERS for own in streams(views[name], "Picked", np.uint32)]
    assert [len(set(picked)) for picked in picks] == [ROWS] * 4
    numbers = orders[0][picks[0]]
    for first, second in itertools.combinations([*picks, numbers, range(ROWS)], 2):
        assert_unrelated(first, second)
    for name, picked in zip(PROVIDERS, picks[1:], strict=True):
        assert abs(np.corrcoef(picked, world.first.opened[f"{name}.found"])[0, 1]) < 0.4


def test_what_a_provider_receives_does_not_depend_on_whom_another_holds(world):
    held = TABLES["provider2"]["phone"]
    strangers = pl.Series(range(ROWS)).cast(pl.String)
    many, few = (
        session(world, CLIENT.with_columns(phone=pl.concat([held[:count], strangers[count:]])))
        for count in (290, 10)
    )
    assert [one.joins["client"].hits["provider2"] for one in (many, few)] == [290, 10]
    for name in ("provider1", "provider3"):
        plain = [
            sorted(
                (kind, str(fields))
                for _, kind, fields in one.views[name]
                if kind in ("Terms", "Outcome", "Batch")
            )
            for one in (many, few)
        ]
        assert plain[0] == plain[1] and outline(many.views[name]) == outline(few.views[name])
        assert len(field(many.views[name], "Outcome", "noised_matches")) == 1


def test_equal_keys_are_blinded_once_and_others_under_another_scalar(world):
    one = session(
        world, CLIENT.with_columns(phone=pl.concat([TABLES["provider2"]["phone"][:20], CLIENT["id"][20:]]))
    )
    first, second, third = (array(one.views[name], "BlindedIds", np.uint8) for name in PROVIDERS)
    assert (first == third).all() and (positions_in(second, first) == -1).all()
    assert len(np.unique(first, axis=0)) == ROWS  # Rows without an id do not stand out.


def test_too_few_matches_with_one_provider_are_hidden_from_the_others(world):
    stored = set(world.folder.glob("state/*/items/joins/*/*"))
    strangers = CLIENT.with_columns(phone=pl.Series(range(ROWS)))
    steps = failing(world, RefusedError, "provider2 refused: fewer than 10 ids are common", strangers)
    assert "fewer_matches_than" in str(steps["provider2"])
    for name in ("provider1", "provider3"):
        assert outline(world.hosts.view(name)) == outline(world.first.views[name])
        assert "fewer" not in world.hosts.log(name) and steps[name]["error"] is None
    new = set(world.folder.glob("state/*/items/joins/*/*")) - stored
    assert {path.parts[-5] for path in new} == {"provider1", "provider3"}


def test_the_strictest_level_holds_and_each_side_charges_whoever_gets_a_count(world):
    before = ledgers(world)
    one = session(world, None, "privacy.epsilon=5")
    assert not any(join.exact for join in one.joins.values())
    for side, records in ledgers(world).items():
        added = {key: own["rho"] - before[side][key]["rho"] for key, own in records.items() if "rho" in own}
        peers = PROVIDERS if side == "client" else ["client"]
        assert added == {f"privacy/{peer}": pytest.approx(1 / 50) for peer in peers}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda config: config["policy"]["client"]["join"].update(ids=ROWS - 1), "the join quota of 299 ids"),
        (lambda config: config["peers"].pop("provider1"), "it has not pinned .* provider1"),
    ],
    ids=["quota", "an unwanted fellow"],
)
def test_a_refusal_by_one_provider_costs_nothing_and_tells_the_others_nothing(world, change, words):
    path, before = world.hosts.config("provider3"), ledgers(world)
    text = path.read_text()
    try:
        with editing(path) as config:
            change(config)
        world.hosts.run("provider3", command="publish")
        with pytest.raises(AbortedError, match=f"the provider3 refused: {words}"):
            run_join(world.hosts)
    finally:
        path.write_text(text)
        world.hosts.run("provider3", command="publish")
    assert ledgers(world) == before
    assert not any(word in world.hosts.log("provider1") for word in ("quota", "pinned"))


def test_a_refused_profile_tells_no_provider_of_another_s_count(world):
    session(world)
    world.hosts.run("client", "jobs=[profile]", "privacy.epsilon=1", status=1)

    def heard():
        ended = world.hosts.events("provider3", "step ended")
        return [own["error"] for own in ended if own["step"] == "profile"]

    [error] = wait_for(heard, "the profile's end")
    assert max(hits(TABLES, CLIENT).values()) < ROWS and f"about {ROWS} rows are too few" in error


def test_no_provider_hears_what_the_client_has_spent_on_another(world):
    settings = "privacy.epsilon=5", "privacy.monthly_epsilon=0.5"
    steps = failing(world, RefusedError, r"budget for provider1 is epsilon 0\.5 a month", None, *settings)
    heard = steps["provider2"]["error"]
    assert heard == "the client refused: its privacy budget for one of this session's providers is spent"


def test_two_rows_with_one_key_for_a_provider(world):
    phone = TABLES["provider2"]["phone"].filter(
        ~TABLES["provider2"]["phone"].is_in(CLIENT["phone"].implode())
    )[0]
    client = CLIENT.with_columns(CLIENT["phone"].clone().scatter([10, 20], phone))
    with pytest.raises(
        InputError, match='row 21: the id for provider2, in column "phone", repeats row 11'
    ) as caught:
        run_join(world.hosts, client)
    assert phone not in str(caught.value)
    last = client.with_columns(client["phone"].clone().scatter(10, None))
    assert_same_rows(session(world, client, "data.duplicates=last").opened, left_join(TABLES, last))


@pytest.mark.parametrize(
    ("setting", "error", "words"),
    [
        ("join.flow=shuffled", InputError, "the shuffled flow joins one provider"),
        ("data.by_provider.provider4.id=phone", InputError, '"provider4", which is no provider'),
        ("data.by_provider.provider2.id=fax", InputError, '"fax", which data.by_provider.provider2.id names'),
        (
            "data.by_provider.provider2.id_case=fold",
            AbortedError,
            'provider2 refused: the setting "data.id_case"',
        ),
    ],
)
def test_settings_that_do_not_fit_are_named(world, setting, error, words):
    with pytest.raises(error, match=words):
        run_join(world.hosts, None, setting)


def test_check_and_status_name_each_provider(world):
    checked = world.hosts.run("client", command="check").stdout
    assert all(f"ok    link to {name}, for join.sealed" in checked for name in PROVIDERS)
    assert "7 rows with no id for provider2" in checked and "id: id, phone" in checked
    status = world.hosts.run("client", command="status").stdout
    assert all(f"  {name}  this month" in status for name in PROVIDERS)


def test_overlap_counts_with_each_provider_and_lookup_says_that_it_asks_one(world):
    world.hosts.run("client", "jobs=[overlap]")
    assert world.hosts.report("client")["steps"]["overlap"]["common"] == hits(TABLES, CLIENT)
    assert "works with one provider" in world.hosts.run("client", "jobs=[lookup]", status=2).stderr


def test_init_pins_fellow_providers_without_an_address(tmp_path):
    set_up(tmp_path, BASES, CLIENT)
    peers = loader.load(tmp_path / "provider2.yaml", CATALOG).peers
    assert {name for name, peer in peers.items() if peer.address is None} == {
        "provider1",
        "provider3",
        "client",
    }
    files = ["--client", tmp_path / "client.csv", *["--provider", tmp_path / "provider1.csv"] * 3]
    with pytest.raises(InputError, match="--id is given 2 times, and --provider 3"):
        init("join", tmp_path / "other", *files, "--id", "id", "--id", "phone")
    with pytest.raises(InputError, match="lookup asks one provider"):
        init("lookup", tmp_path / "other", *files, "--id", "id")
