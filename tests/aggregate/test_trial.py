"""The fault tests and experiments rest on `verify`, so it must notice wrong or missing standard errors."""

import polars as pl
import pytest

from protocols.aggregate.results import write_results
from protocols.aggregate.trial import TRIAL
from runtime.sim.experiments.design import Point
from runtime.sim.experiments.trials import WrongAnswerError
from tests.aggregate.parties import CATALOG
from tests.aggregate.plain import Plain


def test_only_a_model_whose_owners_left_verifies_without_standard_errors(tmp_path):
    point = Point(rows=300, columns=2)
    TRIAL.make(tmp_path, point)
    plain = Plain([pl.read_csv(path) for path in tmp_path.glob("site*.csv")], "label")
    (folder := tmp_path / "out" / "cloud").mkdir(parents=True)

    def verify(model, **changes):
        write_results(model.model_copy(update=changes), folder)
        TRIAL.verify(tmp_path, point, CATALOG, "owner1")

    early = plain.train(stay=False)
    assert not early.standard_errors
    verify(early)
    for model in (plain.train(), plain.train(rounds=8)):
        verify(model)
        for errors in ({}, {name: 1.02 * error for name, error in model.standard_errors.items()}):
            with pytest.raises(WrongAnswerError, match="standard errors"):
                verify(model, standard_errors=errors, cautions=early.cautions)
