"""Sums of the held-out rows by score, computed in shares and opened to the client alone.

All parties run this. `scores` has a row for the joint model, one for the client-only model and, with several
providers, one for the model without each. `weights` is 0 for a row that is not held out. `rho` is the cost in
zCDP of adding one row, or infinite under `exact`. Under noise, what a row adds to any sum is bounded whatever
its score and label.
"""

import math
from collections.abc import Callable
from itertools import chain

import numpy as np

from protocols.arrays import Floats, Integers
from protocols.models.evaluation import estimates
from protocols.models.evaluation.estimates import Evaluation, Histogram, Without
from protocols.models.regression.shape import GROUP_ROWS
from protocols.mpc import bins, digits
from protocols.mpc.comparing import below, clamp, floor
from protocols.mpc.engine import Engine
from protocols.mpc.fixed import UNBOUNDED, Fixed, concatenate, stack
from protocols.mpc.noising import Allowance
from protocols.roles import CLIENT

_LOGIT_REACH, _NUMBER_REACH = 8, 4  # Of the histogram, on each side of its centre.
_NOISED_CLIP, _EXACT_CLIP = 4, 64  # Of errors and labels, in the label's deviations.
_PAIRED_ROWS = 1 << 14  # Enough for a variance. The rows are in a random order.
_DRIFT_ROWS = 1 << 13
_ROWS_FOR_FINE_BINS = 800  # In deviations of the noise. With fewer, that costs an AUC more than ties do.
_ROW_BOUND = 1.001  # A weight of 1, and rounding.
_SCORE_BITS, _RANK_BITS, _PART_BITS, _SUM_BITS = 18, 12, 19, 30


def _clipped(values: Fixed, limit: float) -> Fixed:
    return clamp(values, below(values, (-limit, limit)), limit)


def _occupied(totals: Floats, deviation: float) -> slice:
    """The run of bins that holds the most beyond what noise explains. Outside it, there is little else."""
    running = np.r_[0, (totals - deviation / 2).cumsum()]
    stop = max(int((running - np.minimum.accumulate(running)).argmax()), 1)
    start = int(running[:stop].argmin())
    # The run tends to end where the noise turns negative, and before a thin tail. The margin undoes both.
    margin = len(totals) // 32 + 1
    return slice(max(start - margin, 0), min(stop + margin, len(totals)))


def _grouped(sums: Fixed) -> Fixed:
    """Running sums over the bins, with zeros except where a group ends. The first vector counts rows.

    A group ends in the middle of an aligned run of 2^k bins whose halves both hold enough rows. Between any
    two such places lies one whole half, so no group is small.
    """
    size = sums.shape[-1]
    running = sums.map(lambda part: np.pad(part, [(0, 0), (0, 0), (1, 0)]).cumsum(axis=-1), size)
    rows, ends = running[0], np.arange(1, size + 1)
    half = ends & -ends
    after = np.where(ends < size, ends, 0)  # The last end only needs enough rows before it.
    halves = stack([rows[:, ends] - rows[:, ends - half], rows[:, after + half] - rows[:, after]])
    enough = ~below(halves, (GROUP_ROWS,))[0]
    return (enough[0] & enough[1]) * running[..., 1:]


class _Tally:
    """Opens each model's sums of some vectors by score, and then some totals, all with the same noise."""

    def __init__(
        self, scores: Fixed, weights: Fixed, reach: int, rho: float, totals: int, rows: float = math.inf
    ) -> None:
        """A row may move each model's sums, and each of so many totals, by `_ROW_BOUND` in L2 norm."""
        self._allowance, self._pieces, self._totals = Allowance(rho), len(scores) + totals, totals
        self.deviation = deviation = self._allowance.deviation(_ROW_BOUND, 1 / self._pieces)
        self.size = 128 if not deviation else 64 if rows >= _ROWS_FOR_FINE_BINS * deviation else 32
        step = 2 * reach / self.size
        narrow = scores.within(UNBOUNDED).narrowed(10, 32)  # What overflows lands in a wrong bin, but in one.
        places = _clipped(narrow, reach - step / 2) / step + self.size // 2
        self.bins = floor(places)
        self.middles = step * (np.arange(self.size) + 0.5) - reach
        self.first_blocks = list[digits.Digits]()
        """Of the first `_PAIRED_ROWS`, once the sums are opened."""
        self.counted = None
        """Under `exact`: 1 for each row that has any weight."""
        if not deviation:
            self.counted = (
                (~below(weights, (2.0**-weights.fraction,))[0]).counted() if weights.fraction else weights
            )

    def _opened(self, sums: Fixed, pieces: int) -> Floats:
        if self.deviation:
            sums = self._allowance.noised(sums, _ROW_BOUND * math.sqrt(pieces), pieces / self._pieces)
        return sums.open(CLIENT)

    def open(self, vectors: Fixed) -> list[tuple[Floats, Floats, Integers]]:
        """For each model: its groups' mean scores, their sums, and the group of each bin."""
        if self.counted is not None:
            vectors = concatenate([self.counted[None], vectors])
        count, ring = len(self.bins), bins.ring_for(vectors)
        self.first_blocks += digits.blocks(self.bins[:, :_PAIRED_ROWS], self.size, ring)
        others = digits.blocks(self.bins[:, _PAIRED_ROWS:], self.size, ring)
        sums = digits.sums(chain(self.first_blocks, others), vectors, ring)
        everywhere, models = np.arange(self.size), []
        if self.deviation:
            for own in self._opened(sums, count).swapaxes(0, 1):
                kept = _occupied(own.sum(axis=0), self.deviation * math.sqrt(len(own)))
                groups = everywhere.clip(kept.start, kept.stop - 1) - kept.start
                models.append((self.middles[kept], own[:, kept], groups))
            return models
        for own in _grouped(concatenate([sums, sums[:1] * everywhere])).open(CLIENT).swapaxes(0, 1):
            ends = np.flatnonzero(own[0])
            rows, *totals, places = np.diff(own[:, ends], prepend=0)
            middles = np.interp(places / rows, everywhere, self.middles)
            models.append((middles, np.array(totals), np.searchsorted(ends[:-1], everywhere)))
        return models

    def edges(self, groups: Integers) -> Floats:
        """Where each group but the first begins."""
        return np.asarray((self.middles[1:] + self.middles[:-1])[np.diff(groups) > 0] / 2)

    def totals(self, terms: Fixed) -> Floats:
        """Opens sums over the first so many rows. Under `exact`, too few rows give zeros."""
        sums = terms.sum()
        if self.counted is not None:
            sums = ~below(self.counted[: terms.shape[-1]].sum(keepdims=True), (GROUP_ROWS,))[0] * sums
        return self._opened(sums, self._totals)


def _times(left: Fixed, right: Fixed, fraction: int = _SUM_BITS) -> Fixed:
    result = left * right
    return result.rounded(min(result.fraction, fraction))


def _compared(engine: Engine, pairs: list[Evaluation]) -> Evaluation:
    """From the joint model's evaluations against each of the others."""
    without = {
        seat: Without(metric=own.client_only.metrics[own.headline], lost=own.lift)
        for seat, own in zip(engine.providers, pairs[1:], strict=False)
    }
    return pairs[0].model_copy(update={"without": without})


def of_parts(
    parts: Fixed, weights: Fixed, found: Callable[[str], Fixed], rho: float, scale: float | None
) -> dict[str, Histogram]:
    """For each provider, the rows that it holds by its part of the score: the reference for drift.

    `found` is 1 for those rows. `scale` is the client's unit of a number, or None for logits.
    """
    engine, histograms = parts.engine, {}
    # No edge lies where rounding a logit to sixteenths could take it across.
    reach, offset, unit = (_LOGIT_REACH, 1 / 32, 1) if scale is None else (_NUMBER_REACH, 0, scale)
    for seat, part in zip(engine.providers, parts[:-1, :_DRIFT_ROWS].rounded(_SCORE_BITS), strict=True):
        held = (weights[:_DRIFT_ROWS] * found(seat)[:_DRIFT_ROWS]).within(1)
        tally = _Tally(part[None] - offset, held, reach, rho / len(engine.providers), 0)
        [(middles, [sums], groups)] = tally.open(held[None])
        histograms[seat] = Histogram(
            scores=(unit * (middles + offset)).tolist(),
            weights=sums.tolist(),
            labels=[],
            edges=(unit * (tally.edges(groups) + offset)).tolist(),
            deviation=tally.deviation,
        )
    return histograms


def of_classes(
    scores: Fixed, labels: Fixed, weights: Fixed, rho: float, centre: float = 0, rows: float = math.inf
) -> Evaluation | None:
    """For logits and labels of 0 or 1. The result is None at all but the client.

    `centre` is a logit near the middle of the scores. Only the client's counts.
    `rows` is about how many are held out, as all parties know it.
    """
    engine, weighted = scores.engine, weights.fraction > 0
    positives = ~below(labels.within(UNBOUNDED).narrowed(3, 6), (0.5,))[0] * weights
    classes = stack([weights - positives, positives]).within(1)
    shift = Fixed.private(engine, CLIENT, [centre := float(np.clip(centre, -16, 16))], scores.fraction, 16)
    # A row is in one bin of each model, and in one class's sum of rank gaps and of squared weights.
    tally = _Tally(scores - shift, weights, _LOGIT_REACH, rho, 1 + weighted, rows)
    opened = tally.open(classes)

    ranks = np.zeros((len(scores), tally.size))
    for own, (_, sums, groups) in zip(ranks, opened, strict=True):
        if sums.sum() > 0:
            own[:] = estimates.mid_ranks(sums.sum(axis=0)).clip(0, 1)[groups]
    table = Fixed.private(engine, CLIENT, ranks, _RANK_BITS, 1)
    ranked = digits.entries(tally.first_blocks, table, tally.first_blocks[0].low.ring)
    gaps = (ranked[:1] - ranked[1:]).within(1).masked(_RANK_BITS)
    halvings = math.ceil(math.log2(len(gaps)) / 2)  # So that all of a row's squared gaps are as long as one.
    factors = concatenate([(gaps * gaps).ldexp(-halvings), weights[None, :_PAIRED_ROWS]][: 1 + weighted])
    totals = tally.totals(_times(factors[:, None], classes[:, :_PAIRED_ROWS]))
    if engine.seat != CLIENT:
        return None
    histograms = [
        Histogram(
            scores=(middles + centre).tolist(),
            weights=sums.sum(axis=0).tolist(),
            labels=sums[1].tolist(),
            edges=(tally.edges(groups) + centre).tolist(),
            deviation=tally.deviation * math.sqrt(2),
        )
        for middles, sums, groups in opened
    ]
    # `estimates` allows for one deviation of noise on a sum, and these have more once they are doubled back.
    squares = np.ldexp(totals[: len(gaps)] + tally.deviation, halvings) - tally.deviation
    part, rest = gaps.shape[1] / len(weights), totals[len(gaps) :]
    pairs = [
        estimates.of_classes([histograms[0], other], np.vstack([own, rest]), part, tally.deviation)
        for other, own in zip(histograms[1:], squares, strict=True)
    ]
    return _compared(engine, pairs)


def of_numbers(
    scores: Fixed, labels: Fixed, weights: Fixed, rho: float, shift: float = 0, scale: float = 1
) -> Evaluation | None:
    """For predictions and labels in the encoding's units. The client alone needs its `shift` and `scale`."""
    clip, count = _EXACT_CLIP if math.isinf(rho) else _NOISED_CLIP, len(scores)
    scores, labels = scores.rounded(_SCORE_BITS), labels.rounded(_SCORE_BITS)
    small = _clipped(concatenate([labels[None], scores - labels]), clip) / clip
    squares = _times(small, small)
    errors = concatenate([squares[1:], (squares[1:2] - squares[2:]).within(squares.bound)])
    terms = _times(
        concatenate([weights[None], small[:1], squares, _times(errors, errors), _times(squares, squares[0])]),
        weights,
    )
    terms = concatenate([weights[None], terms]).within(_ROW_BOUND)
    # As for two classes, a row's weight is spread over two vectors: the more of it in the second, the higher
    # its label. So the two add up to the weight, and are no longer than it.
    upper = ((terms[0] + terms[2]) / 2).rounded(_PART_BITS)
    parts = stack([weights - upper, upper]).within(_ROW_BOUND)
    tally = _Tally(scores, weights, _NUMBER_REACH, rho, len(terms))
    opened, totals = tally.open(parts), tally.totals(terms)
    if scores.engine.seat != CLIENT:
        return None
    histograms = [
        Histogram(
            scores=(shift + scale * middles).tolist(),
            weights=(low + high).tolist(),
            labels=(shift * (low + high) + scale * clip * (high - low)).tolist(),
            edges=(shift + scale * tally.edges(groups)).tolist(),
            deviation=tally.deviation * math.sqrt(2),
        )
        for middles, (low, high), groups in opened
    ]
    common, means, fourths, gaps, [fourth], crossed = np.split(
        totals, np.cumsum([4, count, count, count - 1, 1])
    )
    pairs = [
        estimates.of_numbers(
            [histograms[0], histograms[at]],
            np.r_[common, means[[0, at]], fourths[[0, at]], gaps[at - 1], fourth, crossed[[0, at]]],
            clip * scale,
            tally.deviation,
        )
        for at in range(1, count)
    ]
    return _compared(scores.engine, pairs)
