"""From the owners' sums to a model. The penalty is |w|^2 / 2C on standardised columns, less the intercept."""

from collections.abc import Sequence

import numpy as np

from protocols.aggregate.design import FRACTION_BITS, Design, Floats
from protocols.tables.encode.encoding import Encoding

_ROUNDING = 2.0 ** (5 - FRACTION_BITS)  # Above the rounding of a sum, even with a thousand owners.
_FLOAT_ERROR = 1e-13
_CONVERGED = 1e-9
Evaluation = tuple[list[float], Floats]
"""A model, and the sums that the owners gave for it."""


class Fit:
    """Holds round 1's sums. A model is a vector on the standardised columns, the intercept first."""

    def __init__(self, design: Design, sums: Floats, inverse_penalty: float) -> None:
        self.design, self.rows = design, sums[0, 0]
        products, lift = sums[:-1, :-1], design.lift()
        totals = lift @ products[0]
        for place, word in enumerate(design.words):
            if word.kind == "missing":  # Owners put 0 for a missing value. This moves it to the mean.
                lift[place - 1] += totals[place - 1] / max(self.rows - totals[place], 1) * lift[place]
        self._means = lift @ products[0] / self.rows
        lift[:, 0] -= self._means
        squares = np.einsum("ij,ij->i", lift @ products, lift)
        noise = _ROUNDING + _FLOAT_ERROR * self.rows * (1 + self._means**2)
        # A column whose variance is lost in the rounding counts as constant.
        self._used = squares > 8 * noise
        for group in design.groups.values():
            if len(held := [place for place in group if self._used[place]]) == 2:
                self._used[held[0]] = False  # With two levels, each indicator is 1 less the other.
        self._deviations = np.sqrt(squares[self._used] / self.rows)
        self._noise = float(np.max(noise[self._used] / squares[self._used], initial=0))
        self._basis = np.vstack([np.eye(1, design.size - 1), lift[self._used] / self._deviations[:, None]])
        self._products, self._with_label = self._basis @ products @ self._basis.T, self._basis @ sums[:-1, -1]
        self._penalty = np.diag(np.arange(len(self._basis)) > 0) / inverse_penalty

    def least_squares(self, penalised: float) -> Floats:
        """Directions that are mere rounding, as between duplicate columns, get no weight."""
        matrix = self._products + penalised * self._penalty
        sizes, directions = np.linalg.eigh(matrix)
        kept = sizes > self._noise * self.rows * np.sqrt(len(sizes))
        model: Floats = directions[:, kept] @ (self._with_label @ directions[:, kept] / sizes[kept])
        return model

    def _expansion(self) -> Floats:
        """The optimum of log 2 + (1/2 - y) t + t^2 / 8, which is the loss to second order in the logit t."""
        model = 4 * self.least_squares(4)
        model[0] -= 2
        return model

    def one_shot(self) -> Floats:
        """The expansion's optimum, rescaled as in discriminant analysis."""
        slope, rate = self.least_squares(4)[1:], self._with_label[0] / self.rows
        # The columns are centred, so the two classes' totals add up to zero.
        positive, negative = (self._with_label[1:] / (self.rows * share) for share in (rate, rate - 1))
        weights = slope / (rate * (1 - rate) * max(1 - slope @ (positive - negative), _CONVERGED))
        return np.concatenate([[np.log(rate / (1 - rate)) - weights @ (positive + negative) / 2], weights])

    def newton(self, history: Sequence[Evaluation]) -> tuple[Floats, bool]:
        """The next point, and whether it is the optimum. A step that made things worse is halved."""
        if not history:
            return self._expansion(), False
        points = [np.array(point) for point, _ in history]
        losses = [
            sums[-1, -1] + point @ self._penalty @ point / 2
            for point, (_, sums) in zip(points, history, strict=True)
        ]
        best = int(np.argmin(losses))
        point, sums = points[best], history[best][1]
        gradient = self._basis @ sums[:-1, -1] + self._penalty @ point
        hessian = self._basis @ sums[:-1, :-1] @ self._basis.T + self._penalty
        step = np.linalg.lstsq(hessian, gradient)[0]
        return point - step / 2 ** (len(history) - 1 - best), bool(gradient @ step < _CONVERGED * self.rows)

    def for_owners(self, model: Floats) -> list[float]:
        """The model as weights of z, the row as the owners scale it (see `design`)."""
        return [float(weight) for weight in model @ self._basis]

    def in_own_units(self, model: Floats) -> tuple[float, dict[str, float], Encoding]:
        """The intercept, the coefficients, and the encoding, in which a missing number becomes the mean."""
        words, label = self.design.words, self.design.label
        weights = np.zeros(len(words))
        weights[self._used] = label.scale * model[1:] / self._deviations
        scales = np.array([word.scale for word in words])
        means = np.array([word.shift for word in words]) + scales * self._means
        intercept = label.shift + label.scale * model[0] - weights / scales @ means
        shown = [
            word if word.indicator else word.model_copy(update={"shift": float(mean)})
            for word, mean in zip(words, means, strict=True)
        ]
        coefficients = {
            word.name: float(weight / word.scale) for word, weight in zip(words, weights, strict=True)
        }
        return (
            float(intercept),
            coefficients,
            self.design.encoding.model_copy(update={"words": [*shown, label]}),
        )
