"""Default models against the pooled fit, and the figures of a paper against statsmodels."""

import numpy as np
import polars as pl
import pytest

from protocols.aggregate.results import page
from runtime.errors import BlindjoinError, InputError, RefusedError
from tests.aggregate.plain import Plain, gaps, people, pooled_fit, split
from tests.aggregate.studies import READING, awkward_study, study
from tests.reports.pages import HOSTILE, Page

pytestmark = pytest.mark.statistical  # Bounds are widened by noise, and small cells get noise in the Hessian.


@pytest.mark.parametrize(
    ("owners", "rows", "rate", "kind", "one_upload"),
    [
        (3, 8000, 0.3, "alike", True),
        (3, 1500, 0.01, "alike", False),
        (3, 1000, 0.1, "one class", False),
        (3, 5000, 0.2, "unlike rates", False),
        (5, 2000, 0.2, "unlike effects", False),
        (5, 500, 0.05, "unlike columns", False),
        (10, 300, 0.1, "unequal sizes", False),
        (50, 100, 0.01, "alike", False),
    ],
)
def test_the_default_is_near_the_pooled_fit(owners, rows, rate, kind, one_upload):
    plain = Plain(study(4, owners, rows, rate, kind), "y")
    model = plain.train()
    assert (model.rounds == 1, model.why_rounds is None) == (one_upload, one_upload)
    assert model.rounds <= 8 and [*model.standard_errors] == [*model.estimated]
    gap, error_gap = gaps(plain, model)
    assert gap < 0.6 and error_gap < 0.01
    assert gaps(plain, plain.train(stay=False))[0] < 0.6


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: awkward_study(962), id="one column with unlike means"),
        pytest.param(lambda: awkward_study(155), id="unlike spreads"),
        pytest.param(lambda: awkward_study(452), id="far counts"),
        pytest.param(
            lambda: (study(237, 3, 10_000, 0.05, "unlike columns", 2, "poisson"), "poisson"), id="apart"
        ),
    ],
)
def test_owners_that_leave_get_no_figure_that_is_off(make):
    frames, family = make()
    plain = Plain(frames, "y", **READING[family])
    gap, error_gap = gaps(plain, plain.train(stay=False))
    assert gap < 0.6 and error_gap < 0.01


@pytest.mark.statistical
def test_standard_errors_wait_until_loud_noise_has_averaged_out():
    """One Hessian leaves three of these standard errors about 1% off."""
    frames, family = awkward_study(5227)
    plain = Plain(frames, "y", **READING[family])
    early, late = ([plain.train(stay=stay) for _ in range(11)] for stay in (False, True))
    for model in early + late:
        assert len(model.rate_ratios) == 6 and gaps(plain, model)[0] < 0.01
        assert model.p_values.keys() == model.ratio_intervals.keys() == model.standard_errors.keys()
        assert len(model.standard_errors) == 6 or "noise that hides" in model.cautions[0]
    assert np.median([len(model.standard_errors) for model in early]) <= 3
    assert max(len(model.standard_errors) for model in late) > 3
    assert sum(gaps(plain, model)[1] > 0.01 for model in early + late) <= 2


def test_a_rare_outcome_with_a_strong_flag_scores_as_its_rate():
    draw, frames = np.random.default_rng(0), []
    for _ in range(3):
        flag = draw.random(1000) < 0.1
        events = draw.random(1000) < np.where(flag, 0.11, 0.004)
        frames.append(pl.DataFrame({"a": draw.normal(size=1000), "flag": flag * 1, "y": events * 1}))
    model, flagged = Plain(frames, "y").train(stay=False), pl.concat(frames).filter(flag=1)
    assert model.score(np.array([[0.0, 1]])).item() == pytest.approx(flagged["y"].mean(), abs=0.01)


def test_a_weak_flag_that_only_one_owner_has_gets_its_standard_error():
    frames = [frame.with_columns(lone=0) for frame in study(4, 12, 400, 0.4, columns=2)]
    first = frames[0].sort("y")
    frames[0] = first.with_columns(lone=(pl.int_range(400) + 2) % 400 < 14).cast({"lone": int})
    plain = Plain(frames, "y")
    assert gaps(plain, plain.train(stay=False))[0] < 0.6
    model = plain.train()
    assert "lone" in model.standard_errors and gaps(plain, model)[1] < 0.01


def test_few_rounds_asked_for_give_no_model_that_is_off():
    plain = Plain(split(people(3000, 1), "ill"), "ill")
    model = plain.train(rounds=2)
    assert model.rounds > 2 and gaps(plain, model)[0] < 0.01


def clinics(family):
    """With a category, a number that is sometimes missing, and owners that are unlike."""
    draw, frames = np.random.default_rng(1), study(3, 3, 700, 0.4, "unlike rates", 3, family)
    return [
        frame.select(
            pl.col("^(x0|years|y)$"),
            dose=pl.when(pl.Series(draw.random(700) > 0.1)).then(1000 * pl.col("x1")),
            ward=pl.Series(draw.choice(["east", "north", "west"], 700)),
        )
        for frame in frames
    ]


@pytest.mark.parametrize("kind", ["logistic", "least_squares", "poisson", "cox"])
def test_the_table_is_that_of_statsmodels(kind):
    family = "poisson" if kind == "least_squares" else kind
    frames = clinics(family)
    plain = Plain(frames, "y", **READING.get(kind, {}))
    model = plain.train(model=kind, C="none", reference={"Ward": "NORTH"}, rounds=8)
    names, fit = pooled_fit(plain, model)
    assert names[-4:] == ["dose", "dose:missing", "ward=east", "ward=west"]
    assert model.coefficients["ward=north"] == 0
    own = [
        (model.coefficients[n], model.standard_errors[n], model.p_values[n], *model.intervals[n])
        for n in names
    ]
    if test := model.intercept_test:
        own.append((model.intercept, test.standard_error, test.p_value, *test.interval))
    theirs = np.column_stack([fit.params, fit.bse, fit.pvalues, fit.conf_int()])
    assert np.array(own) == pytest.approx(theirs, rel=1e-3)
    assert model.rows == 2100
    if ratios := model.odds_ratios or model.rate_ratios or model.hazard_ratios:
        assert [ratios[name] for name in names] == pytest.approx(np.exp(fit.params[: len(names)]), rel=1e-4)
        assert model.ratio_intervals["x0"] == pytest.approx(np.exp(model.intervals["x0"]))
        assert model.events == pl.concat(frames)["y"].sum()
    assert (ratios is None) == (kind == "least_squares")


@pytest.mark.parametrize("family", ["poisson", "cox"])
def test_the_owners_columns_choose_the_model_and_one_upload_can_do(family):
    plain = Plain(study(4, 3, 6000, 0.4, columns=2, family=family), "y", **READING[family])
    model = plain.train()
    assert (model.kind, model.rounds, model.C) == (family, 1, None)
    gap, error_gap = gaps(plain, model)
    assert gap < 0.6 and error_gap < 0.01


def test_an_offset_is_the_logarithm_of_an_exposure():
    frames = clinics("poisson")
    logged = [frame.with_columns(pl.col("years").log()) for frame in frames]
    expected = Plain(frames, "y", own={"exposure": "years"}).train(rounds=8).coefficients
    plain = Plain(logged, "y", own={"offset": "years"}, columns=["x0", "dose", "ward"])
    assert plain.train(rounds=8).coefficients == pytest.approx(expected, rel=1e-5)
    with pytest.raises(InputError, match=r"lacks a number above 0 in \d+ rows"):
        Plain(logged, "y", own={"exposure": "years"})
    plain.rows[0] = (
        Plain([frame.drop("years") for frame in frames], "y")
        .tables[0]
        .conform(plain.agreement.schema, plain.agreement.assured)
    )
    with pytest.raises(RefusedError, match="others have none"):
        plain.train()


def test_what_the_rows_do_not_determine_gets_no_test():
    frames = [
        frame.with_columns(twin=2 * pl.col("x0"), site=pl.lit(f"site {seat}"), constant=1.5)
        for seat, frame in enumerate(clinics("cox"))
    ]
    model = Plain(frames, "y", own={"time": "years"}).train()
    assert model.aliased == ["x0", "twin", "site=site 1", "site=site 2"]
    assert list(model.standard_errors) == ["dose", "dose:missing", "ward=north", "ward=west"]
    expected = Plain(clinics("cox"), "y", own={"time": "years"}).train().standard_errors
    assert model.standard_errors["dose"] == pytest.approx(expected["dose"], rel=0.01)


def test_settings_that_give_no_model_say_why():
    frames = [frame.with_columns(pl.col("y") * (pl.col("ward") != "west")) for frame in clinics("logistic")]
    plain = Plain(frames, "y")
    for settings, message in (
        ({"C": "none"}, 'all rows of "ward=west" have the same outcome'),
        ({"model": "cox"}, "needs times"),
        ({"reference": {"ward": "attic"}}, 'has no level "attic"'),
        ({"reference": {"x0": "1"}}, "no column of categories"),
    ):
        with pytest.raises(InputError, match=message):
            plain.train(**settings)
    separated = Plain([frame.select("x0", y=(pl.col("x0") > 0) * 1) for frame in frames], "y")
    with pytest.raises(BlindjoinError, match=r"has not settled|has no optimum"):
        separated.train(C="none")
    flagged = [frame.select("x0", "y", west=(pl.col("ward") == "west") * 2) for frame in frames]
    with pytest.raises(InputError, match="a column separates the outcomes"):
        Plain(flagged, "y").train(C="none")


def test_a_rare_flag_of_0_and_1_is_shown_per_1_and_needs_events():
    draw, flag = np.random.default_rng(0), (np.arange(30_000) < 12) * 1
    frame = pl.DataFrame({"flag": flag, "y": draw.poisson(2, len(flag))})
    assert Plain(split(frame, "flag"), "y").train(model="poisson").units == {"flag": 1}
    with pytest.raises(InputError, match='all rows of "flag" have the same outcome'):
        Plain(split(frame.with_columns(pl.col("y") * (1 - flag)), "flag"), "y").train(model="poisson")


def test_a_ratio_that_the_penalty_decides_is_marked():
    frames = [people(600, seat) for seat in range(3)]
    assert "†" not in Page(page(Plain(frames, "ill").train())).text
    healthy_west = pl.when(ward="west").then(pl.lit("no")).otherwise("ill").alias("ill")
    twin = pl.col("age") + pl.col("dose").shuffle(1) / 10
    model = Plain([frame.with_columns(healthy_west, twin=twin) for frame in frames], "ill").train()
    assert model.shrunk == ["age", "ward=west", "twin"]
    assert Page(page(model)).text.count("†") == 4


def test_the_page_has_the_table_and_the_guards_and_users_text_stays_text():
    frames = [
        people(300, seat).with_columns(pl.col("ward").replace("west", "w" + HOSTILE)) for seat in range(3)
    ]
    frames[0][0, "ward"], frames[1][0, "dose"] = "attic", 1e6
    model = Plain(
        [frame.rename({"ward": HOSTILE, "ill": "i" + HOSTILE}) for frame in frames], "i" + HOSTILE
    ).train()
    text, name = Page(page(model)).text, f"{HOSTILE}=w{HOSTILE}"
    assert f"Logistic regression: i{HOSTILE}" in text and f"{HOSTILE} east" in text
    assert "{:.3f} {:.3f} to {:.3f}".format(model.odds_ratios[name], *model.ratio_intervals[name]) in text
    assert "1 row Left out" in text and f"1 cell {HOSTILE}: a level with under ten rows" in text
