"""Coordinates in which a space is searched and smoothed: the logarithm along each `Log` axis."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neyman.data.axes import Log
from neyman.data.space import Space
from neyman.numerics import Array


@dataclass(frozen=True, eq=False)
class Straightening:
    """Values may have the first few columns of `space` only."""

    space: Space

    @cached_property
    def _logarithmic(self) -> Array:
        return np.flatnonzero(self.space.are(Log))

    @cached_property
    def straight(self) -> Space:
        axes = self.space.axes.items()
        return Space(**{n: (np.log(a.lower), np.log(a.upper)) if isinstance(a, Log) else a for n, a in axes})

    def __call__(self, theta: Array) -> Array:
        log, straight = self._logarithmic[self._logarithmic < theta.shape[-1]], theta.astype(float)
        straight[..., log] = np.log(theta[..., log].clip(1e-300)).clip(
            self.straight.lower[log], self.straight.upper[log]
        )
        return straight

    def invert(self, straight: Array) -> Array:
        """Exact on the bounds."""
        theta, ends = straight.copy(), (self.space.lower, self.space.upper)
        for j in self._logarithmic[self._logarithmic < straight.shape[-1]]:
            on_bounds = [straight[..., j] == end[j] for end in (self.straight.lower, self.straight.upper)]
            theta[..., j] = np.select(on_bounds, [end[j] for end in ends], np.exp(straight[..., j]))
        return theta
