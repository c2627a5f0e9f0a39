"""Each trial's check passes with and without noise, and notices a wrong result."""

import json

import polars
import pytest

from run_party import CATALOG
from runtime.sim.experiments import trials
from runtime.sim.experiments.design import Point
from tests.support.commands import simulate


def simulated(job, folder, exact):
    settings = {"client.train.kind": "regression"} if job == "predict" else {}
    point = Point(rows=1500, columns=8, batch=1500, overlap=0.8, exact=exact, settings=settings)
    simulate(folder, *trials.set_up(job, point, folder, CATALOG)[1])
    return lambda checked: trials.trial_of(checked, CATALOG).verify(folder, point, CATALOG, "client")


@pytest.mark.parametrize("exact", [True, False])
def test_overlap(tmp_path, exact):
    verify, path = simulated("overlap", tmp_path, exact), tmp_path / "out" / "client" / "report.json"
    verify("overlap")
    report = json.loads(path.read_text())
    assert report["steps"]["overlap"]["deviation"] == (0 if exact else 5)
    report["steps"]["overlap"]["common"] = 1201 if exact else 1231
    path.write_text(json.dumps(report))
    with pytest.raises(trials.WrongAnswerError):
        verify("overlap")


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.statistical
def test_train_and_predict(tmp_path, exact):
    verify, path = simulated("predict", tmp_path, exact), tmp_path / "out" / "client" / "scores.csv"
    verify("train"), verify("predict")
    polars.read_csv(path).with_columns(polars.col("score") + 1e-4).write_csv(path)
    with pytest.raises(trials.WrongAnswerError):
        verify("predict")
    if not exact:
        path = path.with_name("report.json")
        report = json.loads(path.read_text())
        report["steps"]["train"]["metrics"] |= {"auc": 0.4, "intervals": {"auc": [0.3, 0.5]}}
        path.write_text(json.dumps(report))
        with pytest.raises(trials.WrongAnswerError, match="a reported AUC"):
            verify("train")
        labels = tmp_path / "client.csv"
        polars.read_csv(labels).with_columns(label=1 - polars.col("label")).write_csv(labels)
        with pytest.raises(trials.WrongAnswerError, match="far worse"):
            verify("train")
