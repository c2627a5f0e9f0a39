"""Open links: at a publication that they sleep through, at the end of their quota, and at a restart."""

import asyncio

import polars as pl
import pytest

import blindjoin
from tests.support.hosts import editing, wait_for
from tests.updates.bureau import IDS, WEIGHT, Bureau, people


def test_the_grace_of_an_idle_link_counts_from_the_publication(tmp_path):
    def ended():
        events = bureau.events("provider", "step ended")
        return {own["step"] for own in events if "newer version" in (own["error"] or "")}

    with Bureau(tmp_path) as bureau:
        bureau.start("cloud"), bureau.wait_until("cloud", "listening")
        bureau.start("provider", environment={"OLD_VERSION_S": "0"})
        bureau.wait_until("provider", "published")
        config, gone = bureau.config("client"), IDS[0]
        with blindjoin.Scorer(config) as scorer, blindjoin.Lookup(config) as lookup:
            assert scorer.score({"id": gone}) and not lookup.fetch([gone]).misses
            bureau.publish("--deletions", bureau.write(pl.DataFrame({"id": [gone]}), "gone.csv"))
            wait_for(lambda: ended() == {"predict", "lookup"}, "both sessions to end, with no query")
            assert scorer.score({"id": gone}) is None and lookup.fetch([gone]).misses == [gone]


def test_calls_that_pass_the_quota_together_are_answered_as_far_as_they_fit(tmp_path):
    calls = [IDS[:12], IDS[20:24], IDS[30:39], IDS[40:43], IDS[50:58]]

    async def main():
        async with blindjoin.AsyncScorer(bureau.config("client")) as scorer:
            return await asyncio.gather(*(scorer.answer([{"id": key} for key in ids]) for ids in calls))

    with Bureau(tmp_path) as bureau:
        with editing(bureau.config("provider")) as config:
            config["policy"]["client"] = {"predict": {"ids": 10}}
        bureau.restart()
        answers = asyncio.run(main())
        [quota] = bureau.quota()
    assert [bool(failures) for _, failures in answers] == [True, False, True, False, True]
    assert all(error.refused for _, failures in answers for error in failures.values())
    scores = [row["score"] for rows, failures in answers if not failures for row in rows]
    assert scores == pytest.approx([*bureau.table["debt"].gather([*range(20, 24), *range(40, 43)]) * WEIGHT])
    assert "998 of 1,000 sessions, 3 of 10 ids" in quota


def test_scores_do_not_wait_for_the_helper_when_a_provider_restarts(bureau):
    changed = bureau.table.update(people(IDS[:40], 1), on="id")
    bureau.stop("cloud")
    for table in (bureau.table, changed):
        bureau.stop("provider"), bureau.write(table)
        bureau.start("provider", "limits.connect_s=600")
        with blindjoin.Scorer(bureau.config("client")) as scorer:
            bureau.assert_scores(scorer)
        assert not bureau.events("provider", "published") + bureau.events("provider", "publishing failed")
    bureau.start("cloud"), bureau.wait_until("provider", "published")
    bureau.table = changed
    bureau.assert_serves_table()
