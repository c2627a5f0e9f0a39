"""Held-out metrics, computed in shares and opened to the client alone."""

import math

import numpy as np

from protocols.mpc import curves
from protocols.mpc.comparing import Bits, below, clamp, maximum, stairs
from protocols.mpc.fixed import Fixed, concatenate, product, stack
from protocols.mpc.inverse import invert
from protocols.mpc.wide import widen
from protocols.roles import CLIENT

Metrics = dict[str, float | None]
_RANGE_DEVIATIONS = 6
_COARSE_BITS = 14  # Few enough that a sum of squares fits 64 bits.
_RATIO_BITS = 30
_LARGE_CLASS = 500  # One row of so many, wherever it is ranked, moves AUC by 0.002 at most.


def _sums_of_squares(values: Fixed, fraction: int) -> Fixed:
    coarse: Fixed = values.masked(fraction)
    return (coarse * coarse).sum()


def _centred(values: Fixed) -> Fixed:
    """Less their mean along the last axis."""
    return values - (values.sum(keepdims=True) / values.shape[-1]).rounded(values.fraction)


def _histograms(logits: Fixed, positive: Fixed) -> Fixed:
    """For each model and class, counts in bins that span the logits' own mean and deviation."""
    rows = logits.shape[1]
    bins = 1 << 15 if rows < 512 else 1 << 13  # The fewer the pairs, the more a tie costs.
    centred, deviations = _centred(logits), np.exp2(np.arange(-7, 4.25, 0.25))
    under = below(_sums_of_squares(centred, _COARSE_BITS), rows * deviations[:-1] ** 2)
    gains = stairs((~under).counted(), bins / 2 / _RANGE_DEVIATIONS / deviations, 10)
    places, edge = centred * gains[:, None], bins // 2 - 4
    places = clamp(places, below(places.narrowed(0, 26), (-edge, edge)), edge + 2)
    counts = curves.histogram(places + bins // 2 + positive * bins, 2 * bins)
    return counts.map(lambda part: part.reshape(-1, 2, bins))


def _ranking(counts: Fixed, rows: int, fits: Bits) -> Fixed:
    """For each model: AUC, KS and 1.

    All are zero if a class is empty or, unless every score `fits`, so small that a wrong one would show.
    """
    running = counts.map(lambda part: part.cumsum(axis=-1), counts.shape[-1]).within(rows).masked(0)
    negatives, positives, most_pairs = running[:, 0], running[:, 1], rows**2 / 4
    pairs = negatives[:, -1] * positives[:, -1]
    # Equal scores may fall into neighbouring bins, so those count as ties. The outermost bins are empty.
    beaten = negatives.map(lambda part: np.pad(part, [(0, 0), (2, 0)])[:, :-2])
    beaten += negatives.map(lambda part: np.pad(part, [(0, 0), (0, 1)], "edge")[:, 1:])
    in_bin = positives.map(lambda part: np.diff(part, prepend=np.uint64(0)))
    won = (in_bin * beaten).sum().within(2 * most_pairs) / 2
    gaps = (negatives * positives[:, -1:] - positives * negatives[:, -1:]).within(most_pairs)
    widest = maximum(concatenate([gaps, -gaps], axis=1), min(20 - 2 * rows.bit_length(), 0), 21)

    inverses = invert(pairs[:, None, None], rows - 1, most_pairs, 1e-5)[:, 0]
    counted = stack([won, widest], axis=1).masked(2 * _RATIO_BITS - inverses.fraction)
    ratios = product(np.multiply, counted, inverses, "fits").rounded(_RATIO_BITS)
    sizes = counts[0].sum().within(rows) + fits.counted() * (_LARGE_CLASS - 1)
    [large] = ~below(sizes.narrowed(0, 26), (_LARGE_CLASS,))
    ones = Fixed.public(counts.engine, np.ones((len(ratios), 1)))
    return (large[:1] & large[1:]) * concatenate([ratios, ones], axis=1)


def logistic(scores: Fixed, labels: Fixed, fits: Bits) -> list[Metrics]:
    """For each row of `scores`. `fits` says that none of them has overflowed."""
    rows, logits = len(labels), scores.rounded(labels.fraction)
    under = curves.saturation(logits)
    [positive] = ~below(labels.narrowed(3, 6), (0.5,))
    if_positive = positive * concatenate([logits, Fixed.public(logits.engine, np.ones((1, rows)))])
    losses = (curves.softplus(logits, under) - if_positive[:-1]).sum()
    counts = _histograms(clamp(logits, under, curves.SATURATED), if_positive[-1].within(1))
    halvings = rows.bit_length()  # A mean has room for the ratios' fraction bits, where a sum may not.
    sums = fits * concatenate([losses.ldexp(-halvings), Fixed.public(logits.engine, [1])])
    has_loss = sums[[-1] * len(losses)]
    table = concatenate([_ranking(counts, rows, fits), stack([sums[:-1], has_loss], axis=1)], axis=1)
    return [
        {
            "auc": min(max(auc, 0.0), 1.0) if ranked else None,
            "ks": min(max(ks, 0.0), 1.0) if ranked else None,
            "log_loss": max(math.ldexp(loss, halvings) / rows, 0.0) if known else None,
        }
        for auc, ks, ranked, loss, known in table.open(CLIENT).tolist()
    ]


def linear(scores: Fixed, labels: Fixed, unit: Fixed, label_scale: float) -> list[Metrics]:
    """RMSE and R² together say just what the two sums of squares do, so those are opened.

    A label of 1 stands for `unit * label_scale`. A `unit` of zero withholds the metrics.
    """
    errors = concatenate([scores - labels, _centred(labels)[None]])
    squares = _sums_of_squares(errors, _COARSE_BITS)
    # Large coefficients can make a sum overflow, which the same sum without fraction bits shows.
    excess = _sums_of_squares(errors, 0) - 2.0 ** (60 - squares.fraction)
    # Equal labels have no R²: their sum of squares is only rounding, under 3 in the last place for each.
    flatness = -squares[-1:].ldexp(squares.fraction) + 3 * len(labels)
    [sound] = below(concatenate([excess, flatness]))
    sums, units = widen(squares, concatenate([sound[:-2], sound[-2:-1] & sound[-1:]]) * unit)
    # An unsound sum is multiplied by zero, after blurring, and so opens as exactly zero.
    *missed, total = (sums.blurred() * (units * units)).open(CLIENT).tolist()
    return [
        {
            "rmse": label_scale * math.sqrt(max(own, 0) / len(labels)) if own else None,
            "r2": 1 - own / total if own and total else None,
        }
        for own in missed
    ]
