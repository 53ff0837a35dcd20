"""The statistic behind limits and significance, and the band of its values."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from neyman.data import Blocks
from neyman.null.edges import Edges
from neyman.numerics import Array
from neyman.numerics.arrays import distinct_rows
from neyman.statistics import Statistic

BAND = (-2, -1, 0, 1, 2)  # σ
STRATA = np.arange(-10, 11) / 4  # σ, at which observations without signal stand for all the others


@dataclass(frozen=True, eq=False, repr=False)
class OneSided(Statistic):
    """The signed root of `base` above its minimum: large when θ lies beyond the best fit in `direction`.

    A best fit held at a bound is treated as a Gaussian measurement's would be. At a fixed θ that changes no
    test, and it keeps the distribution close to one normal curve right up to the bound.
    """

    base: Statistic
    edges: Edges
    direction: int

    def summarise(self, blocks: Blocks) -> Array:
        return self.extend(self.base.summarise(blocks))

    def extend(self, summary: Array) -> Array:
        first, same = distinct_rows(summary)
        best, least = self.base.minimum(summary[first], self.edges.space)
        return np.column_stack([summary, best[same], least[same]])

    def evaluate(self, theta: Array, summary: Array) -> Array:
        theta = self.edges.inset(theta)
        rise = self.base.evaluate(theta, summary[..., :-2]) - summary[..., -1]
        return self.direction * self.edges.signed_root(
            rise, theta[..., 0] > summary[..., -2], self.edges.distances(theta)
        )


def band_rows(share_below: Array, count: int) -> Array:
    """(strata, count) rows at each σ of `STRATA`, given the chance of a smaller limit than each row's."""
    order = np.argsort(share_below, kind="stable")
    first = np.searchsorted(share_below[order], ndtr(STRATA))
    return order[(first[:, None] + np.arange(count)).clip(max=len(order) - 1)]


def band_of(limits: Array) -> Array:
    """The quantiles at each σ of `BAND`, of the (strata, count) limits of those rows. NaN counts as least."""
    weights = np.diff(ndtr(np.hstack([-np.inf, (STRATA[1:] + STRATA[:-1]) / 2, np.inf])))
    order = np.argsort(np.where(np.isnan(limits), -np.inf, limits), axis=None)
    below = np.cumsum(np.repeat(weights / limits.shape[1], limits.shape[1])[order])
    return limits.ravel()[order[np.searchsorted(below, ndtr(BAND))]]
