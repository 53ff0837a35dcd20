"""How well the pairs support each θ, and the margin that follows where they are thin.

The model and the null are both fitted to pairs, and both err most where they must extrapolate: on faces, in
corners, and in the tail of a prior. How much detail a fit needed in the crowded middle says nothing of those
places. So the error is taken to be that of a polynomial of fixed degree, fitted to the same values of θ.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from neyman.data.space import Space
from neyman.numerics import Array
from neyman.numerics.optimise import spread
from neyman.numerics.samples import at_most
from neyman.numerics.threads import over_rows

_DEGREES = {1: 8, 2: 6, 3: 5, 4: 4, 5: 4, 6: 3, 7: 3, 8: 3}  # by the number of axes; more get a parabola each
_PLENTY = 20_000  # pairs; fewer get a lower degree
_BLUR = 0.07  # σ, at 30,000 pairs: what a smooth fit misses, across several axes or beside discrete outcomes
_FLAT = 12  # effective coefficients, which noise alone can give a fit
_CAUTION = 3.0  # standard errors, for the model's error and the null's together
_ADDING_UP = 5  # axes, up to which their errors add in quadrature
_MOST = {
    1: 0.5,
    2: 1.5,
}  # σ, and 2.5 with more axes: a corner can lie far from every pair, but no end of a line


@dataclass(frozen=True, eq=False)
class Evidence:
    lower: Array
    upper: Array
    orders: Array  # (terms, axes) of Legendre polynomials
    root: Array  # (terms, terms), of the covariance of their coefficients
    usual: float  # the error among the pairs themselves
    least: float  # the margin there
    caution: float  # the margin for each unit of further error

    @classmethod
    def of(cls, points: Array, precision: Array, space: Space, freedom: float, blurred: float) -> Evidence:
        """`points` hold θ, which `space` bounds, and then any conditions. The null's fit used `freedom`, and
        `blurred` is the share of `_BLUR` that it is open to."""
        d, lower, upper = points.shape[1], points.min(axis=0), points.max(axis=0)
        lower[: len(space)], upper[: len(space)] = space.lower, space.upper
        degree = max(round(_DEGREES.get(d, 2) * min(precision.sum() / _PLENTY, 1) ** 0.2), 2)
        factors = combinations_with_replacement(range(d + 1), degree)
        orders = np.array([np.bincount(each, minlength=d + 1)[:d] for each in factors])
        orders = orders if d in _DEGREES else orders[(orders > 0).sum(axis=1) < 2]
        orders = orders[(orders < [len(np.unique(values)) for values in points.T]).all(axis=1)]
        rows, upper = at_most(40_000, len(points)), np.where(upper > lower, upper, 2 * np.abs(lower) + 1)
        design = cls(lower, upper, orders, np.empty(0), 0.0, 0.0, 0.0)._design(points[rows])
        gram = (design * precision[rows]) @ design.T * precision.sum() / precision[rows].sum()
        prior = np.diag((1.0 + orders.sum(axis=1)) ** 2)  # finer detail is fainter
        root, size = np.linalg.inv(np.linalg.cholesky(gram + prior)), precision.sum()
        # A null that is the same everywhere leaves less to miss.
        uneven = np.clip(freedom / _FLAT - 1, 0, 1)
        least = _BLUR * blurred * uneven * (30_000 / size) ** (1 / 3)
        caution = _CAUTION * (1 + uneven) / 2 * np.sqrt(min(d, _ADDING_UP))
        return cls(
            lower, upper, orders, root, float(np.sqrt(len(orders) / size)), float(least), float(caution)
        )

    def _design(self, points: Array) -> Array:
        """(terms, n), each with a mean square of 1 over the box."""
        unit = (2 * (points - self.lower) / (self.upper - self.lower) - 1).clip(-1, 1)
        degree = int(self.orders.max())
        values = np.polynomial.legendre.legvander(unit, degree) * np.sqrt(2 * np.arange(degree + 1) + 1)
        design = np.ones((len(self.orders), len(points)))
        for orders, along in zip(self.orders.T, values.transpose(1, 2, 0), strict=True):
            design[orders > 0] *= along[orders[orders > 0]]
        return design

    def error(self, points: Array) -> Array:
        """(n,) the standard error of that polynomial, for a response of unit noise."""

        def of(rows: Array) -> Array:
            return np.linalg.norm(self.root @ self._design(points[rows]), axis=0)

        return over_rows(of, len(points), len(self.orders) // 4 + 1)

    def unreached(self) -> Array | None:
        """The corner with the least evidence, if even the greatest margin is too little for it."""
        d = len(self.lower)
        corners = self.lower + (self.upper - self.lower) * spread(1 << min(d + 1, 8), d).round()
        errors = self.error(corners)
        beyond = self.caution * (errors.max() - self.usual) > _MOST.get(d, 2.5)
        return corners[errors.argmax()] if beyond else None

    def margin(self, points: Array) -> Array:
        """(n,) what is taken off the normal score of a p-value."""
        thin = self.caution * (self.error(points) - self.usual).clip(0)
        return (self.least + thin).clip(max=_MOST.get(points.shape[1], 2.5))
