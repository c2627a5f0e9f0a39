"""Whole answers from one to five running providers, against the plaintext left join."""

import asyncio
import contextlib
import signal
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest

import blindjoin
from protocols.blocks.sealed import copies, queries
from protocols.models.contributions import contributions
from protocols.models.model import ModelHalf
from protocols.predict.scoring import RecordError
from protocols.tables.encode.expanding import bin_bytes
from run_party import CATALOG
from runtime.errors import BlindjoinError, DeadlineError
from runtime.sim.experiments import trials
from runtime.sim.experiments.design import Point
from runtime.store.store import Store, new_token
from tests.predict.halves import encoding_of, half_of, part_of, people, values_of
from tests.support.commands import simulate
from tests.support.hosts import Hosts, editing, wait_for
from tests.support.joins import init
from tests.support.serving import curl, start_serving

ROWS = 400
NAMES = [f"provider{number}" for number in range(1, 6)]
REASONS = [f"reason_{number}" for number in range(1, 5)]
GRANTED = {"provider1": 4, "provider2": 2}
PHONE = pl.format("555-{}", pl.col("id").str.slice(1).cast(int) * 7 % ROWS)
BANK = people(ROWS, 0).drop("cards").with_columns(phone=PHONE)
VENDORS = {
    name: people(ROWS, seed).sample(fraction=0.45, seed=seed).drop("owns")
    for seed, name in enumerate(NAMES, 1)
}
VENDORS["provider2"] = VENDORS["provider2"].with_columns(id=PHONE)
KEYS = dict.fromkeys(NAMES, "id") | {"provider2": "phone"}


@dataclass
class Model:
    config: object
    own: ModelHalf
    theirs: dict

    def scorer(self, kind=blindjoin.Scorer):
        return kind(self.config, [f'predict.model="{self.own.id}"'])

    def parts(self, rows):
        """For each provider: whether it holds each row, its part of the score, and its columns' shares."""
        for name, half in self.theirs.items():
            keys = rows.select(id=KEYS[name])
            held = keys["id"].is_in(VENDORS[name]["id"].implode()).fill_null(False).to_numpy()
            values = values_of(keys.join(VENDORS[name], "id", "left", maintain_order="left"), half.encoding)
            bins = bin_bytes(values, half.encoding) * held[:, None]
            if half.coefficients:
                part = np.where(held, half.score(values), half.absence)
            else:
                part = half.forest.score(bins) if half.forest else half.card.logits(bins, half.encoding)
            yield name, held, part, contributions(half).of(values)


class Vendors(Hosts):
    def model(self, kind, count):
        encoding, model_id = encoding_of(own := BANK.drop("phone"), self.folder), new_token()
        part, baseline = (part_of(kind, own, encoding, seed, is_client=True) for seed in (10, 11))
        model = Model(
            self.config("client"),
            half_of(part, encoding, id=model_id, side="client", baseline=baseline, providers=NAMES[:count]),
            {},
        )
        for seed, name in enumerate(NAMES[:count]):
            encoding = encoding_of(VENDORS[name], self.folder)
            model.theirs[name] = half_of(part_of(kind, VENDORS[name], encoding, seed), encoding, id=model_id)
        for name, half in {"client": model.own, **model.theirs}.items():
            with contextlib.closing(Store(self.folder / "state" / name, None)) as store:
                half.save(store, "providers" if name == "client" else "client")
        return model

    @contextlib.contextmanager
    def frozen(self, name):
        self.processes[name].send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.processes[name].send_signal(signal.SIGCONT)

    def queries(self, name):
        return [fields["ids"] for _, kind, fields in self.view(name) if kind == "Query"]


@pytest.fixture(scope="module")
def vendors(tmp_path_factory):
    folder, words = tmp_path_factory.mktemp("answers"), []
    for name, table in {"client": BANK.with_columns(bad=pl.col("owns")), **VENDORS}.items():
        table.write_csv(folder / f"{name}.csv")
        words += ["--client" if name == "client" else "--provider", folder / f"{name}.csv"]
    init(
        "predict", folder, *words, "--score", folder / "client.csv", "--id", "id", "--label", "bad", "--exact"
    )
    with editing(folder / "client.yaml") as client:
        client["jobs"] = ["predict"]
        client["data"]["by_provider"] = {"provider2": {"id": "phone"}}
    for name in NAMES:
        with editing(folder / f"{name}.yaml") as provider:
            provider["policy"] = {"client": {"predict": {"reasons": GRANTED.get(name, 0)}}}
            provider["policy"]["client"]["predict"]["names"] = name != "provider2"
            provider["limits"] = {"silence_s": 600}
    with Vendors(folder, tap=True) as hosts:
        for name in NAMES:
            hosts.start(name)
        yield hosts


@pytest.fixture(scope="module")
def three(vendors):
    return vendors.model("logistic", 3)


def chance(logits):
    return 1 / (1 + np.exp(-logits))


def ranked(sizes):
    return [
        *(label for label, size in sorted(sizes.items(), key=lambda pair: -pair[1]) if size > 0),
        *[None] * 4,
    ][:4]


def sealed_sizes(name, added):
    """As the docs state them."""
    columns = VENDORS[name].columns[1:] if name != "provider2" else ["code 1", "code 2", "code 3", "code 4"]
    kept = sorted(zip(added, columns, strict=True), key=lambda pair: -pair[0])[: GRANTED[name]]
    return {
        f"{name}:{column}": 2 ** (min(np.floor(np.log2(size)), 1) + 0.5)
        for size, column in kept
        if size >= 1 / 16
    }


@pytest.mark.parametrize(("kind", "count"), [("trees", 1), ("scorecard", 2), ("logistic", 3), ("trees", 5)])
def test_every_field_of_every_answer_is_that_of_the_plaintext_left_join(vendors, kind, count):
    model, rows = vendors.model(kind, count), BANK.with_columns(BANK["phone"].clone().scatter(range(9), None))
    with model.scorer() as scorer:
        table = scorer.score_table(rows)
        answers, failures = scorer.answer(rows.to_dicts())
        assert_same(scorer.answer(rows.head(20).to_dicts()).rows, table.head(20))
        assert scorer.score(rows.row(11, named=True)) == pytest.approx(table["score"][11], abs=1e-12)
        report = scorer.drift.report()
    assert_same(answers, table)

    own, parts = model.own, [*model.parts(rows)]
    values, found = values_of(rows, own.encoding), np.any([held for _, held, _, _ in parts], axis=0)
    logits, alone = (
        own.score(values) + sum(part for _, _, part, _ in parts),
        own.baseline.scorer(own.encoding),
    )
    assert not failures and table["found"].to_list() == found.tolist() and 0 < found.mean() < 1
    np.testing.assert_allclose(table["score"], np.where(found, chance(logits), np.nan), 1e-9)
    np.testing.assert_allclose(table["fallback_score"], np.where(found, np.nan, chance(alone(values))), 1e-9)
    if own.card:
        points = 600 + 20 * np.log2(np.exp(-np.where(found, logits, alone(values))) / 50)
        np.testing.assert_allclose(table["points"].fill_null(table["fallback_points"]), points, 1e-9)
    assert table["model"].unique().to_list() == [own.id] and table["unavailable"].null_count() == ROWS
    assert report["rows"] == 2 * ROWS + 20 and report["hit_rate"].keys() == model.theirs.keys()

    labels = [f"client:{column.name}" for column in own.encoding.feature_columns]
    joint, fallback = (contributions(own, part).of(values) for part in (own, own.baseline))
    for row, answer in enumerate(answers):
        sizes = dict(zip(labels, (joint if found[row] else fallback)[row], strict=True))
        for name, held, part, added in parts if found[row] else ():
            whole = part[row] - contributions(model.theirs[name]).neutral
            if not held[row]:
                sizes[f"{name}:no record"] = whole
            else:
                sizes |= sealed_sizes(name, added[row]) if name in GRANTED else {name: whole}
        assert [answer[field] for field in REASONS] == ranked(sizes)
        assert answer["no_record"] == ("; ".join(name for name, held, _, _ in parts if not held[row]) or None)


def assert_same(answers, table):
    assert answers == [pytest.approx(row, abs=1e-12) for row in table.to_dicts()]


def test_a_row_of_totals_is_skipped_under_every_providers_id(three, tmp_path):
    rows, path = BANK.head(20).select("id", pl.exclude("id")), tmp_path / "rows.csv"
    totals = pl.DataFrame({"id": ["Total"], "phone": ["20"]})
    pl.concat([rows, totals], how="diagonal").write_csv(path)
    with three.scorer() as scorer:
        assert_same(scorer.score_table(path).to_dicts(), scorer.score_table(rows))


def test_a_provider_that_is_down_never_passes_for_no_record(vendors, three):
    records = BANK.head(30).to_dicts()
    with three.scorer() as scorer:
        before = scorer.answer(records).rows
        with vendors.frozen("provider3"):
            # Whether the others make so short a deadline is up to the machine.
            rows, failures = scorer.answer(records, timeout_s=0.2)
            with pytest.raises(BlindjoinError, match=r"provider3 .* within 0.1 s"):
                scorer.score(records[0], timeout_s=0.1)
        assert isinstance(failures["provider3"], DeadlineError)
        for row in rows:
            assert (row["score"], row["found"]) == (None, None) and row["fallback_score"] is not None
            assert "provider3" in row["unavailable"] and "provider3" not in (row["no_record"] or "")
        assert scorer.answer(records).rows == before  # So no earlier query is still on its way.
        assert scorer.drift.report()["unavailable"]["provider3"] == 30

    settings = f'predict.model="{three.own.id}"', "limits.connect_s=0.1"
    vendors.stop("provider3"), vendors.view("provider1")
    try:
        stderr = vendors.run("client", *settings, status=1).stderr
    finally:
        vendors.start("provider3")
    assert "provider3" in stderr and "cannot be reached" in stderr and "only fallback scores" in stderr
    written = pl.read_csv(vendors.folder / "out/client/scores.csv")
    assert written["unavailable"].to_list() == ["provider3"] * ROWS and written["score"].count() == 0
    assert written["fallback_score"].count() == ROWS and vendors.queries("provider1") == []


def test_concurrent_calls_share_a_query_and_none_waits_behind_a_large_one(vendors, three, monkeypatch):
    records, ask = BANK.to_dicts(), queries.ask

    async def main():
        large_began, large_may_end = asyncio.Event(), asyncio.Event()

        async def held_back(provider, question, layers):
            if len(question.ids) > queries.GATHERED_IDS:
                large_began.set()
                await large_may_end.wait()
            return await ask(provider, question, layers)

        async with three.scorer(blindjoin.AsyncScorer) as scorer:
            expected = (await scorer.answer(records)).rows
            vendors.view("provider1")
            calls = [[records[row % 10], records[row]] for row in range(40)]
            together = await asyncio.gather(*map(scorer.answer, calls))
            assert vendors.queries("provider1") == [40]
            for row, (rows, _) in enumerate(together):
                assert rows == [pytest.approx(expected[own], abs=1e-12) for own in (row % 10, row)]

            monkeypatch.setattr(queries, "ask", held_back)
            large = asyncio.create_task(scorer.answer(records))
            await large_began.wait()
            assert (await scorer.answer(records[:1])).rows == [pytest.approx(expected[0], abs=1e-12)]
            assert (await scorer.answer(records, timeout_s=0.1)).failures.keys() == three.theirs.keys()
            large_may_end.set()
            assert (await large).rows == expected

    asyncio.run(main())


def test_a_bad_record_is_named_before_any_id_is_charged(vendors, three):
    good = BANK.row(1, named=True)
    with three.scorer() as scorer:
        vendors.view("provider1")
        for field, bad in [
            ("debt", good | {"debt": "much"}),
            ("id", good | {"id": "1.2E+17"}),
            ("phone", {name: cell for name, cell in good.items() if name != "phone"}),
            (None, [1]),
        ]:
            with pytest.raises(RecordError) as raised:
                scorer.answer([good, bad])
            assert (raised.value.index, raised.value.field) == (1, field)
        [row] = scorer.answer([good | {"debt": 1e9, "job": "cook"}]).rows
        assert vendors.queries("provider1") == [1] and row["unusual"] == "client:debt; client:job"


def test_reasons_and_marks_leave_a_provider_only_while_its_policy_grants_them(vendors, monkeypatch):
    model, changed = vendors.model("logistic", 1), VENDORS["provider1"]["id"][0]
    record = BANK.filter(id=changed).row(0, named=True)
    pl.DataFrame([VENDORS["provider1"].row(0, named=True) | {"debt": 1e6, "cards": 0}]).write_csv(
        vendors.folder / "news.csv"
    )

    async def slow(*arguments):
        while not downloads_may_end:
            await asyncio.sleep(0.01)
        return await receive(*arguments)

    def theirs():
        table = scorer.score_table(BANK)
        return {label for field in REASONS for label in table[field].drop_nulls() if "provider" in label}

    with model.scorer() as scorer:
        [before] = scorer.answer([record]).rows
        vendors.run("provider1", command="publish", arguments=["--changes", vendors.folder / "news.csv"])
        wait_for(lambda: scorer.answer([record]).rows[0]["unusual"] == "provider1", "the delta")
        assert (
            before["unusual"] is None
            and scorer.answer([record]).rows[0]["data_version"] != before["data_version"]
        )
        assert "provider1:debt" in theirs()
        assert (
            "up to 4 reasons: with its last model, 14 more bits"
            in vendors.run("provider1", command="status").stdout
        )

        with editing(vendors.config("provider1")) as provider:
            provider["policy"]["client"]["predict"] = {}
        # Other new tables may take their time, and the old one answers meanwhile. Not so here.
        downloads_may_end, receive = False, copies.Keeper.receive
        monkeypatch.setattr(copies.Keeper, "receive", slow)
        vendors.processes["provider1"].send_signal(signal.SIGHUP)
        wait_for(lambda: scorer.answer([record], timeout_s=0.5).failures, "the old table to end", 30)
        downloads_may_end = True
        wait_for(lambda: theirs() == {"provider1"}, "the new policy")
        assert scorer.answer([record]).rows[0]["unusual"] is None
        assert scorer._client.links[0]._newest.offers[0].words == 3  # The score, and its seal.


def test_a_model_trained_with_three_providers_scores_as_in_plain_text_and_shows_no_drift(tmp_path):
    point = Point(rows=1500, batch=1500, columns=2, client_columns=1, providers=3, exact=True)
    steps = simulate(tmp_path, *trials.set_up("predict", point, tmp_path, CATALOG)[1])["steps"]
    trials.trial_of("predict", CATALOG).verify(tmp_path, point, CATALOG, "client")
    drift = steps["predict"]["drift"]
    assert drift["hit_rate"] == dict.fromkeys(NAMES[:3], 0.5) == pytest.approx(drift["hit_rate_at_training"])
    assert None not in (drift["psi"]["score"], *drift["psi"]["parts"].values()) and drift["shifted"] == []


def test_serve_shows_a_vendor_that_is_down_in_each_answer_and_in_health(vendors, three):
    address = start_serving(vendors, "--timeout", "60", "--set", f'predict.model="{three.own.id}"')
    records = BANK.head(20).to_dicts()
    with three.scorer() as scorer:
        expected = scorer.answer(records).rows
    assert curl(f"{address}/score", records).json == [pytest.approx(own) for own in expected]
    assert "phone" in curl(f"{address}/openapi.json").json["components"]["schemas"]["Applicant"]["required"]
    vendors.stop("provider3", signal.SIGKILL)
    reply, health = curl(f"{address}/score", records), curl(f"{address}/health")
    vendors.start("provider3")
    assert reply.status == 200
    assert {(own["score"], own["found"], own["unavailable"]) for own in reply.json} == {
        (None, None, "provider3")
    }
    assert (health.status, health.json["status"]) == (200, "degraded")
    assert health.json["providers"] == {"score": {"provider1": "up", "provider2": "up", "provider3": "down"}}
    assert vendors.stop("serve") == 0
