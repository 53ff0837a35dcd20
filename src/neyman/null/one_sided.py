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
    """(5, count) rows at each σ of the band, given the chance of a smaller limit than each row's."""
    order = np.argsort(share_below)
    first = np.searchsorted(share_below[order], ndtr(BAND))
    return order[(first[:, None] + np.arange(count)).clip(max=len(order) - 1)]
