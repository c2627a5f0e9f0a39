"""Each row's score without one provider, which is what a buyer would have if it dropped that one.

Merely leaving the provider's part out would credit it with all that the others know too. So the part is
replaced by its least-squares prediction from *components* that the other owners hold: their own parts or, in
a scorecard, their candidate columns. That takes only the components' Gram matrix, which is opened to the
client with noise. It uses no label.
"""

from collections.abc import Sequence

import numpy as np

from protocols.arrays import Floats
from protocols.models.regression import noised
from protocols.models.regression.clipping import CELL_BITS
from protocols.mpc.comparing import below, clamp
from protocols.mpc.engine import Engine
from protocols.mpc.fixed import UNBOUNDED, Fixed, concatenate, mask
from protocols.roles import CLIENT

PART = 0.03
"""Of the training rows' cost, for the Gram matrix of the owners' parts."""
_BITS, _LARGEST_FACTOR = 14, 16
_TYPICAL_PART, _LARGEST_PART = 0.5, 4
_GRAM_ROWS, _RIDGE = 1 << 14, 1e-5


def changes(engine: Engine, gram: Floats, noise: float, owners: Sequence[str]) -> Floats:
    """At the client, (providers, components, components): row i says what to add, without that provider, for
    each unit of component i in the score.
    """
    result = np.zeros((len(engine.providers), *gram.shape))
    for own, seat in zip(result, engine.providers if engine.leads else (), strict=False):
        lost = np.array(owners) == seat
        sizes, axes = np.linalg.eigh(gram[~lost][:, ~lost])
        ridge = (
            _RIDGE * (1 + abs(gram).max()) + 2 * noise * len(sizes) ** 0.5
        )  # The noise's largest eigenvalue.
        own[np.ix_(lost, ~lost)] = gram[lost][:, ~lost] @ axes / (sizes.clip(0) + ridge) @ axes.T
        own[lost, lost] = -1
    return result


def factors(engine: Engine, values: Floats) -> Fixed:
    """The client's, in shares."""
    return Fixed.private(
        engine, CLIENT, values.clip(-_LARGEST_FACTOR, _LARGEST_FACTOR), _BITS, _LARGEST_FACTOR
    )


def changed(scores: Fixed, factors: Fixed, components: Fixed) -> Fixed:
    """(providers, rows). A score that overflows is wrong, and still counts as one row."""
    return factors.matmul(components, UNBOUNDED) + scores.within(UNBOUNDED)


def by_parts(scores: Fixed, parts: Fixed, weights: Fixed, rho: float, training_rows: float = 0) -> Fixed:
    """`parts` has a row for each side. `rho` is the cost of this alone, for rows that a person changes."""
    engine, parts = scores.engine, parts.within(UNBOUNDED).rounded(_BITS)
    parts = concatenate([parts, Fixed.public(engine, np.full((1, len(scores)), _TYPICAL_PART), _BITS)])
    sample = (parts[:, :_GRAM_ROWS] / _TYPICAL_PART).rounded(CELL_BITS)  # Too small to wrap in the clamp.
    largest = _LARGEST_PART / _TYPICAL_PART
    [sample] = mask(clamp(sample, below(sample, (-largest, largest)), largest))
    tuning = noised.Tuning(True, min(training_rows, _GRAM_ROWS), len(parts), rho, replaces=True)
    gram, noise = noised.opened_gram(sample, weights[:_GRAM_ROWS], sample.bound, tuning)
    added = changes(engine, gram, noise, [*engine.sides, CLIENT]).sum(axis=1)
    return changed(scores, factors(engine, added), parts)
