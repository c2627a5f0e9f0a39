"""Owners, authority and cloud over time: late owners, restarts, repeats and new jobs."""

import asyncio
import shutil

import numpy as np
import polars as pl
import pytest

from protocols.aggregate import owner, steps
from protocols.aggregate.keys.owner_keys import Deal
from protocols.aggregate.pooled.collection import LastModel
from protocols.aggregate.results import page
from runtime.errors import BlindjoinError
from runtime.session import open_session
from tests.aggregate.plain import Plain, gaps, people, table_of
from tests.reports.pages import Page

NO_WAIT = ["aggregate.wait_s=0"]
SHORT_WAIT = ["aggregate.wait_s=0.4"]
LEAST_SQUARES = ["aggregate.model=least_squares"]
STATED = [
    *SHORT_WAIT,
    "aggregate.columns={age: {low: -99, high: 199}, dose: {low: 0, high: 99}, ward: {levels: [east, west]}}",
    "aggregate.label={levels: [no, yes]}",
]


def assert_model_of(model, frames, /, **settings):
    expected = Plain(frames, "ill").train(stay=model.rounds > 1, **settings)
    assert model.coefficients == pytest.approx(expected.coefficients, rel=1e-5)
    assert (model.intercept, model.owners) == (pytest.approx(expected.intercept, rel=1e-5), len(frames))


async def ask_for_key(site, job, seats):
    async with open_session(site.services["cloud"], steps.KEY) as session:
        await session.send("authority", steps.FrozenSet(job=job, seats=seats))
        return await session.receive("authority", steps.CloudKey)


def test_owners_come_one_by_one_between_restarts_and_the_sums_are_exact(parties):
    site = parties()

    async def story():
        jobs = set()
        for seat in (0, 1, 0, 2):
            with pytest.raises(BlindjoinError, match="no model yet"):
                await site.fetch()
            jobs.add(await site.upload(seat))
            await site.start("authority", *NO_WAIT)
            await site.start("cloud")
        assert len(jobs) == 1
        assert_model_of(model := await site.fetch(), site.frames)
        assert model.rounds == 1 and "run each owner again" in model.cautions[0]
        assert not (model.standard_errors or model.p_values or model.ratio_intervals or model.intercept_test)
        assert f"{model.odds_ratios['ward=west']:.3f}" in Page(page(model)).text

        deal, expected = Deal.load(site.services["authority"].store), 0
        for frame in site.frames:
            moments = table_of(frame).conform(deal.job.table, deal.assured).moments
            expected += np.rint(moments[np.triu_indices(len(moments))] * 2**35).astype(np.int64)
        [sums] = (await site.collection()).sums
        assert sums.startswith(expected.tobytes())
        assert expected[0] == sum(map(len, site.frames)) << 35

        for seat in (2, 0, 1) * 2:
            await site.upload(seat)
        model = await site.fetch()
        assert model.rounds > 1 and not model.cautions
        assert gaps(Plain(site.frames, "ill"), model)[1] < 0.01

        await site.stop("authority")
        for kind in ("linear", "ridge"):
            await site.start("cloud", f"aggregate.model={kind}")
            assert_model_of(await site.fetch(2), site.frames, model=kind)

    site.run(story, authority=NO_WAIT)


def test_the_deadline_freezes_three_owners_and_there_is_no_second_key(parties):
    site = parties(4)

    async def story():
        job = await site.upload(0, 1)
        assert (await site.collection()).frozen is None
        with pytest.raises(BlindjoinError, match="at least 3 owners"):
            await ask_for_key(site, job, [0, 1, 1])
        with pytest.raises(BlindjoinError, match="has not enrolled"):
            await ask_for_key(site, job, [0, 1, 2, 3])
        await site.upload(2)
        assert (await site.collection()).frozen is None
        await site.start("cloud", "aggregate.deadline_s=0", *LEAST_SQUARES)
        model = await site.fetch()
        assert_model_of(model, site.frames[:3], model="linear")
        assert model.clip["dose"] == (0, 99)
        collection = await site.collection()
        for _ in range(2):
            for seats in ([0, 1, 2, 3], [(seat + 1) % 4 for seat in collection.frozen]):
                with pytest.raises(BlindjoinError, match="gives no second one"):
                    await ask_for_key(site, job, seats)
            assert (await ask_for_key(site, job, collection.frozen)).secret_sum == collection.secret_sum
            await site.start("authority", *STATED)
        with pytest.raises(BlindjoinError, match="went on without this owner"):
            await site.upload(3)

    site.run(story, authority=STATED)


def test_changed_rows_get_a_new_job_and_never_the_old_label(parties):
    site = parties()

    async def story():
        first = await site.upload(0, 1)
        secrets = {seat.secret for seat in Deal.load(site.services["authority"].store).seats}
        site.frames[0] = site.frames[0][1:]  # Any change will do, as the cloud never got that job's key.
        with pytest.raises(BlindjoinError, match="with other rows, and those stand"):
            await site.upload(0)
        second = await site.upload(0, 1, 2)
        assert not secrets & {seat.secret for seat in Deal.load(site.services["authority"].store).seats}
        assert_model_of(await site.fetch(), site.frames, model="linear")
        site.frames[1] = site.frames[1].select("ill", "dose", "ward", "age")
        assert await site.upload(0, 1, 2) == second != first

        shutil.rmtree(site.folder / "state" / "owner1")  # It no longer knows what it has encrypted.
        assert await site.upload(0) != second
        assert (await site.fetch(1)).job == second
        last = LastModel.load(store := site.services["cloud"].store)
        last.owners.remove(site.services["cloud"].trust.peers["owner2"].fingerprint)
        last.save(store)  # As if owner2 were new.
        with pytest.raises(BlindjoinError, match="no model yet"):
            await site.fetch(1)
        with pytest.raises(BlindjoinError, match="lacks owner2, owner3"):
            await site.fetch(0)

    site.run(story, authority=SHORT_WAIT, cloud=LEAST_SQUARES)


def test_rounds_resume_after_an_owner_dies_and_a_label_takes_one_plaintext(parties, monkeypatch):
    site, answer, made, refused = parties(), owner._answer, {}, []
    cloud = ["aggregate.rounds=8", "limits.connect_s=0.5"]

    async def dying_once(party, key, tag, rows, request):
        ciphertexts, place = await answer(party, key, tag, rows, request), (party.config.name, request.round)
        again = place in made
        assert made.setdefault(place, ciphertexts.tobytes()) == ciphertexts.tobytes()
        if place == ("owner2", 3) and not again:
            other = steps.Request(
                round=3, family="logistic", weights=[2 * weight for weight in request.weights]
            )
            with pytest.raises(BlindjoinError, match="has encrypted other sums for this round"):
                await answer(party, key, tag, rows, other)
            refused.append(other)
            raise BlindjoinError("it died")
        return ciphertexts

    async def story():
        with pytest.raises(BlindjoinError, match=r"at most 1 rounds|round 2 lacks"):
            await site.upload(0, 1, 2, settings=["aggregate.max_rounds=1"])
        with pytest.raises(BlindjoinError, match="round 3 lacks owner2"):
            await site.upload(0, 1, 2)
        await site.start("cloud", "aggregate.rounds=8")
        await site.upload(0, 1, 2)
        model = await site.fetch()
        assert model.converged and refused
        assert_model_of(model, site.frames, rounds=8)

    monkeypatch.setattr(owner, "_answer", dying_once)
    site.run(story, cloud=cloud)


def test_a_damaged_upload_is_asked_for_again(parties):
    site = parties()

    async def story():
        await site.upload(0)
        [path] = (site.folder / "state" / "cloud").rglob("sums.rows")
        sound = path.read_bytes()
        path.write_bytes(sound[:400] + bytes([sound[400] ^ 1]) + sound[401:])
        await asyncio.gather(site.upload(1), site.upload(2))
        with pytest.raises(BlindjoinError, match="lacks owner1"):
            await site.fetch()
        await site.upload(0)
        assert path.read_bytes() == sound
        assert_model_of(await site.fetch(), site.frames)

    site.run(story, authority=NO_WAIT)


def test_a_class_with_few_rows_gets_no_key(parties):
    site = parties()
    rare = pl.when(pl.int_range(pl.len()) < 3).then(pl.lit("yes")).otherwise(pl.lit("no"))
    site.frames = [frame.with_columns(ill=rare) for frame in site.frames]

    async def story():
        await site.upload(0, 1, 2)
        with pytest.raises(BlindjoinError, match="under 10 rows at these owners together"):
            await site.fetch()
        assert not np.any((await site.collection()).sums)

    site.run(story)


def test_other_columns_are_named_and_the_mended_table_then_runs(parties):
    site = parties()
    first, site.frames[0] = site.frames[0], site.frames[0].rename({"dose": "mg"})

    async def story():
        with pytest.raises(BlindjoinError, match="it lacks 'dose'; the others lack 'mg'"):
            await site.upload(0, 1, 2)
        site.frames[0] = first
        await site.upload(0, 1, 2)
        assert (await site.fetch()).owners == 3

    site.run(story, cloud=[*LEAST_SQUARES, "limits.connect_s=0.1"])


def test_few_events_take_more_rounds_and_no_model_comes_before(parties):
    site = parties()
    site.frames[0] = site.frames[0].with_columns(ill=pl.lit("no"))

    async def story():
        for seat in (1, 0, 2):
            await site.upload(seat)
        with pytest.raises(
            BlindjoinError, match=r"at 1 of 3 owners.* almost no events.*round 2 lacks owner1"
        ):
            await site.fetch()
        assert not (site.folder / "out" / "cloud" / "model.json").exists()
        await site.start("authority")
        await site.upload(0, 1, 2)
        model = await site.fetch()
        assert "almost no events" in model.why_rounds and not model.cautions
        assert gaps(Plain(site.frames, "ill"), model)[0] < 0.01

    site.run(story, authority=NO_WAIT)


def test_an_owner_that_takes_one_round_keeps_the_first_model(parties):
    site = parties()

    async def story():
        await site.upload(0, 1, 2, settings=["aggregate.max_rounds=1"])
        model = await site.fetch()
        assert model.rounds == 1 and model.cautions and not model.standard_errors

    site.run(story)


def test_one_added_row_starts_no_job(parties):
    site = parties()
    first = site.frames[0]

    async def story():
        job = await site.upload(0, 1, 2)
        model = await site.fetch()
        site.frames[0] = pl.concat([first, people(1, 9)])
        with pytest.raises(BlindjoinError, match=f"difference from job {job} could show single people"):
            await site.upload(0)
        assert Deal.load(site.services["authority"].store).id == job
        assert await site.fetch(1) == model
        site.frames[0] = first
        assert await site.upload(0, 1, 2) == job
        site.frames[0] = pl.concat([first, people(100, 9)])
        assert await site.upload(0, 1, 2) != job
        assert (await site.fetch()).rows == model.rows + 100

    site.run(story, cloud=LEAST_SQUARES)
