"""The PSI of scored rows against a plain computation, and its silence where nothing has moved."""

import numpy as np
import polars as pl
import pytest

from protocols.blocks.sealed.copies import Offer
from protocols.models.evaluation.estimates import Evaluation, Histogram, Measured
from protocols.models.record import Record
from protocols.models.reference import Reference
from protocols.predict.answers import Answering
from protocols.predict.drift import SHIFTED
from protocols.predict.link import Partials, Table
from protocols.predict.steps import Legend, absent
from tests.predict.halves import encoding_of, half_of, part_of, people, values_of

TRAINED = people(4000, 1)
EDGES = np.arange(-4, 4, 0.25)
SEALED = Table(
    Legend(no_record=0.0, neutral=0.0, columns=[], step=1.0),
    absent(False),
    [Offer(version="3" * 32, rows=1, words=3)],
)


def measured(scores, deviation, draw):
    weights = np.bincount(EDGES.searchsorted(scores), minlength=len(EDGES) + 1)
    noised = weights + draw.normal(0, deviation * 2**0.5, len(weights))
    return Histogram(
        scores=[], labels=[], weights=noised.tolist(), edges=EDGES.tolist(), deviation=deviation * 2**0.5
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Gives the client's half, with so many held-out rows under such noise."""
    encoding = encoding_of(TRAINED, tmp_path_factory.mktemp("drift"))
    part, values = part_of("logistic", TRAINED, encoding, 2), values_of(TRAINED, encoding)
    score = part.scorer(encoding)
    reference = Reference.of(np.array_split(values, 3, axis=1), np.ones(4000), encoding, score)

    def half(held_out, deviation, seed=0):
        draw = np.random.default_rng(seed)
        theirs = draw.normal(0, 1, held_out)
        joint = Measured(histogram=measured(score(values)[:held_out] + theirs, deviation, draw), metrics={})
        parts = {"provider": measured(theirs, deviation, draw)}
        evaluation = Evaluation(joint=joint, client_only=joint, lift=None, deviation=deviation, parts=parts)
        record = Record.model_construct(hit_rates={}, evaluation=evaluation)
        return half_of(part, encoding, side="client", reference=reference, record=record)

    return half


def score(answering, table, theirs):
    own, counts = answering.own(values_of(table, answering.half.encoding))
    answered = None if theirs is None else Partials(SEALED, theirs[:, None].view(np.uint64))
    answering.drift.add(counts | answering.joint(own, [answered], [] if answered else ["provider"])[1])
    return answering.drift.report()


def test_a_shift_shows_where_it_is_and_a_window_holds_only_its_rows(trained):
    answering, draw = Answering(trained(4000, 0), ["provider"]), np.random.default_rng(5)
    assert answering.drift.report()["psi"]["score"] is None
    calm = score(answering, people(3000, 6), np.where(np.arange(3000) < 600, np.nan, draw.normal(0, 1, 3000)))
    assert (calm["rows"], calm["hit_rate"], calm["shifted"]) == (3000, {"provider": 0.8}, [])
    assert max(calm["psi"]["score"], *calm["psi"]["parts"].values(), *calm["psi"]["columns"].values()) < 0.03

    mark, later = answering.drift.copy(), people(3000, 7)
    job = pl.when(pl.int_range(3000) < 1500).then(pl.lit("nurse")).otherwise("job")
    score(answering, later := later.with_columns(job=job), draw.normal(1, 1, 3000))
    moved = answering.drift.since(mark).report()
    assert {"score", "provider", "client:job"} == {*moved["shifted"]} - {"client"} and moved["rows"] == 3000
    old, new = (own["job"].value_counts(normalize=True).sort("job")["proportion"] for own in (TRAINED, later))
    assert moved["psi"]["columns"]["job"] == pytest.approx(((old - new) * (old / new).log()).sum(), rel=0.01)
    assert moved["psi"]["parts"]["provider"] == pytest.approx(1, abs=0.15)  # The squared shift of the mean.

    strange = later.head(3).with_columns(
        job=pl.Series(["cook", "cook", "pilot"]), debt=pl.Series([1.0, 1.0, 1e9])
    )
    report = score(answering, strange, None)
    assert (report["unseen"], report["out_of_range"]) == ({"job": 2}, {"debt": 1})
    assert (report["rows"], report["unavailable"]) == (6003, {"provider": 3})


def test_noise_on_a_small_reference_and_a_small_batch_raise_no_alarm(trained):
    largest = 0
    for seed in range(30):
        answering = Answering(trained(200, 3, seed), ["provider"])
        report = score(answering, people(150, 100 + seed), np.random.default_rng(50 + seed).normal(0, 1, 150))
        assert report["shifted"] == []
        largest = max(largest, report["psi"]["score"] or 0)
    assert largest > SHIFTED


def test_the_noise_on_a_reference_is_taken_off_its_psi(trained):
    def mean_psi(deviation):
        table, values = people(2000, 9), []
        for seed in range(40):
            theirs = np.random.default_rng(50 + seed).normal(0, 1, 2000)
            report = score(Answering(trained(1000, deviation, seed), ["provider"]), table, theirs)
            values.append(report["psi"]["parts"]["provider"])
        return None if None in values else np.mean(values)

    assert mean_psi(8) < mean_psi(0) + 0.02 and mean_psi(60) is None
