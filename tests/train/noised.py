"""The noised regression between threads, on a plaintext join."""

import numpy as np

from protocols.models.regression import noised_training
from protocols.models.regression.inputs import Inputs
from protocols.models.regression.shape import Shape
from protocols.mpc.engine import DEALER
from protocols.mpc.fixed import Fixed, encode
from protocols.privacy.accounting import rho_of
from protocols.privacy.settings import DEFAULT_EPSILON
from protocols.roles import CLIENT, PROVIDER
from protocols.tables.encode.encoding import FRACTION_BITS
from tests.mpc import threads
from tests.train.plain import Trained, word_of

RHO = rho_of(DEFAULT_EPSILON)


def train(features, labels, weights=None, rho=RHO, keep="matched", columns=None, seed=0):
    """`columns` is the encoding of the features and the label, by default from these rows."""
    joined, logistic = np.column_stack([features, labels]).astype(float), set(labels) <= {0, 1}
    columns = columns or [word_of(column) for column in joined.T]
    if logistic:
        columns[-1] = columns[-1].model_copy(update={"shift": 0, "scale": 1})
    shifts, scales = np.array([(column.shift, column.scale) for column in columns]).T
    cells = threads.share(encode((joined - shifts) / scales, FRACTION_BITS).T.copy(), seed, dealer=False)
    weights = np.ones(len(joined)) if weights is None else weights
    fraction = 0 if set(weights) <= {0, 1} else 16
    shared_weights, split = threads.share(encode(weights, fraction), seed + 1), features.shape[1] // 2
    shape = Shape(
        kind="logistic" if logistic else "linear",
        rows=len(joined),
        held_out=0,
        provider_features=[split],
        client_features=features.shape[1] - split,
        strength=1.0,
    )
    tuning = noised_training.tuning_for(shape, rho, len(weights), keep)
    placed = list(enumerate(columns))
    own = {PROVIDER: dict(placed[:split]), CLIENT: dict(placed[split:]), DEALER: {}}

    def compute(engine):
        inputs = Inputs(shape, lambda start, stop: cells[engine.seat][:, start:stop], own[engine.seat])
        rows = Fixed(engine, shared_weights[engine.seat], fraction=fraction, bound=1)
        return noised_training.train(engine, inputs, rows, tuning)

    outcomes, wires = threads.run(compute, seed)
    opened = np.add(outcomes[CLIENT].weights, outcomes[PROVIDER].weights)
    coefficients = opened[:-1] / scales[:-1]
    return Trained(coefficients, opened[-1] + shifts[-1] - coefficients @ shifts[:-1], outcomes, wires)
