"""An owner's own model, at which it expands its loss for a single upload, and how far that can be trusted."""

import numpy as np

from protocols.aggregate.guards.rows import Rows
from protocols.aggregate.local.likelihoods import Expansion, expand
from protocols.aggregate.settings import Family
from protocols.aggregate.sums import Checks, Sums
from protocols.arrays import Floats

_WARM_START_ROWS = 10_000
_CLOSE = 0.1  # The squared length of a Newton step, in standard errors.
_MOST_STEPS = 40
_ROUGHEST = 2


class OwnFit:
    """A ridge keeps it finite on any rows. That biases nothing, as the upload holds the true gradient."""

    def __init__(self, family: Family, rows: Rows) -> None:
        self._family, self._rows = family, rows
        self._varied, self._ridge = rows.ridge
        exposure = len(rows) if rows.offsets is None else np.exp(rows.offsets).sum()
        events = rows.labels.sum() + 0.5
        others = {"logistic": len(rows) + 1 - events, "poisson": exposure, "cox": events}[family]
        self._start = np.eye(1, rows.design.size)[0] * np.log(events / others)
        self.weights = self._start
        if (step := len(rows) // _WARM_START_ROWS) > 1:
            self._descend(rows.take(slice(None, None, step)))
        self.expansion = self._descend(rows)

    def _descend(self, rows: Rows) -> Expansion:
        """Newton's method, which halves a step that made things worse."""
        least, step, weights = np.inf, np.zeros_like(self.weights), self.weights
        for _ in range(_MOST_STEPS):
            expansion, pull = expand(self._family, rows, weights), self._ridge @ (weights - self._start)
            if (loss := expansion.loss + pull @ (weights - self._start) / 2) < least:
                least, best, self.weights = loss, expansion, weights
                step = np.linalg.solve(expansion.hessian + self._ridge, expansion.gradient + pull)
                if step @ (expansion.gradient + pull) < _CLOSE:
                    break
            else:
                step /= 2
            weights = self.weights - step
        return best

    def examine(self) -> tuple[Floats, Sums]:
        """The gradient's expected third-order term, as in Firth's correction; and the sums for the gauge."""
        expansion, size = self.expansion, len(self.weights)
        covariance = np.linalg.inv(expansion.hessian + self._ridge)
        means, third = self._rows.moments[0, :-1] / len(self._rows), expansion.curvatures * expansion.skews
        # The mean score stands for the intercept, which would depend on where the bounds happen to lie.
        errors = np.sqrt(np.r_[means @ covariance @ means, covariance.diagonal()[1:]])
        centre = np.zeros(size)
        if self._family == "cox":  # Its scores count only against those of the others at risk.
            centre += sum(block @ third[run] for run, block in self._rows.blocks()) / (third.sum() or 1)
        bias, skewness, roughness, tails = np.zeros((4, size))
        for run, block in self._rows.blocks():
            centred = block - centre[:, None] if centre.any() else block
            pulls = covariance @ centred
            variances = np.einsum("ij,ij->j", pulls, centred)  # Of each row's score.
            bias += centred @ (third[run] * variances / 2)
            pulls[0] = means @ pulls
            squares = pulls * pulls
            roughness += squares @ (expansion.curvatures[run] * variances)
            skewness += np.multiply(squares, pulls, out=pulls) @ third[run]
            tails += np.square(squares, out=squares) @ (third[run] ** 2 * variances)
        rows, used = len(self._rows), np.r_[True, self._varied[1:]]
        rough, tail = (roughness / errors**2)[used].max(), (tails / errors**4)[used].max()
        checks = Checks(
            short=rough > _ROUGHEST,
            roughness=rows * min(rough, _ROUGHEST),
            tails=rows * min(tail, _ROUGHEST),
            parameters=np.trace(covariance @ expansion.hessian),
            curvature=expansion.curvatures.sum(),
        )
        # Moving weight j by d errs by about a_j d^2 / (2 sqrt(all rows)) of the pooled standard error.
        scales = np.sqrt(rows) * np.abs(skewness) / errors**5 * self._varied
        slopes = skewness / errors**6
        return bias, Sums(
            checks=np.array(checks),
            spreads=scales * self.weights ** np.arange(3)[:, None],
            precisions=np.array([1 / errors**2, slopes, slopes * self.weights]) * self._varied,
        )
