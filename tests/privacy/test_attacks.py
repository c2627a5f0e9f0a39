"""Reading a person from an output, with ordinary commands. It works under `exact`, and not by default."""

import contextlib
import itertools
import json

import numpy as np
import polars
import pytest
from sklearn.metrics import roc_auc_score

from tests.support.hosts import Hosts, wait_for
from tests.support.joins import init

PROBED = 40
RANGES = {**{f"x{number}": 4 for number in range(6)}, "income": 100}


@contextlib.contextmanager
def services(folder, provider, exact, cap=1000):
    provider.write_csv(folder / "provider.csv")
    provider.select("id").write_csv(folder / "applicants.csv")
    (folder / "client.csv").touch()
    files = "--provider", folder / "provider.csv", "--client", folder / "client.csv"
    inputs = (
        *files,
        "--id",
        "id",
        "--label",
        "y",
        "--score",
        folder / "applicants.csv",
        "--kind",
        "regression",
    )
    with Hosts(init("predict", folder, *inputs, exact=exact)) as hosts:
        hosts.start("cloud")
        hosts.start("provider", f"privacy.monthly_epsilon={cap}")
        hosts.exact = exact
        yield hosts


def run(hosts, table, jobs, *settings, status=0):
    if table is not None:
        table.write_csv(hosts.folder / "client.csv")
    usual = f"jobs=[{jobs}]", "train.holdout=0", "train.kind=linear", "privacy.monthly_epsilon=1000"
    return hosts.run("client", *usual, *settings, status=status)


def half(hosts, side):
    """The side's copy of the last model."""
    model, path = (
        hosts.report("client")["steps"]["train"]["model"],
        hosts.folder / "out" / side / "model.json",
    )
    return wait_for(
        lambda: path.exists() and (own := json.loads(path.read_text()))["id"] == model and own, side
    )


def coefficients(hosts, side):
    return np.array([*half(hosts, side)["coefficients"].values()])


def scores(hosts):
    return polars.read_csv(hosts.folder / "out" / "client" / "scores.csv")["score"].to_numpy()


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.statistical
def test_a_column_for_each_person_shows_either_side_who_matched_and_what_they_have(tmp_path, exact):
    draw, common = np.random.default_rng(0), np.arange(1000, 2500)
    income = draw.normal(size=3000) * (np.arange(3000) >= PROBED)
    labels = 1 * (income + draw.normal(size=3000) / 2 > 0)
    asked = {"provider": np.arange(PROBED), "client": 100 + np.arange(PROBED)}
    matches = np.arange(PROBED) % 2 == 0

    def table(side, other, **columns):
        ids = np.r_[asked[side], asked[other][matches], common]
        probes = {f"is{one}": (ids == one) + 1e-6 * draw.normal(size=len(ids)) for one in asked[side]}
        return polars.DataFrame({"id": ids, **probes, **{name: own[ids] for name, own in columns.items()}})

    with services(tmp_path, table("provider", "client", income=income), exact) as hosts:
        run(hosts, table("client", "provider", y=labels), "join, train")
        own = {side: coefficients(hosts, side)[:PROBED] for side in asked}
    # A person who matched pins the coefficient to their residual. Otherwise it is huge.
    membership = [roc_auc_score(matches, -abs(own[side])) for side in asked]
    right_labels = np.mean((own["provider"] > 0)[matches] == labels[asked["provider"][matches]])
    targets = asked["client"][matches]
    incomes = np.corrcoef(labels[targets] - own["client"][matches], income[targets])[0, 1]
    if exact:
        assert min(membership) > 0.95 and right_labels >= 0.95 and incomes > 0.9
    else:
        assert max(membership) < 0.87 and right_labels < 0.95 and incomes < 0.8


@pytest.fixture(scope="module", params=[True, False], ids=["exact", "default"])
def bureau(request, tmp_path_factory):
    """Services on 2,000 records of small integers. `table` has them, with a label that all columns feed."""
    draw = np.random.default_rng(1)
    records = np.column_stack([draw.integers(size, size=2000) for size in RANGES.values()])
    provider = polars.DataFrame(records, list(RANGES)).with_row_index("id")
    standard = (records - records.mean(axis=0)) / records.std(axis=0)
    with services(tmp_path_factory.mktemp("bureau"), provider, request.param) as hosts:
        hosts.records, hosts.standard = records, standard
        hosts.table = provider.with_columns(y=1 * (standard.sum(axis=1) / 4 > draw.normal(size=2000)))
        yield hosts


def test_one_more_id_shows_in_the_count(bureau):
    def count(*more):
        run(
            bureau,
            polars.DataFrame({"id": [*range(300), *more], "y": np.arange(300 + len(more)) % 2}),
            "join",
        )
        return bureau.report("client")["steps"]["join"]["matches"]

    before = count()
    changes = [count(one) - before for one in (500, 9000, 501, 9001, 502, 9002)]
    assert (changes == [1, 0] * 3) == bureau.exact
    assert max(map(abs, changes)) <= 61


@pytest.mark.statistical
def test_one_more_customer_shows_in_the_provider_s_coefficients(bureau):
    def trained(*more):
        run(bureau, bureau.table.select("id", "y")[[*range(1900), *more]], "join, train")
        return coefficients(bureau, "provider") * bureau.records.std(axis=0)

    before, found = trained(), 0
    for customer in (1950, 1951, 1952):
        # The coefficients move along the new row, towards its label.
        moved = np.cov(bureau.standard.T) @ (trained(customer) - before)
        along = bureau.standard @ moved / np.linalg.norm(bureau.standard, axis=1)
        guess = int(abs(along).argmax())
        found += (guess, along[guess] > 0) == (customer, bureau.table["y"][customer])
    assert found == 3 if bureau.exact else found <= 1


@pytest.mark.statistical
def test_one_partial_score_is_a_whole_record(bureau):
    run(bureau, bureau.table.select("id", "y"), "join, train, predict")
    partial = scores(bureau) - half(bureau, "client")["intercept"] - half(bureau, "provider")["intercept"]
    possible = np.array([*itertools.product(*map(range, RANGES.values()))])
    sums = possible @ coefficients(bureau, "provider")
    order = sums.argsort()
    solved = possible[order[np.searchsorted(sums[order], partial - 1e-13).clip(max=len(sums) - 1)]]
    right = (solved == bureau.records).all(axis=1).mean()
    assert right > 0.99 if bureau.exact else right < 0.01 and 30 < len(set(partial)) <= 256
    assert partial == pytest.approx(bureau.records @ coefficients(bureau, "provider"), abs=0.02)


def test_a_known_column_as_the_label_makes_predict_a_lookup_of_it(bureau):
    incomes, known = bureau.records[:, -1], bureau.table.select("id", y="income")
    if bureau.exact:
        run(bureau, known[:50], "join, train, predict", "train.C=1000")
        assert (scores(bureau).round() == incomes).all()
        return
    refusal = run(bureau, known[:50], "join, train, predict", status=1).stderr
    assert "too few to learn from under noise" in refusal and "exact" in refusal
    for settings in (["train.columns=[income]"], []):
        assert "approve" in run(bureau, known[:1000], "join, train", *settings).stdout
        model = half(bureau, "client")["id"]
        assert f"approve CONFIG {model}" in run(bureau, None, "predict", status=1).stderr
    status = bureau.run("provider", command="status").stdout
    assert f"{model}  waits for approve\n    income " in status
    assert "2 models wait" in bureau.run("provider", command="approve", status=2).stderr
    assert "income explains" in bureau.run("provider", command="approve", arguments=[model]).stdout
    run(bureau, None, "predict")
    assert np.corrcoef(scores(bureau), incomes)[0, 1] > 0.95


def test_cheap_models_do_not_multiply_what_scores_tell(tmp_path):
    draw = np.random.default_rng(2)
    table = polars.DataFrame(draw.normal(size=(1500, 4)), list("abcd")).with_row_index("id")
    labels = table.select("id", y=polars.sum_horizontal(*"abcd"))
    with services(tmp_path, table, exact=False, cap=8) as hosts:  # Two models, at epsilon 5.
        jobs = ["join, train", "train", "train"]
        told = [run(hosts, labels, own, "privacy.epsilon=2").stdout for own in jobs]
        assert ["many models" in own for own in told] == [False, False, True]
        assert "approve" in run(hosts, None, "predict", status=1).stderr
        hosts.run("provider", command="approve")
        run(hosts, None, "predict")
