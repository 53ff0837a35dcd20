"""All that a belt asks of a null distribution, however it was obtained."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy.special import ndtri

from neyman.data.inputs import check_level
from neyman.data.space import Space
from neyman.null.calibration import Calibration
from neyman.numerics import Array
from neyman.numerics.optimise import Batched
from neyman.statistics import Statistic

LEAST_BEYOND = 3  # a p-value is quoted once this many simulations are expected beyond the observation
_BETWEEN = 100  # pairs
GRID_COUNTS = {1: [25, 97, 385, 1_537], 2: [25, 49, 97, 193], 3: [13, 25, 49]}  # nodes along each axis


class Null(ABC):
    """The distribution of `statistic` at every θ in `space`, which holds the p parameters of interest.

    Throughout, θ is (n, p), `summary` is (n, k), and `conditions` is (n, g), where g may be 0.
    """

    statistic: Statistic
    space: Space
    pairs: Calibration | None  # None where the distribution is assumed

    @property
    def scanned(self) -> Space:
        """`space`, with the scales on which it is best searched."""
        return self.space

    @property
    def discrete(self) -> bool:
        """Whether it lists recurring outcomes, so that its p-values jump."""
        return False

    @property
    def simulates(self) -> bool:
        """Whether each θ that is tested costs simulations, so that inversion must be frugal."""
        return False

    @abstractmethod
    def pvalue(self, theta: Array, summary: Array, conditions: Array) -> Array:
        """(n,) P(T ≥ t | θ), the largest over the nuisances."""

    @abstractmethod
    def critical(self, theta: Array, conditions: Array, level: float) -> Array:
        """(n,) the largest value of the statistic that is accepted."""

    @abstractmethod
    def excess(self, summary: Array, conditions: Array, level: float) -> Batched:
        """At most 0 inside each row's region, at least -1, and about quadratic around its best fit."""

    @abstractmethod
    def grids(self) -> list[Array]:
        """(m, p) nodes on which a search for regions may start, from the coarsest to the finest."""

    @abstractmethod
    def obstacle(self, level: float) -> str:
        """Why `level` cannot be resolved, and the remedy; empty if it can."""

    @abstractmethod
    def method(self) -> str:
        """How it was obtained, in sentences for a paper."""

    @abstractmethod
    def one_sided(self, direction: int) -> CalibratedNull:
        """The null of the statistic that rejects only θ above (1), or only θ below (-1), the best fit."""

    def pvalue_error(self, pvalue: Array) -> Array:
        """The Monte Carlo standard error of these p-values."""
        raise ValueError("Only toys know the error of a p-value. Confirm it with toys, or see coverage().")

    def check(self, level: float) -> float:
        """`level`, if it is one that can be resolved."""
        if obstacle := self.obstacle(level := check_level(level)):
            raise ValueError(obstacle)
        return level


class CalibratedNull(Null):
    """A null that rests on simulations. Limits and significance ask it more, of a `OneSided` statistic."""

    statistic: Any
    pairs: Calibration

    @abstractmethod
    def cls_excess(
        self, summary: Array, conditions: Array, level: float, no_signal: float
    ) -> tuple[Batched, Array]:
        """`excess`, for p-values over those of θ = `no_signal`; and the rows that are too rare to resolve."""

    @abstractmethod
    def typical_at(self, value: float) -> Array:
        """(strata, m, k) summaries of observations that θ = `value` gives, at each σ of `STRATA`."""

    def too_near(self, no_signal: float, limits: Array) -> Array:
        """(n,) whether too few simulations lie between `no_signal` and each limit to resolve it."""
        if self.simulates:
            return np.zeros(len(limits), dtype=bool)
        side = self.statistic.direction
        distances = np.sort(side * (self.pairs.theta[:, 0] - no_signal))
        return (side * (limits - no_signal) > 0) & (
            side * (limits - no_signal) < distances[distances > 0][:_BETWEEN].max(initial=0)
        )

    @abstractmethod
    def simulations_near(self, value: float) -> tuple[float, float]:
        """The number of simulations that vouch for the tail at θ = `value`, and the number in all."""


def accepted(pvalue: Any, level: Any) -> Array:
    """A p-value that equals 1 - level rejects, whatever its rounding."""
    return pvalue > 1 - level + 1e-12


def score_excess(score: Array, level: float) -> Array:
    """Normal scores in the form of `Null.excess`."""
    return np.logaddexp(0, score) ** 2 / np.logaddexp(0, ndtri(level)) ** 2 - 1
