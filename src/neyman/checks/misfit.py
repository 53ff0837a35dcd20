"""Could any θ have given this observation? A test that needs no truth.

Each column's mean and spread are smooth functions of θ. The statistic is the χ² of an observation's columns
at its own estimate, and held-out pairs give that statistic's distribution at every θ.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr

from neyman.data.results import Result, flag_text
from neyman.data.scaling import Scale
from neyman.data.space import Space
from neyman.data.straightening import Straightening
from neyman.null.conditional import UPPER_TAIL, Conditional, Ranks
from neyman.numerics import Array
from neyman.numerics.samples import at_most, local_precision
from neyman.numerics.smoothing import Basis, Smoother
from neyman.numerics.threads import over_rows, serial_blas

UNUSUAL = 1e-4  # the p-value below which an observation is flagged


class Rows(NamedTuple):
    """Observations as these tests see them. `best` holds the estimates, and then the known conditions."""

    numbers: Array
    best: Array


@dataclass(frozen=True, eq=False, repr=False)
class GoodnessOfFit(Result):
    """(n,) p-values of the hypothesis that some θ in the space gave each observation, and the `chi_square` of
    its columns at its estimate. Both are NaN for a row that is `unusable`."""

    pvalue: Array
    chi_square: Array

    @property
    def unusual(self) -> Array:
        """(n,) whether the p-value is below 10⁻⁴."""
        return self.pvalue < UNUSUAL

    @property
    def unusable(self) -> Array:
        """(n,) whether the row has a gap or an infinity where the simulations had none."""
        return np.isnan(self.pvalue)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        return np.asarray(self.pvalue, dtype)

    def heading(self) -> str:
        return f"Goodness of fit of {len(self.pvalue):,} observations"

    def columns(self) -> dict[str, Any]:
        return {
            "pvalue": self.pvalue,
            "chi_square": self.chi_square,
            "flags": flag_text(unusual=self.unusual, unusable=self.unusable),
        }


@dataclass(frozen=True, eq=False)
class Expected:
    """What the columns look like at each point: θ, and then the known conditions."""

    straighten: Straightening
    scale: Scale
    may_miss: Array  # the columns that get a second one, which says whether they are missing
    basis: Basis
    coefficients: Array  # (basis, 2 k): the means, and the spreads
    least: Array  # (k,) spreads
    whiten: Array

    @classmethod
    def of(cls, numbers: Array, points: Array, weights: Array, space: Space) -> Expected:
        straighten, later = Straightening(space), np.empty(0)
        scale, may_miss = (
            Scale.of(numbers[at_most(4_000, len(numbers))]),
            np.flatnonzero(~np.isfinite(numbers).all(axis=0)),
        )
        basis = Basis.around(
            straighten(points),
            straighten.straight.bounds.values(),
            coarse=len(points) < 1_500 or points.shape[1] > 5,
        )
        values, there = cls(straighten, scale, may_miss, basis, later, later, later)._features(numbers)
        design, weights = (
            basis.design(straighten(points)),
            local_precision(points, weights, np.ones(len(points))),
        )
        gram = (design.T * weights) @ design
        penalty = np.diag(np.minimum(basis.scales, 1.0)) + 1e-6 * np.eye(len(gram))

        def fitted(values: Array, stiffness: float) -> Array:
            return np.linalg.solve(gram + stiffness * penalty, (design.T * weights) @ values)

        means = fitted(values, 0.1)
        for _ in range(8 * bool(len(may_miss))):  # a missing value stands at its own mean
            means = fitted(np.where(there, values, design @ means), 0.1)
        residuals = (values - design @ means) * there
        usual = np.abs(residuals).sum(axis=0) / there.sum(axis=0).clip(1)
        spreads, least = fitted(np.where(there, np.abs(residuals), usual), 10), usual / 5 + 1e-6
        residuals = (residuals / (design @ spreads).clip(least)).clip(-8, 8)
        covariance, k = (residuals.T * weights) @ residuals / weights.sum(), len(usual)
        # Few rows for many columns would make up correlations.
        covariance += np.diag(np.diagonal(covariance) * k / len(points) + 1e-6)
        sizes, axes = np.linalg.eigh(covariance)
        return cls(
            straighten,
            scale,
            may_miss,
            basis,
            np.hstack([means, spreads]),
            least,
            axes / np.sqrt(sizes) @ axes.T,
        )

    def _features(self, numbers: Array) -> tuple[Array, Array]:
        there = np.isfinite(numbers)
        values = np.where(there, self.scale(np.where(there, numbers, 0)), 0).clip(-1e4, 1e4)
        return np.hstack([values, ~there[:, self.may_miss]]), np.pad(
            there, ((0, 0), (0, len(self.may_miss))), constant_values=True
        )

    def residuals(self, numbers: Array, straight: Array) -> Array:
        """(n, k), about independent and of unit variance, at points in the coordinates of `straighten`."""
        (values, there), (mean, spread) = self._features(numbers), self._fields(straight)
        return ((values - mean) / spread * there) @ self.whiten

    def directions(self, straight: Array, count: int) -> Array:
        """(n, k, count) how the residuals change over the whole range of each of the first axes."""
        spread, slopes = self._fields(straight)[1], []
        for j, axis in enumerate(self.basis.axes[:count]):
            step = np.eye(straight.shape[1])[j] * np.ptp(axis.knots) / 50
            change = self._fields(straight + step)[0] - self._fields(straight - step)[0]
            slopes.append(25 * change / spread @ self.whiten)
        return np.stack(slopes, axis=2)

    def _fields(self, straight: Array) -> tuple[Array, Array]:
        mean, spread = np.split(self.basis.predict(straight, self.coefficients), 2, axis=1)
        return mean, spread.clip(self.least)

    def chi_square(self, rows: Rows) -> Array:
        def of(some: Array) -> Array:
            return (self.residuals(rows.numbers[some], self.straighten(rows.best[some])) ** 2).sum(axis=1)

        return over_rows(of, len(rows.best), 32)


@dataclass(frozen=True, eq=False)
class Rarity:
    """The distribution of a χ² at every point, which is in the coordinates of a straight space."""

    ranks: Ranks
    null: Conditional

    @classmethod
    def of(cls, values: Array, points: Array, weights: Array, space: Space) -> Rarity:
        precision = local_precision(points, weights, np.ones(len(values)), values)
        ranks, basis = Ranks.of(values, precision), Basis.around(points, space.bounds.values(), coarse=True)
        return cls(ranks, Conditional.fit(Smoother(basis, points), ranks(values), precision, UPPER_TAIL))

    def pvalue(self, values: Array, points: Array) -> Array:
        scores = over_rows(lambda some: self.null.at(points[some])(self.ranks(values[some])), len(values), 32)
        # The estimate can absorb all of a single column. What is then left is rounding, and rejects nothing.
        return np.maximum(ndtr(-scores), chdtrc(1, values.clip(0)))


@dataclass(frozen=True, eq=False)
class Misfit:
    expected: Expected
    held: Rows  # the pairs that calibrate it
    truth: Array  # their points
    weights: Array
    rarity: Rarity

    @classmethod
    @serial_blas()
    def of(cls, numbers: Array, points: Array, best: Array, weights: Array, space: Space) -> Misfit:
        """The first rows have an estimate in `best`. Up to half calibrate, and the rest give `Expected`."""
        n = min(len(best), len(numbers) // 2)
        expected = Expected.of(numbers[n:], points[n:], np.abs(weights[n:]), space)
        sound, straighten = np.flatnonzero(np.isfinite(best[:n]).all(axis=1)), expected.straighten
        held, truth = Rows(numbers[sound], best[sound]), points[sound]
        rarity = Rarity.of(expected.chi_square(held), straighten(truth), weights[sound], straighten.straight)
        return cls(expected, held, truth, local_precision(truth, weights[sound], np.ones(len(sound))), rarity)

    def test(self, rows: Rows) -> tuple[Array, Array]:
        """The p-values, and the χ²."""
        values = self.expected.chi_square(rows)
        return self.rarity.pvalue(values, self.expected.straighten(rows.best)), values
