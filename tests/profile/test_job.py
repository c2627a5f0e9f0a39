"""`profile` against real services: its figures beside the plaintext ones, its refusals, and the views."""

import contextlib
import json
import re

import numpy as np
import polars
import pytest

import blindjoin
from protocols.blocks import segments
from protocols.privacy.accounting import rho_of
from protocols.profile import counting
from protocols.profile.steps import Shape
from protocols.tables.parse.parsers import CategoryParser, DateParser, NumberParser
from runtime import logs
from runtime.errors import InputError
from runtime.store.store import Store
from tests.support import views
from tests.support.hosts import Hosts, editing

PARTIES = ("provider", "cloud", "client")
NOISE = "privacy.epsilon=5"
ALONE = "jobs=[profile]"


def tables(people=9000):
    draw = np.random.default_rng(0)
    month, grade, hidden = draw.integers(0, 3, people), draw.integers(0, 6, people), draw.normal(size=people)
    income = np.where(draw.random(people) < 0.1, -9999, draw.integers(10, 20, people) + 4 * (month == 2))
    everyone = polars.DataFrame(
        {
            "id": range(people),
            "grade": grade,
            "income": polars.Series(income).set(polars.Series(draw.random(people) < 0.05), None),
            "secret_region": draw.choice(["<b>north", "south", "=east"], people),
            "age": (40 + 8 * hidden).round(),
            "opened": np.datetime64("2024-11-05") + 30 * month,
            "weight": draw.integers(1, 4, people),
            "bad": (draw.random(people) < 1 / (1 + np.exp(2.5 - 0.5 * grade - 0.4 * hidden))).astype(int),
        }
    )
    provider = everyone.filter(draw.random(people) < 0.9 - 0.2 * month).select(
        "id", "grade", "income", "secret_region"
    )
    return provider.sample(fraction=1, shuffle=True, seed=1), everyone.select(
        "id", "age", "opened", "weight", "bad"
    )


PROVIDER, CLIENT = tables()
JOINED = CLIENT.join(PROVIDER, on="id")


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profile")
    PROVIDER.write_csv(folder / "provider.csv")
    CLIENT.write_csv(folder / "client.csv")
    CLIENT.head(200).write_csv(folder / "few.csv")
    files = "--provider", folder / "provider.csv", "--client", folder / "client.csv"
    blindjoin.init("profile", folder, *files, "--id", "id", "--label", "bad", "--by", "opened", "--exact")
    with editing(folder / "provider.yaml") as config:
        config["data"]["missing"] = [-9999]
    with Hosts(folder, tap=True) as hosts:
        hosts.start("cloud")
        hosts.start("provider")
        yield hosts


def profiled(hosts, *settings):
    hosts.run("client", *settings)
    document = json.loads((hosts.folder / "out/client/profile.json").read_text())
    return document, {column["name"]: column for column in document["columns"]}


def shares_by(table, column, first, weight=1):
    """Of each value of a column, among the rows where `first` holds and among the rest."""
    sums = table.group_by(column).agg(a=(first * weight).sum(), b=(~first * weight).sum()).sort(column)
    return sums["a"].to_numpy() / sums["a"].sum(), sums["b"].to_numpy() / sums["b"].sum()


def divergence(first, second):
    return ((first - second) * np.log(first / second)).sum()


GOOD = polars.col("bad") == 0


def test_exact_figures_are_the_plaintext_ones(hosts):
    document, columns = profiled(hosts)
    assert (document["rows"], document["matches"], document["notes"]) == (len(CLIENT), len(JOINED), [])
    assert document["bad_rate"] == pytest.approx(JOINED["bad"].mean())
    sizes = [table["opened"].value_counts().sort("opened")["count"] for table in (JOINED, CLIENT)]
    assert {own["name"]: own["hit_rate"] for own in document["segments"]} == dict(
        zip(["2024-11", "2024-12", "2025-01"], sizes[0] / sizes[1], strict=True)
    )
    assert [own["name"] for own in document["columns"][:2]] == ["grade", "age"]
    assert columns["opened"]["owner"] == "client"  # It is still a feature.

    grade, (good, bad) = columns["grade"], shares_by(JOINED, "grade", GOOD)
    plain = JOINED.group_by("grade").agg(polars.len(), polars.col("bad").sum()).sort("grade").drop("grade")
    assert [(own["count"], own["bad"]) for own in grade["bins"] if own["count"]] == plain.rows()
    assert grade["iv"] == pytest.approx(divergence(good, bad))
    assert grade["ks"] == pytest.approx(abs((good - bad).cumsum()).max())
    assert columns["income"]["missing_rate"] == pytest.approx((JOINED["income"].fill_null(-9999) < 0).mean())
    december = polars.col("opened").dt.month() == 12
    assert grade["psi_by_segment"][1] == pytest.approx(divergence(*shares_by(JOINED, "grade", december)))
    assert grade["psi"] < 0.02 and columns["income"]["psi"] == columns["income"]["psi_by_segment"][2] > 1
    page = (hosts.folder / "out/client/profile.html").read_text()
    assert "secret_region" in page and "north" not in page


def test_weights_and_rows_without_a_record_count(hosts):
    document, columns = profiled(hosts, "data.weight=weight", "join.keep=all", "profile.by=null")
    assert (document["rows"], document["matches"]) == (CLIENT["weight"].sum(), JOINED["weight"].sum())
    assert document["segments"] == [] and columns["grade"]["psi"] is None and "weight" not in columns
    absent = columns["grade"]["bins"][0]
    assert (absent["kind"], absent["count"]) == ("no record", document["rows"] - document["matches"])
    everyone = CLIENT.join(PROVIDER, on="id", how="left")
    assert columns["grade"]["iv"] == pytest.approx(
        divergence(*shares_by(everyone, "grade", GOOD, polars.col("weight")))
    )


def spent(hosts, party, peer):
    with contextlib.closing(Store(hosts.folder / "state" / party, logs.make_log())) as store:
        return store.ledger.get(f"privacy/{peer}")["ever"]["rho"]


@pytest.mark.statistical
def test_under_noise_both_ledgers_pay_and_no_view_holds_more_than_is_due(hosts):
    hosts.run("client", NOISE, "jobs=[join]", "data.drop=opened")
    before = spent(hosts, "provider", "client"), spent(hosts, "client", "provider")
    for party in PARTIES:
        hosts.view(party)
    document, columns = profiled(hosts, NOISE, ALONE)
    seen = {party: hosts.view(party) for party in PARTIES}
    after = spent(hosts, "provider", "client"), spent(hosts, "client", "provider")
    assert np.subtract(after, before) == pytest.approx([rho_of(5)] * 2)
    [shape] = [Shape.model_validate(fields) for _, name, fields in seen["provider"] if name == "Shape"]
    assert sum(
        own.sensitivity**2 / 2 / own.deviation**2 for own in counting.cells_of(shape)
    ) == pytest.approx(rho_of(5))

    plain = JOINED.group_by("grade").len().sort("grade")["len"].to_numpy()
    errors = [own["count"] for own in columns["grade"]["bins"][2:]] - plain
    assert 0 < abs(errors).max() < 10 * document["privacy"]["deviation"]
    assert columns["grade"]["iv"] == pytest.approx(divergence(*shares_by(JOINED, "grade", GOOD)), abs=0.15)
    assert (
        columns["secret_region"]["iv"] < 0.02 and len(document["segments"]) == 3 and "opened" not in columns
    )
    assert document["hit_rate"] == pytest.approx(len(JOINED) / len(CLIENT), abs=0.01)

    assert [name for _, name, _ in seen["cloud"]] == ["Shape", "Shape", "Charged"]
    assert {name.removesuffix(".end") for _, name, _ in seen["provider"]} == {
        "Request",
        "Shape",
        "Ready",
        "Seeds",
        "Padded",
        "Dealt",
    }
    assert "north" not in repr(seen["client"]) and "opened" not in repr(seen["provider"])
    for party, name in (("client", "Padded"), ("provider", "Padded"), ("provider", "Dealt")):
        messages = [message for message in seen[party] if message[1] == name]
        assert messages
        for octets in (views.array([message], name, np.uint8) for message in messages):
            tally = np.bincount(octets, minlength=256)
            assert not octets.any() or ((tally - tally.mean()) ** 2 / tally.mean()).sum() < 450


def test_the_policy_decides_what_is_named(hosts):
    hosts.stop("provider")
    hosts.start("provider", "policy.client.profile.names=false", "policy.client.profile.edges=true")
    hosts.view("client")
    _, columns = profiled(hosts)
    assert "secret_region" not in repr(hosts.view("client"))
    assert {"<b>north", "=east"} <= {own["label"] for own in columns["column 3"]["bins"]}
    assert "<b>north" not in (hosts.folder / "out/client/profile.html").read_text()


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ([ALONE, "profile.by=age"], r'profile.by is "age", but the last join.*\n.*join again'),
        (["profile.by=nothing"], r"nothing"),
        (["profile.by=id"], r"more than 61 segments"),
        (["data.label=age"], r"two classes"),
        ([NOISE, "data.path=few.csv"], r"too few for a profile.*exact"),
    ],
)
def test_what_cannot_be_profiled_is_named(hosts, settings, error):
    failed = hosts.run("client", *settings, status=None)
    assert failed.returncode and re.search(error, failed.stderr), failed.stderr


def test_segments_are_months_quarters_levels_or_numbers():
    def names(parser, values):
        found, places = segments.segment("c", parser, np.array(values, float))
        return [found.names[place] for place in places]

    assert names(DateParser(0, "c"), [-0.5, 0, 59, np.nan]) == ["1969-12", "1970-01", "1970-03", "(missing)"]
    assert names(DateParser(0, "c"), range(0, 3000, 30))[3:5] == ["1970-Q2"] * 2
    assert names(NumberParser(0, "c"), [202402, 0.5]) == ["202402", "0.5"]
    levels = CategoryParser(0, "c")
    levels.categories += [f"{code:02}" for code in range(80)]
    assert names(levels, [79, 79, 0, *range(80)])[::41] == ["79", "38", "79"]
    assert names(levels, range(80)).count("(other)") == 20
    with pytest.raises(InputError, match="more than 61 segments"):
        names(NumberParser(0, "c"), range(62))
