"""The models, against scikit-learn's on the pooled rows."""

import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.metrics import accuracy_score, log_loss, r2_score, roc_auc_score, roc_curve

from protocols.aggregate.commands import score_table
from protocols.aggregate.pooled.metrics import measure
from protocols.tables.profile import read_columns
from protocols.tables.settings import DataSettings
from runtime import logs
from runtime.errors import InputError
from tests.aggregate.plain import Plain, gaps, one_hot, optimum, people, split, standardised
from tests.support.commands import shared_file

pytestmark = pytest.mark.statistical  # Bounds are widened by noise, and small cells get noise in the Hessian.


def scores(model, frame):
    return score_table(model, frame, DataSettings())[0]["score"].to_numpy()


@pytest.mark.parametrize(
    ("name", "label", "by", "cost_of_pooling"),
    [
        (None, "ill", "age", 1e-4),
        (None, "ill", "ill", 1e-4),
        ("bank.csv", "y", "age", 1e-4),
        ("UCI_Credit_Card.csv", "default.payment.next.month", "LIMIT_BAL", 1e-4),
        ("bank.csv", "y", "y", 1e-4),
        ("credit.csv", "default", "amount", 3e-3),  # It has levels with under ten rows at every owner.
    ],
)
def test_data_split_unevenly_by_a_sorted_column(name, label, by, cost_of_pooling):
    frame, _ = read_columns(
        shared_file(f"data/{name}") if name else people(5000, 1), DataSettings(label=label)
    )
    labels = (frame[label] == frame[label].max()).to_numpy()
    best, plain = optimum(one_hot(frame.drop(label)), labels), Plain(split(frame, by), label)
    assert gaps(plain, plain.train())[0] < 0.6
    model = plain.train(rounds=8)
    assert abs(log_loss(labels, scores(model, frame)) - log_loss(labels, best)) < cost_of_pooling
    features, labels = plain.pooled(model)
    assert abs(log_loss(labels, model.score(features)) - log_loss(labels, optimum(features, labels))) < 1e-5


@pytest.mark.parametrize(("kind", "theirs"), [("linear", LinearRegression()), ("ridge", Ridge(alpha=50))])
@pytest.mark.parametrize("public", [False, True])
def test_grades(kind, theirs, public):
    if public:
        frame = pl.read_csv(shared_file("data/student_hetero_guest.csv")).drop("id")
    else:
        frame = people(400, 1).select("dose", x0="age", y=(pl.col("age") / 4 - pl.col("dose").sqrt()).round())
    plain = Plain(split(frame, "x0"), "y")
    model = plain.train(model=kind, C=0.02)
    features = standardised(plain.pooled(model)[0])
    expected = theirs.fit(features, pl.concat(split(frame, "x0"))["y"]).predict(features)
    assert np.allclose(model.score(plain.pooled(model)[0]), expected, atol=1e-6)


def hard_table(case):
    draw = np.random.default_rng(3)
    rows = 300 if case in ("small", "separable") else 50_000 if case == "outlier" else 5000
    x = draw.normal(size=(rows, 4))
    logit = x @ [1, -1, 0.5, 0.2] - 5.5 * (case == "rare")
    y = logit > 0 if case == "separable" else draw.random(rows) < 1 / (1 + np.exp(-logit))
    if case == "outlier":
        x[7, 0], x[9, 1] = 200, -200
    columns = {"tiny": x[:, 0] * 1e-3, "huge": x[:, 1] * 1e9, "far": 1e9 + x[:, 2], "twin": x[:, 0] * 1e-3}
    return pl.DataFrame({**columns, "plain": x[:, 3], "constant": np.full(rows, 7.3), "y": y.astype(int)})


@pytest.mark.parametrize("case", ["scales", "outlier", "rare", "small", "separable"])
def test_hard_tables_reach_the_optimum(case):
    frame = hard_table(case)
    plain, features, labels = Plain(split(frame, "plain"), "y"), one_hot(frame.drop("y")), frame["y"]
    model = plain.train(rounds=8)
    assert abs(log_loss(labels, scores(model, frame)) - log_loss(labels, optimum(features, labels))) < 1e-4
    exact = LinearRegression().fit(standardised(features), labels).predict(standardised(features))
    assert np.allclose(scores(plain.train(model="linear"), frame), exact, atol=1e-5)
    assert model.coefficients["constant"] == 0
    assert model.coefficients["tiny"] == pytest.approx(model.coefficients["twin"], rel=1e-4)


def test_missing_values_and_unseen_levels_score_as_at_training():
    frame = people(900, 1).with_columns(dose=pl.when(pl.int_range(900) % 9 > 0).then("dose"))
    model = Plain(split(frame), "ill").train(rounds=8)
    filled = frame.with_columns(pl.col("dose").fill_null(strategy="mean"), flag=pl.col("dose").is_null())
    assert np.allclose(scores(model, frame), optimum(one_hot(filled.drop("ill")), frame["ill"]), atol=1e-6)
    weights = model.coefficients
    logit = (
        model.intercept
        + 40 * weights["age"]
        + model.encoding.words[1].shift * weights["dose"]
        + weights["ward:other"]
        + weights["dose:missing"]
    )
    scored, summary = score_table(model, {"WARD": ["new"], "dose": [None], "age": [40]}, DataSettings())
    assert scored.item() == pytest.approx(1 / (1 + np.exp(-logit)))
    assert summary.columns["ward"] == "category, 1 scored as other"


def test_a_late_owner_beyond_the_bounds_is_not_clipped():
    frames = [
        people(300, seat, shift=400 * seat).with_columns(ill=people(300, seat)["ill"]) for seat in range(3)
    ]
    pooled = pl.concat(frames)
    model = Plain(frames, "ill", on_time=1).train(rounds=8)
    assert np.allclose(scores(model, pooled), optimum(one_hot(pooled.drop("ill")), pooled["ill"]), atol=1e-6)


def test_sums_that_would_overflow_are_refused():
    frames = [people(300, 0), people(300, 1), people(300, 2).with_columns(pl.col("dose") * 1e6)]
    with pytest.raises(OverflowError):
        Plain(frames, "ill", on_time=2).train()


def test_metrics(tmp_path):
    plain, test = (
        Plain(split(people(600, 1)), "ill"),
        people(400, 2).with_columns(pl.col("age", "dose") // 10 * 10),
    )
    pl.concat([test, test.head(5).with_columns(ill=None)]).write_csv(tmp_path / "test.csv")
    settings, labels = (
        DataSettings(path=tmp_path / "test.csv", label="ill"),
        (test["ill"] == "yes").to_numpy(),
    )
    model, linear = plain.train(), plain.train(model="linear")
    predicted = scores(model, test)
    false_rate, true_rate, _ = roc_curve(labels, predicted)
    assert measure(model, settings, logs.make_log()) == pytest.approx(
        {
            "rows": 400,
            "accuracy": accuracy_score(labels, predicted > 0.5),
            "auc": roc_auc_score(labels, predicted),
            "ks": abs(true_rate - false_rate).max(),
            "log_loss": log_loss(labels, predicted),
        }
    )
    assert measure(linear, settings, logs.make_log())["r2"] == pytest.approx(
        r2_score(labels, scores(linear, test))
    )
    test.with_columns(pl.col("ill").replace("no", "nope")).write_csv(tmp_path / "test.csv")
    with pytest.raises(InputError, match="neither of the model's two classes"):
        measure(model, settings, logs.make_log())
