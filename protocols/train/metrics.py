"""Held-out metrics, computed in shares and opened to the client alone."""

import math

import numpy as np

from protocols.mpc import comparing, curves, wide
from protocols.mpc.engine import Engine, Shares, numbers, words
from protocols.mpc.inverse import invert
from protocols.train import newton, scaling
from protocols.train.scaling import Scaled

Metrics = dict[str, float | None]
_RANGE_DEVIATIONS = 6
_COARSE_BITS = 14  # Few enough that a sum of squares fits a word.
_RATIO_BITS = 30
_LARGE_CLASS = 500  # One row of so many, wherever it is ranked, moves AUC by 0.002 at most.


def _sums_of_squares(engine: Engine, values: Shares, fraction_bits: int) -> Shares:
    coarse = engine.mask(values, fraction_bits - _COARSE_BITS)
    result: Shares = engine.product(np.multiply, coarse, coarse).sum(axis=-1)
    return result


def _centred(engine: Engine, values: Shares) -> Shares:
    """Less their mean along the last axis. Their sum is under 2^62, and their mean under 2^38."""
    rows = values.shape[-1]
    halved = engine.truncate(values.sum(axis=-1, keepdims=True), rows.bit_length())
    return values - engine.truncate(halved * words(2 ** rows.bit_length() / rows, 22), 22)


def _histograms(engine: Engine, logits: Shares, positive: Shares) -> Shares:
    """For each model and class, counts in bins that span the logits' own mean and deviation."""
    rows = logits.shape[1]
    bins = 1 << 15 if rows < 512 else 1 << 13  # The fewer the pairs, the more a tie costs.
    centred = _centred(engine, logits)
    deviations = np.exp2(np.arange(-7, 4.25, 0.25))
    squares = _sums_of_squares(engine, centred, curves.BITS)
    under = comparing.below(engine, squares, np.ldexp(rows * deviations[:-1] ** 2, 2 * _COARSE_BITS))
    gain_bits = 10
    gains = comparing.stairs(
        engine, under, words(bins / 2 / _RANGE_DEVIATIONS / deviations[:, None], gain_bits)
    )
    places, place_bits, edge = engine.multiply(centred, gains), curves.BITS + gain_bits, bins // 2 - 4
    under = comparing.below(engine, places, (-edge, edge), place_bits, 26)
    places = comparing.clamp(engine, places, under, edge + 2 << place_bits)
    places += engine.public(words([bins // 2], place_bits)) + positive * (bins << place_bits)
    return curves.histogram(engine, places, place_bits, 2 * bins).reshape(-1, 2, bins)


def _ranking(engine: Engine, counts: Shares, rows: int, fits: Shares) -> Shares:
    """For each model: AUC, KS and 1, with `_RATIO_BITS` fraction bits.

    All are zero if a class is empty or, unless every score `fits`, so small that a wrong one would show.
    """
    running = engine.mask(counts.cumsum(axis=-1))
    negatives, positives = running[:, 0], running[:, 1]
    pairs = engine.product(np.multiply, negatives[:, -1], positives[:, -1])
    # Equal scores may fall into neighbouring bins, so those count as ties. The outermost bins are empty.
    beaten = negatives.map(
        lambda own: np.pad(own, [(0, 0), (2, 0)])[:, :-2] + np.pad(own, [(0, 0), (0, 1)], "edge")[:, 1:]
    )
    in_bin = positives.map(lambda own: np.diff(own, prepend=np.uint64(0)))
    twice_won = engine.product(np.multiply, in_bin, beaten).sum(axis=-1)
    gaps = engine.product(np.multiply, negatives, positives[:, -1:])
    gaps -= engine.product(np.multiply, positives, negatives[:, -1:])
    pair_bits = 2 * rows.bit_length() - 2
    widest = comparing.maximum(engine, np.hstack([gaps, -gaps]), max(pair_bits - 18, 0), 21)

    inverses, bits = invert(engine, pairs[:, None, None], 0, rows - 1, rows**2 / 4, 1e-5)
    dropped = bits + 1 - 60
    counted = engine.mask(np.column_stack([twice_won, 2 * widest]), dropped)
    ratios = engine.truncate(engine.product(np.multiply, counted, inverses[:, 0]), 60 - _RATIO_BITS)
    sizes = counts[0].sum(axis=-1) + comparing.counted(engine, fits) * (_LARGE_CLASS - 1)
    [small] = comparing.below(engine, sizes, (_LARGE_CLASS,), bits=26)
    large = comparing.negated(engine, small)
    results = np.hstack([ratios, engine.public(words(np.ones((len(ratios), 1)), _RATIO_BITS))])
    return comparing.select(engine, comparing.select(engine, large[:1], large[1:]), results)


def logistic(engine: Engine, scores: Shares, labels: Shares, scaled: Scaled) -> list[Metrics]:
    rows = len(labels)
    logits = engine.truncate(scores, newton.SCORE_BITS - curves.BITS)
    under = curves.saturation(engine, logits, curves.BITS)
    [negative] = comparing.below(engine, labels, (4,), scaling.LABEL_BITS - 3, 6)
    ones = engine.public(np.ones((1, rows), np.uint64))
    if_positive = comparing.select(engine, comparing.negated(engine, negative), np.vstack([logits, ones]))
    losses = (curves.softplus(engine, logits, under) - if_positive[:-1]).sum(axis=-1)
    clamped = comparing.clamp(engine, logits, under, int(curves.SATURATED * 2**curves.BITS))
    fits = scaling.held_out_fits(engine, scaled)
    ranking = _ranking(engine, _histograms(engine, clamped, if_positive[-1]), rows, fits)
    sums = np.append(losses, engine.public(words([1], _RATIO_BITS)))
    sums = comparing.select(engine, fits, sums)
    table = np.column_stack([ranking, sums[:-1], sums[-1:].repeat(len(losses))])
    opened = numbers(engine.reveal(table, provider=False), _RATIO_BITS)
    return [
        {
            "auc": min(max(auc, 0.0), 1.0) if ranked else None,
            "ks": min(max(ks, 0.0), 1.0) if ranked else None,
            "log_loss": max(math.ldexp(loss, _RATIO_BITS - curves.BITS) / rows, 0.0) if has_loss else None,
        }
        for auc, ks, ranked, loss, has_loss in opened.tolist()
    ]


def linear(
    engine: Engine, scores: Shares, labels: Shares, scaled: Scaled, label_scale: float
) -> list[Metrics]:
    """RMSE and R² together say just what the two sums of squares do, so those are opened."""
    errors = np.vstack([scores - (labels << scaling.BITS), _centred(engine, labels) << scaling.BITS])
    squares = _sums_of_squares(engine, errors, newton.SCORE_BITS)
    # Large coefficients can take a sum past its word, which the same sum without fraction bits shows.
    rough = _sums_of_squares(engine, errors, newton.SCORE_BITS + _COARSE_BITS)
    most, rounding = 1 << 60 - 2 * _COARSE_BITS, 3 * len(labels)
    limits = engine.public(words([most] * len(rough) + [-rounding]))
    [sound] = comparing.below(engine, np.append(rough, -squares[-1:]) - limits)
    sound[-2] = comparing.select(engine, sound[-2:-1], sound[-1:])[0]  # Equal labels have no R².
    # A unit of zero leaves nothing of its sum, not even the blur.
    unit = comparing.select(engine, scaling.held_out_fits(engine, scaled), scaled.units[-1:])
    sums, units = wide.widen(engine, np.stack([squares, comparing.select(engine, sound[:-1], unit)]))
    in_cells = engine.multiply(wide.blurred(engine, sums), engine.multiply(units, units))
    *missed, total = wide.reveal(engine, in_cells, 2 * (_COARSE_BITS + scaling.CELL_BITS), True, False)
    return [
        {
            "rmse": label_scale * math.sqrt(max(own, 0) / len(labels)) if own else None,
            "r2": 1 - own / total if own and total else None,
        }
        for own in missed
    ]
