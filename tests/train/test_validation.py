"""Weights, a hold-out by date and the reports, for every kind: real processes, TLS and files."""

import hashlib
import re
from datetime import date

import numpy as np
import polars
import pytest
from scipy.special import expit
from sklearn.metrics import r2_score, roc_auc_score

from protocols.tables.encode.expanding import bin_bytes
from protocols.trials import plain
from runtime.errors import InputError
from tests.reports.pages import HOSTILE, Page
from tests.support.commands import cli
from tests.support.hosts import Hosts
from tests.support.joins import init, run_join
from tests.trees.test_commands import train

KINDS = {"regression": [], "scorecard": [], "trees": ["train.trees=12", "train.depth=2"]}
DATA = "data.weight=times", "data.date=opened"
THEIRS, OURS, LABEL = f"debt {HOSTILE}", f"loan {HOSTILE}", "went bad"


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    """Of the good, one in three is kept, with a weight of 3. A tenth of the rows weigh nothing, and lie."""
    folder, draw, rows = tmp_path_factory.mktemp("validation"), np.random.default_rng(0), 16_000
    debt, loan = draw.normal(size=(2, rows)).round(2)
    risk, lies = 1.2 * debt + 0.7 * loan - 1.7, draw.random(rows) < 0.1
    bad = risk + draw.logistic(size=rows) > 0
    table = polars.DataFrame(
        {
            "id": np.arange(rows) + 10**9,
            THEIRS: debt,
            OURS: loan,
            "tier": draw.choice([HOSTILE, "plain"], rows),
            "opened": np.datetime64("2024-01-01") + draw.integers(0, 366, rows),
            "times": np.where(bad, 1, 3) * ~lies,
            LABEL: (bad | lies) * 1,
            "loss": 5000 + 1000 * (risk + draw.normal(size=rows) + 20 * lies),
        }
    ).filter(bad | (draw.random(rows) < 1 / 3))
    table[200:].select("id", THEIRS).write_csv(folder / "provider.csv")
    table.drop(THEIRS).write_csv(folder / "client.csv")
    files = "--provider", folder / "provider.csv", "--client", folder / "client.csv"
    with Hosts(init("train", folder, *files, "--id", "id", "--label", LABEL, "--exact")) as hosts:
        hosts.start("cloud"), hosts.start("provider")
        # With noise, the join has fillers.
        hosts.join = run_join(hosts, None, *DATA, "data.drop=loss", "privacy.epsilon=5")
        hosts.plain = table[200:]
        yield hosts


def pages(hosts):
    return [Page((hosts.folder / "out" / side / "model.html").read_text()) for side in ("provider", "client")]


def on_held_out(hosts, halves, first_day, label):
    rows = hosts.plain.filter(polars.col("opened") >= first_day)
    scores = sum(plain.scores(rows, half, half.encoding) for half in halves)
    return scores, rows[label].to_numpy(), rows["times"].to_numpy()


@pytest.mark.parametrize("epsilon", ["exact", 5])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.statistical
def test_weights_and_dates_reach_the_model_its_metrics_and_its_report(hosts, kind, epsilon):
    options = f"train.join={hosts.join.id}", f"train.kind={kind}", f"privacy.epsilon={epsilon}"
    halves = train(hosts, *options, *KINDS[kind], "train.holdout_from=2024-09-01")
    scores, labels, weights = on_held_out(hosts, halves, date(2024, 9, 1), LABEL)
    # Without weights, the mean would be about 0.55.
    assert np.average(expit(scores), weights=weights) == pytest.approx(
        np.average(labels, weights=weights), abs=0.04
    )
    evaluation, slack = halves[1].record.evaluation, 0.003 if epsilon == "exact" else 0.12
    auc = evaluation.joint.metrics["auc"].value
    assert auc == pytest.approx(roc_auc_score(labels, scores, sample_weight=weights), abs=slack)
    if epsilon == "exact":
        assert 4 * sum(evaluation.joint.histogram.weights) == weights.sum()

    providers, clients = pages(hosts)
    digest = hashlib.sha256((hosts.folder / "client.csv").read_bytes()).hexdigest()
    assert clients.plots == ["ROC", "KS", "Gains", "Calibration"]
    assert ("No bound" in clients.text) == ("epsilon 5 at" not in clients.text) == (epsilon == "exact")
    private = OURS, LABEL, digest, "2024-09-01", "times", f"AUC is {auc:.3f}"
    assert all(fact in clients.text for fact in (*private, halves[1].id, halves[1].version))
    providers_all = providers.text + halves[0].model_dump_json()
    assert THEIRS in providers.text and THEIRS not in clients.text
    assert not providers.plots and not any(fact in providers_all for fact in private)
    if card := halves[0].card:
        # Each band of the page has the points of the values in it.
        bands = re.findall(r"([-\d.]+) to < [-\d.]+ (-?\d+)", providers.text.replace("\N{MINUS SIGN}", "-"))
        starts = np.array([[float(start) for start, _ in bands]])
        points = card.total(bin_bytes(starts, halves[0].encoding), halves[0].encoding)
        assert len(bands) > 3 and points.tolist() == [int(own) for _, own in bands]


@pytest.mark.parametrize("kind", ["regression", "trees"])
def test_a_number_is_measured_on_the_latest_part(hosts, kind):
    run_join(hosts, None, *DATA, "data.label=loss", f"data.drop={LABEL}")
    halves = train(hosts, f"train.kind={kind}", *KINDS[kind], "train.holdout_by=date")
    first_day = date.fromisoformat(halves[1].record.settings["train.holdout_from"])
    assert (hosts.plain["opened"] >= first_day).mean() == pytest.approx(0.2, abs=0.01)
    scores, labels, weights = on_held_out(hosts, halves, first_day, "loss")
    r2 = halves[1].record.evaluation.joint.metrics["r2"].value
    assert 0.4 < r2 == pytest.approx(r2_score(labels, scores, sample_weight=weights), abs=0.003)
    assert pages(hosts)[1].plots == ["Calibration", "Ranking"]


def test_what_cannot_be_held_out_or_weighed_is_refused(hosts):
    with pytest.raises(InputError, match="runs from 2024-01-01 to 2024-12-31"):
        train(hosts, f"train.join={hosts.join.id}", "train.holdout_from=2025-01-01")
    with pytest.raises(InputError, match=r"needs join\.flow: sealed"):
        run_join(hosts, None, *DATA, "join.flow=shuffled")
    run_join(hosts)
    with pytest.raises(InputError, match="has no dates"):
        train(hosts, "train.holdout_by=date")


def test_an_earlier_models_report_comes_from_the_store(hosts, tmp_path):
    options = f"train.join={hosts.join.id}", "train.kind=regression"
    _, earlier = train(hosts, *options, "train.holdout=0")
    page = (hosts.folder / "out" / "client" / "model.html").read_text()
    assert "No rows were held out" in page
    train(hosts, *options)
    cli("export", hosts.config("client"), "--model", earlier.id, "-o", tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text() == page
