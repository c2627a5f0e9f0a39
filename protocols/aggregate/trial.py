"""`aggregate` in experiments."""

from pathlib import Path

import numpy as np
import polars

from protocols.aggregate.commands import read_model
from protocols.aggregate.pooled.rounds import ALLOWED_ERROR_GAP, ALLOWED_GAP
from protocols.aggregate.settings import CLOUD, MIN_OWNERS
from protocols.trials import generated, plain
from runtime.job import Catalog
from runtime.sim.experiments.design import Point
from runtime.sim.experiments.trials import Trial, WrongAnswerError


def _make(folder: Path, point: Point) -> list[object]:
    draw = np.random.default_rng(point.seed)
    weights, inputs = draw.standard_normal(point.columns), list[object](["--label", generated.LABEL])
    for number in range(point.parties or MIN_OWNERS):
        values = generated.features(draw, point.rows, point.columns)
        columns = {
            **generated.as_columns(values, "x"),
            generated.LABEL: generated.labels(draw, values @ weights),
        }
        polars.DataFrame(columns).write_csv(path := folder / f"site{number}.csv")
        inputs += ["--owner", path]
    return inputs


def _verify(folder: Path, point: Point, _catalog: Catalog, owner: str) -> dict[str, float]:
    if owner != "owner1":
        return {}  # There is one model for all.
    model = read_model(folder / "out" / CLOUD / "model.json")
    pooled = polars.read_csv(folder / "site*.csv")
    features, labels = pooled.select(list(model.coefficients)).to_numpy(), pooled[generated.LABEL].to_numpy()
    coefficients = np.array(list(model.coefficients.values()))
    best = plain.optimum(features, labels, model.C or np.inf)
    slopes = np.linalg.lstsq(features - features.mean(axis=0), best - best.mean())[0]
    design, variances = np.c_[features, np.ones(len(best))], 0.25 / np.cosh(best / 2) ** 2
    penalty = np.diag(np.r_[features.var(axis=0), 0]) / (model.C or np.inf)
    errors = np.linalg.inv(design.T * variances @ design + penalty).diagonal()[:-1] ** 0.5
    gaps = plain.gaps(features, labels, features @ coefficients + model.intercept, model.C or np.inf)
    gaps |= {
        "coefficient_gap": float(np.abs((coefficients - slopes) / errors).max()),
        "rounds_taken": model.rounds,
    }
    allowed_loss_gap = plain.ALLOWED_LOSS_GAP if model.converged else len(errors) / len(labels)
    if not (gaps["coefficient_gap"] <= ALLOWED_GAP and gaps["log_loss_gap"] <= allowed_loss_gap):
        raise WrongAnswerError("the model is not near the optimum of the pooled rows")
    # Only a model whose owners left after one upload may do without, and it says so.
    if model.standard_errors or model.converged or model.rounds > 1 or not model.cautions:
        given = [model.standard_errors.get(name, 0) for name in model.coefficients]
        if np.abs(given / errors - 1).max() > ALLOWED_ERROR_GAP:
            raise WrongAnswerError("the standard errors are not those of the pooled rows")
    return gaps


TRIAL = Trial(_make, _verify)
