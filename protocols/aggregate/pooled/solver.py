"""The cloud's linear algebra. The penalty is |w|^2 / 2C on standardised columns, less the intercept."""

import numpy as np

from protocols.aggregate.design import Design
from protocols.aggregate.sums import FRACTION_BITS
from protocols.arrays import Floats

_ROUNDING = 2.0 ** (5 - FRACTION_BITS)  # Above the rounding of a sum, even with a thousand owners.
_FLOAT_ERROR = 1e-13
_FLAT = 1e-7


class Fit:
    """Holds the pooled moments. A model is a vector on the standardised columns, the intercept first."""

    def __init__(self, design: Design, moments: Floats, inverse_penalty: float | None) -> None:
        self.design, self.moments, self.rows = design, moments, moments[0, 0]
        products, lift = moments[:-1, :-1], design.lift()
        self.totals = totals = lift @ products[0]
        for place, word in enumerate(design.words):
            if word.kind == "missing":  # Owners put 0 for a missing value. This moves it to the mean.
                lift[place - 1] += totals[place - 1] / max(self.rows - totals[place], 1) * lift[place]
        self.means = lift @ products[0] / self.rows
        lift[:, 0] -= self.means
        squares = np.einsum("ij,ij->i", lift @ products, lift)
        noise = _ROUNDING + _FLOAT_ERROR * self.rows * (1 + self.means**2)
        # A column whose variance is lost in the rounding counts as constant.
        self.varied = squares > 8 * noise
        self.used = self.varied.copy()
        for group in design.groups.values():
            if len(held := [place for place in group if self.used[place]]) == 2:
                self.used[held[0]] = False  # With two levels, each indicator is 1 less the other.
        self.deviations = np.sqrt(squares.clip(0) / self.rows)
        shifts, scales = np.array([(word.shift, word.scale) for word in design.words]).reshape(-1, 2).T
        shares = shifts + scales * self.means
        self.binary = (
            np.isclose((scales * self.deviations) ** 2, shares * (1 - shares), 1e-4, 0) & self.varied
        )
        """The words that hold only 0 and 1, as far as their mean and variance tell. Numbers can be such."""
        self.flags = self.binary[self.used]
        self.units = (scales * self.deviations)[self.used]
        """For each weight of a model but the intercept: whether its word is binary, and its deviation."""
        self.basis = np.vstack([np.eye(1, design.size), lift[self.used] / self.deviations[self.used, None]])
        """Takes z to the standardised columns."""
        self.products = self.basis @ products @ self.basis.T
        self.penalty = np.diag(np.arange(len(self.basis)) > 0) / (inverse_penalty or np.inf)
        sizes, directions = np.linalg.eigh(self.products)
        rounding = np.max(noise[self.used] / squares[self.used], initial=_FLOAT_ERROR)
        self.span = directions[:, sizes > rounding * self.rows * np.sqrt(len(sizes))]
        """The directions that the rows determine. Others, as between duplicate columns, get no weight."""

    def keep_curved(self, hessian: Floats) -> None:
        """Drops the directions in which the loss is flat: for Cox, all that is constant within each owner."""
        sizes, directions = np.linalg.eigh(self.span.T @ hessian @ self.span)
        self.span = self.span @ directions[:, np.abs(sizes) > _FLAT * sizes.max()]

    def standardised(self, expansion: Floats) -> tuple[Floats, Floats, float]:
        """Its Hessian, gradient and corner."""
        hessian = self.basis @ expansion[:-1, :-1] @ self.basis.T
        return hessian, self.basis @ expansion[:-1, -1], float(expansion[-1, -1])

    def inverse(self, hessian: Floats) -> Floats:
        """With the penalty. Noise can turn a weak direction's curvature negative, so its sign is dropped."""
        sizes, directions = np.linalg.eigh(self.span.T @ (hessian + self.penalty) @ self.span)
        roots: Floats = self.span @ directions / np.sqrt(np.abs(sizes).clip(_ROUNDING))
        return roots @ roots.T

    def least_squares(self) -> tuple[Floats, Floats, int]:
        """The model, its covariance, and the residuals' degrees of freedom."""
        _, with_label, squares = self.standardised(self.moments)
        inverse, freedom = self.inverse(self.products), round(self.rows) - self.span.shape[1]
        model = inverse @ with_label
        residual = np.maximum(squares - 2 * model @ with_label + model @ self.products @ model, _ROUNDING)
        return model, inverse * residual / freedom, freedom
