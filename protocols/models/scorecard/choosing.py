"""Which columns enter a scorecard. Each choice is a function of counts and correlations that were opened."""

from collections.abc import Sequence

import numpy as np

from protocols.arrays import Floats
from protocols.models.scorecard.binning import Binning

MOST_COLUMNS, MOST_CANDIDATES = 30, 90
LEAST_IV = 0.002
MOST_CORRELATION = 0.8
LOW_IV = "its IV is too low"
CORRELATED = "it is correlated with a better column"
WRONG_SIGN = "its sign would be wrong"
NO_GAIN = "it adds too little to the other columns"
_RIDGE = 0.02


def candidates(binnings: Sequence[Binning], most: int = MOST_CANDIDATES) -> list[int]:
    """The positions of the most informative columns."""
    ranked = sorted(range(len(binnings)), key=lambda place: -binnings[place].iv)
    return sorted(place for place in ranked[:most] if binnings[place].iv >= LEAST_IV)


def left_out(binnings: Sequence[Binning], gram: Floats, noise: float = 0) -> dict[int, str]:
    """A candidate's position -> why it stays out. `gram` holds the sums of products of their standardised
    WOE, with `noise` as its deviation.

    This is stepwise least squares, which needs only correlations and counts.
    """
    if not binnings:
        return {}
    norms = np.sqrt(np.maximum(gram.diagonal(), 1e-9 + 3 * noise))
    correlations = gram / np.outer(norms, norms)
    # The ridge outweighs the noise's largest eigenvalue.
    ridge = _RIDGE + 2 * min(len(gram), MOST_COLUMNS) ** 0.5 * noise / np.mean(norms**2)
    np.fill_diagonal(correlations, 1 + ridge)
    contrasts = np.array([own.iv / own.deviation for own in binnings])

    kept, reasons = list[int](), dict.fromkeys(range(len(gram)), NO_GAIN)
    unexplained, residuals = correlations.copy(), contrasts.copy()
    while len(kept) < MOST_COLUMNS and (rest := [at for at in reasons if reasons[at] == NO_GAIN]):
        variances = np.maximum(unexplained.diagonal(), ridge)
        best = rest[(residuals / np.sqrt(variances))[rest].argmax()]
        if residuals[best] <= 0:
            reasons |= dict.fromkeys(rest, WRONG_SIGN)
            break
        reasons |= {at: CORRELATED for at in rest if abs(correlations[best, at]) > MOST_CORRELATION}
        kept.append(best)
        del reasons[best]
        slopes = unexplained[best] / variances[best]
        residuals, unexplained = (
            residuals - slopes * residuals[best],
            unexplained - np.outer(slopes, unexplained[best]),
        )
    while (slopes := np.linalg.solve(correlations[np.ix_(kept, kept)], contrasts[kept])).min() <= 0:
        reasons[kept.pop(int(slopes.argmin()))] = WRONG_SIGN
    return reasons
