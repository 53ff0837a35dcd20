"""Small parts of the space where the pairs lie measurably above the fitted null, and the margin added there.

A model can be wrong in a narrow band that no smooth fit resolves. So bumps of every size are tried along each
axis and each pair and triple of axes, and the most significant one is added, until none is left.
"""

from dataclasses import dataclass
from functools import cache
from itertools import combinations

import numpy as np

from neyman.numerics import Array
from neyman.numerics.smoothing import Axis

_SIGNIFICANT = 4.0  # σ; chance passes it about once in several fits, and then only widens a small part
_MOST_PATCHES = 30
_FINEST = {1: 128, 2: 32, 3: 8}  # gaps between the narrowest bumps, by the number of axes that they cross
_MOST_AXES = {1: 64, 2: 10, 3: 5}  # up to which bumps across that many are tried
# Only the upper tail matters, so a score counts from 0 to 2.6. For a normal one that has this mean and
# variance, and the mean rises by half of any shift.
_TOP, _MEAN, _VARIANCE = 2.6, 0.3975, 0.335


@dataclass(frozen=True, eq=False)
class Patches:
    axes: tuple[Axis, ...]
    centres: Array  # (patches, axes), from 0 to 1
    widths: Array  # (patches, axes); infinite along an axis that a patch does not depend on
    heights: Array  # (patches,) in normal scores

    @classmethod
    def of(cls, axes: tuple[Axis, ...], points: Array, scores: Array, precision: Array) -> Patches:
        """From the normal score that the fitted null gives each pair."""
        d, unit = len(axes), _positions(axes, points)
        views = [
            _View(unit, list(chosen), precision)
            for order, most in _MOST_AXES.items()
            if d <= most
            for chosen in combinations(range(d), order)
        ]
        found = np.empty((0, 2 * d + 1))
        while views and len(found) < _MOST_PATCHES:
            surplus = precision * (scores.clip(0, _TOP) - _MEAN)
            significance, patch = max((view.worst(surplus) for view in views), key=lambda each: each[0])
            if significance < _SIGNIFICANT:
                break
            scores = scores - patch[-1] * _bump(unit, patch[:d], patch[d:-1])
            found = np.vstack([found, patch])
        return cls(axes, found[:, :d], found[:, d:-1], found[:, -1])

    def __call__(self, points: Array) -> Array:
        """(n,) the margin that they add."""
        total, unit = np.zeros(len(points)), _positions(self.axes, points) if len(self.heights) else points
        for centre, width, height in zip(self.centres, self.widths, self.heights, strict=True):
            total += height * _bump(unit, centre, width)
        return total


class _View:
    """The pairs in a fine histogram across some of the axes."""

    def __init__(self, unit: Array, chosen: list[int], precision: Array) -> None:
        self.d, self.chosen = unit.shape[1], chosen
        self.centres, self.widths, self.bumps = _bumps(_FINEST[len(chosen)])
        bins = self.bumps.shape[1]
        self.shape = (bins,) * len(chosen)
        self.cell = np.ravel_multi_index((unit[:, chosen].T * bins).astype(int).clip(0, bins - 1), self.shape)
        self.pairs = self._under(self.bumps**2, precision) + 5  # so that a few pairs alone make no patch

    def _under(self, bumps: Array, values: Array) -> Array:
        sums = np.bincount(self.cell, values, np.prod(self.shape)).reshape(self.shape)
        for _ in self.chosen:
            sums = np.tensordot(sums, bumps, (0, 1))
        return sums

    def worst(self, surplus: Array) -> tuple[float, Array]:
        """The greatest significance of any bump; and its centre, widths and height, side by side."""
        sums = self._under(self.bumps, surplus)
        significance = sums / np.sqrt(_VARIANCE * self.pairs)
        best = np.unravel_index(significance.argmax(), sums.shape)
        centre, width = np.zeros(self.d), np.full(self.d, np.inf)
        centre[self.chosen], width[self.chosen] = self.centres[list(best)], self.widths[list(best)]
        height = 2 * sums[best] / self.pairs[best] * (1 + 1 / max(significance[best], 1))  # plus its error
        return significance[best], np.hstack([centre, width, height])


@cache
def _bumps(finest: int) -> tuple[Array, Array, Array]:
    """Centres, widths, and (bumps, bins) values along one axis."""
    gaps = 2 ** np.arange(1, finest.bit_length())
    centres = np.concatenate([np.linspace(0, 1, count + 1) for count in gaps])
    widths, bins = np.repeat(0.8 / gaps, gaps + 1), (np.arange(2 * finest) + 0.5) / (2 * finest)
    return centres, widths, _bump(bins[:, None], centres[:, None, None], widths[:, None, None])


def _bump(unit: Array, centre: Array, width: Array) -> Array:
    return np.exp(-(((unit - centre) / width) ** 2).sum(axis=-1) / 2)


def _positions(axes: tuple[Axis, ...], points: Array) -> Array:
    return np.column_stack([axis(values) for axis, values in zip(axes, points.T, strict=True)])
