"""Which columns enter a scorecard. Each choice is a function of counts and correlations that were opened."""

from collections.abc import Sequence

import numpy as np

from protocols.models.scorecard.binning import Binning, Floats

MOST_COLUMNS = 30
LEAST_IV = 0.002
MOST_CORRELATION = 0.8
LOW_IV = f"its IV is under {LEAST_IV}, or not among the {MOST_COLUMNS} highest"
CORRELATED = "it is correlated with a better column"
WRONG_SIGN = "its sign would be wrong"
NO_GAIN = "it adds nothing to the other columns"
_RIDGE = 0.02


def candidates(binnings: Sequence[Binning]) -> list[int]:
    """The positions of the most informative columns."""
    ranked = sorted(range(len(binnings)), key=lambda place: -binnings[place].iv)
    return sorted(place for place in ranked[:MOST_COLUMNS] if binnings[place].iv >= LEAST_IV)


def left_out(binnings: Sequence[Binning], gram: Floats, noise: float = 0) -> dict[int, str]:
    """A candidate's position -> why it stays out. `gram` holds the sums of products of their standardised
    WOE, with `noise` as its deviation.

    Least squares needs only correlations and counts, and foretells which columns would get the wrong sign.
    """
    norms = np.sqrt(np.maximum(gram.diagonal(), 1e-9 + 3 * noise))
    correlations, kept, reasons = gram / np.outer(norms, norms), list[int](), {}
    np.fill_diagonal(correlations, 1)
    for place in sorted(range(len(binnings)), key=lambda place: -binnings[place].iv):
        if (abs(correlations[place, kept]) > MOST_CORRELATION).any():
            reasons[place] = CORRELATED
        else:
            kept.append(place)
    contrasts = np.array([own.contrast / own.deviation for own in binnings])
    while len(kept) > 1:
        # This outweighs the noise's largest eigenvalue.
        ridge = _RIDGE + 2 * len(kept) ** 0.5 * noise / np.mean(norms**2)
        slopes = np.linalg.solve(
            correlations[np.ix_(kept, kept)] + ridge * np.eye(len(kept)), contrasts[kept]
        )
        if slopes.min() > 0:
            break
        reasons[kept.pop(int(slopes.argmin()))] = WRONG_SIGN
    return reasons
