"""The fault tests and experiments rest on each job's `verify`, so it must be able to fail."""

import contextlib
import json

import polars
import pytest

from protocols.models import model, registry
from run_party import CATALOG
from runtime.sim.experiments.trials import WrongAnswerError
from tests.faults.scenarios import SCENARIOS, Run


@contextlib.contextmanager
def editing_json(path):
    document = json.loads(path.read_text())
    yield document
    path.write_text(json.dumps(document))


def nudge(path, column):
    """The first value of one column."""
    table = polars.read_csv(path, infer_schema=False)
    row = table[column].is_not_null().arg_max()
    table[row, column] = str(float(table[row, column]) + 1e-4)
    table.write_csv(path)


def join(run):
    """The shares stay, and become the join of another table."""
    path = run.folder / "provider.csv"
    polars.read_csv(path).with_columns(polars.col("x1") + 1e-4).write_csv(path)


def profile(run):
    with editing_json(run.folder / "out/client/profile.json") as written:
        written["columns"][0]["bins"][-1]["bad"] += 50


def train(run):
    with run.store("client") as store:
        shelf, half = model.shelf(store, "provider"), registry.chosen(store)
        name = shelf.current().name
        shelf.remove(name)
        with shelf.draft() as draft:
            draft.commit(name, half.model_copy(update={"intercept": half.intercept + 0.1}))


def predict(run):
    nudge(run.folder / "out/client/scores.csv", "score")


def lookup(run):
    nudge(run.folder / "out/client/rows.csv", "x1")


def overlap(run):
    with editing_json(run.folder / "out/client/report.json") as report:
        report["steps"]["overlap"]["common"] //= 2  # Further than noise goes.


def aggregate(run):
    with editing_json(run.folder / "out/cloud/model.json") as written:
        written["coefficients"]["x1"] *= -10


TAMPERING = {
    tamper.__name__: tamper for tamper in (join, profile, train, predict, lookup, overlap, aggregate)
}


@pytest.mark.parametrize("job", CATALOG.jobs)
def test_neither_a_wrong_result_nor_an_earlier_one_verifies(tmp_path, job):
    with Run(SCENARIOS[job], tmp_path) as run:
        run.succeed()
        run.stop_services()
        TAMPERING[job](run)
        with pytest.raises(WrongAnswerError):
            run.verify()
        run.outdate_results()
        with pytest.raises(AssertionError, match="from an earlier run"):
            run.verify()


def test_trees_with_a_wrong_part_do_not_verify(tmp_path):
    with Run(SCENARIOS["trees"], tmp_path) as run:
        run.succeed()
        run.stop_services()
        with run.store("client") as store:
            shelf, half = model.shelf(store, "provider"), registry.chosen(store)
            forest = half.forest.model_copy(update={"start": half.forest.start + 1})
            shelf.remove(half.id)
            with shelf.draft() as draft:
                draft.commit(half.id, half.model_copy(update={"forest": forest}))
        with pytest.raises(WrongAnswerError):
            run.verify()
