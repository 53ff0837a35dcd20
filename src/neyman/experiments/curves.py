"""A histogram as a function of θ: a Chebyshev series of the least degree that follows it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from math import comb

import numpy as np

from neyman.data.space import Space
from neyman.data.straightening import Straightening
from neyman.numerics import Array
from neyman.numerics.optimise import spread

_DEGREES = (1, 2, 4, 6, 9, 13, 18, 26, 40, 64, 128)
_MOST_TERMS = 1_000
_STEP = 1e-6


@dataclass(frozen=True, eq=False)
class Curve:
    space: Space  # of the parameters that it depends on
    axes: Array  # their places in θ
    orders: Array  # (terms, axes)
    coefficients: Array  # (terms, bins)

    @classmethod
    def through(cls, histogram: Callable[[Array], Array], space: Space, noise: Array) -> Curve | None:
        """It errs by under a twentieth of the data's (bins,) `noise`. None if no series that is short enough
        does."""
        points = space.at(spread(8, len(space) + 1)[:, 1:])
        moved = [np.where(np.arange(len(space)) == j, points[::-1], points) for j in range(len(space))]
        here = [histogram(point) for point in points[:3]]
        axes = [
            j
            for j, each in enumerate(moved)
            if not np.array_equal(here, [histogram(point) for point in each[:3]])
        ] or [0]
        own = space.select(axes)
        unit, values = np.empty((0, len(axes))), np.empty((0, len(noise)))
        for degree in (d for d in _DEGREES if comb(d + len(axes), d) <= _MOST_TERMS):
            factors = combinations_with_replacement(range(len(axes) + 1), degree) if len(axes) > 1 else ()
            orders = np.array(
                [np.bincount(each, minlength=len(axes) + 1)[:-1] for each in factors]
                or np.arange(degree + 1)[:, None]
            )
            # The points crowd towards the ends, as a polynomial needs, and those of lower degrees serve
            # again.
            more = (1 - np.cos(np.pi * spread(3 * len(orders) + 8, len(axes) + 1)[len(unit) :, 1:])) / 2
            theta = np.tile(points[0], (len(more), 1))
            theta[:, axes] = _at(own, more)
            unit, values = np.vstack([unit, more]), np.vstack([values, *map(histogram, theta)])
            curve = cls(own, np.array(axes), orders, np.empty(0))
            design = curve._design(2 * unit - 1)
            coefficients = np.linalg.lstsq(design, values)[0]
            variance = noise**2 + np.abs(values)
            if ((values - design @ coefficients) ** 2 / variance).sum(axis=1).max() < 0.05**2:
                return replace(curve, coefficients=coefficients)
        return None

    def _design(self, centred: Array) -> Array:
        values = np.polynomial.chebyshev.chebvander(centred, int(self.orders.max()))
        return np.prod([values[:, j, orders] for j, orders in enumerate(self.orders.T)], axis=0)

    def _centred(self, theta: Array) -> Array:
        scale = Straightening(self.space)
        return 2 * (scale(theta) - scale.straight.lower) / scale.straight.width - 1

    def __call__(self, theta: Array) -> Array:
        """(n, bins) at (n, d or more) parameters."""
        return self._design(self._centred(theta[:, self.axes])) @ self.coefficients

    def slopes(self, theta: Array, values: Array) -> Array:
        """(n, bins, axes), given the `values` there."""
        own = theta[:, self.axes]
        steps = _STEP * np.minimum(self.space.width, np.where(self.space.lower > 0, own, np.inf))
        steps = np.where(own + steps > self.space.upper, -steps, steps)
        moved = [
            self._design(self._centred(own + steps * one)) @ self.coefficients
            for one in np.eye(len(self.axes))
        ]
        return (np.stack(moved, axis=2) - values[..., None]) / steps[:, None]


def _at(space: Space, unit: Array) -> Array:
    """`Space.at`, without rounding to whole values."""
    scale = Straightening(space)
    return scale.invert(scale.straight.lower + scale.straight.width * unit)
