"""Training between threads on a plaintext join, and scikit-learn's answer to compare it with."""

from dataclasses import dataclass

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from protocols.models.regression import fitting
from protocols.models.regression.inputs import Inputs
from protocols.models.regression.shape import Shape
from protocols.mpc.engine import DEALER
from protocols.mpc.fixed import encode
from protocols.roles import CLIENT, PROVIDER
from protocols.tables.encode.encoding import FRACTION_BITS, EncodedColumn
from tests.mpc import threads


@dataclass
class Trained:
    coefficients: np.ndarray
    intercept: float
    outcomes: dict
    wires: dict

    def scores(self, features):
        return features @ self.coefficients + self.intercept

    @property
    def metrics(self):
        return self.outcomes[CLIENT].metrics


def word_of(column):
    levels = tuple(np.unique(column))
    return EncodedColumn(
        name="x",
        source="x",
        kind="number",
        shift=column.mean(),
        scale=column.std() or 1,
        levels=levels if len(levels) == 2 else None,
    )


def train(
    features,
    labels,
    held_out=0,
    strength=1.0,
    unmatched=None,
    provider_features=None,
    levels=0,
    seed=0,
    arrange=lambda _engine, inputs: inputs,
):
    """`unmatched` holds rows of features and label that are in their owners' tables but not in the join.

    The first `levels` features are the levels of one category.
    """
    joined = np.column_stack([features, labels]).astype(float)
    logistic = set(labels) <= {0, 1}
    owned = [
        word_of(column) for column in (joined if unmatched is None else np.vstack([joined, unmatched])).T
    ]
    owned[:levels] = [word.model_copy(update={"kind": "level"}) for word in owned[:levels]]
    if logistic:
        owned[-1] = owned[-1].model_copy(update={"shift": 0, "scale": 1, "levels": (0, 1)})
    shifts, scales = np.array([(word.shift, word.scale) for word in owned]).T
    cells = threads.share(encode((joined - shifts) / scales, FRACTION_BITS).T.copy(), seed, dealer=False)
    split = features.shape[1] // 2 if provider_features is None else provider_features
    shape = Shape(
        kind="logistic" if logistic else "linear",
        rows=len(joined),
        held_out=held_out,
        provider_features=[split],
        client_features=features.shape[1] - split,
        strength=strength,
    )
    columns = list(enumerate(owned))
    own = {PROVIDER: dict(columns[:split]), CLIENT: dict(columns[split:]), DEALER: {}}

    def compute(engine):
        shares = cells[engine.seat]
        inputs = Inputs(shape, lambda start, stop: shares[:, start:stop], own[engine.seat])
        return fitting.train(engine, arrange(engine, inputs))

    outcomes, wires = threads.run(compute, seed)
    weights = np.add(outcomes[CLIENT].weights, outcomes[PROVIDER].weights)
    coefficients = weights[:-1] / scales[:-1]
    return Trained(coefficients, weights[-1] + shifts[-1] - coefficients @ shifts[:-1], outcomes, wires)


def optimum(features, labels, strength=1.0, categories=()):
    """The scoring function of the plaintext optimum, which leaves out what the guards do.

    `categories` holds the positions of each category's levels, the commonest first.
    """
    counts = [np.unique(column, return_counts=True)[1] for column in features.T]
    kept = np.array([len(own) == 1 or own.sum() - own.max() >= 10 for own in counts])
    for levels in map(np.array, categories):
        kept[levels] &= features[:, levels].std(axis=0) > 0
        if not kept[levels].all():
            kept[levels[kept[levels]][:1]] = False
    if set(labels) <= {0, 1}:
        model = LogisticRegression(C=strength, solver="newton-cholesky", tol=1e-11, max_iter=500)
    else:
        model = Ridge(alpha=1 / strength)
    fitted = make_pipeline(StandardScaler(), model).fit(features[:, kept], labels)
    return lambda rows: getattr(fitted, "decision_function", fitted.predict)(rows[:, kept])


def log_loss(scores, labels):
    return np.mean(np.logaddexp(0, scores) - labels * scores)
