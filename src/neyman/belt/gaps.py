"""Parts of a space that the pairs leave out, where nothing is claimed.

A gap has a sharp rim: the pairs beside it are dense enough that it would have held many. A tail that thins
out slowly is no gap, and nor is the room between the nodes of a grid.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from neyman.data.axes import Integer
from neyman.data.space import Space
from neyman.data.straightening import Straightening
from neyman.numerics import Array
from neyman.numerics.arrays import distinct_rows
from neyman.numerics.optimise import Batched

_LEAST = 0.01  # of an axis or of a plane; across less, the null is interpolated
_WIDER = 30  # times the spacing of the values beside it. Chance gives that once in 10⁸ spacings
_WIDER_ON_A_GRID = 4
_BESIDE = 20  # values
_MOST_BINS, _IN_A_BIN = 64, 8
_SHARP = 4  # pairs a bin, just beyond the rim
_FAR = 0.2  # of the plane's side; so far from every pair is a gap, however slowly they thin out
_MOST_PLANES = 10  # parameters whose pairs are searched


class Stretch(NamedTuple):
    axis: int
    lower: float
    upper: float


class Hole(NamedTuple):
    axes: tuple[int, int]
    edges: list[Array]  # between the bins of each axis
    empty: Array  # (bins, bins)


@dataclass(frozen=True, eq=False)
class Gaps:
    space: Space
    stretches: list[Stretch]
    holes: list[Hole]

    @classmethod
    def of(cls, theta: Array, space: Space) -> Gaps | None:
        """Among the (n, d) θ of the pairs. None if there are none."""
        scale = Straightening(space)
        unit = (scale(theta) - scale.straight.lower) / scale.straight.width
        columns = enumerate(zip(theta.T, unit.T, space.are(Integer), strict=True))
        stretches = [Stretch(j, *ends) for j, column in columns for ends in _stretches(*column)]
        planes = combinations(range(len(space) if len(space) <= _MOST_PLANES else 0), 2)
        holes = [Hole(axes, *found) for axes in planes if (found := _hole(theta[:, axes], unit[:, axes]))]
        return cls(space, stretches, holes) if stretches or holes else None

    def hold(self, theta: Array) -> Array:
        """(...) whether each of the (..., d) θ lies in a gap."""
        inside = np.zeros(theta.shape[:-1], dtype=bool)
        for j, lower, upper in self.stretches:
            inside |= (lower < theta[..., j]) & (theta[..., j] < upper)
        for axes, edges, empty in self.holes:
            inside |= empty[
                *(np.searchsorted(cuts, theta[..., j]) for j, cuts in zip(axes, edges, strict=True))
            ]
        return inside

    def closed(self, excess: Batched) -> Batched:
        """`excess`, with every θ in a gap outside the region."""

        def outside_gaps(rows: Array, points: Array) -> Array:
            values = excess(rows, points)
            return np.where(self.hold(points), values.clip(0) + 1, values)

        return outside_gaps

    def across(self, limits: Array, direction: int) -> Array:
        """Limits on one parameter, each moved to the far side of a gap that it falls in."""
        for _, lower, upper in self.stretches:
            limits = np.where((lower < limits) & (limits < upper), upper if direction > 0 else lower, limits)
        return limits

    def __str__(self) -> str:
        names = self.space.names
        places = [f"{names[j]} between {lower:.4g} and {upper:.4g}" for j, lower, upper in self.stretches]
        for (i, j), edges, empty in self.holes:
            middle = [
                cuts[min(int(np.median(at)), len(cuts) - 1)]
                for cuts, at in zip(edges, np.nonzero(empty), strict=True)
            ]
            places.append(
                f"{empty.mean():.0%} of the plane of {names[i]} and {names[j]}, around ({middle[0]:.4g}, "
                f"{middle[1]:.4g})"
            )
        return "; ".join(places[:5]) + f"; and {len(places) - 5} more places" * (len(places) > 5)


def _stretches(values: Array, unit: Array, whole: bool) -> list[tuple[float, float]]:
    values, first = np.unique(values, return_index=True)
    steps, found = np.diff(unit[first]), []
    regular = len(steps) > 1 and np.median(np.abs(np.diff(np.log(steps.clip(1e-300))))) < 0.05
    wider = _WIDER_ON_A_GRID if regular else _WIDER
    for i in np.flatnonzero(steps > _LEAST):
        sides = [
            side for side in (steps[max(i - _BESIDE, 0) : i], steps[i + 1 : i + 1 + _BESIDE]) if len(side)
        ]
        # A median, since the next gap may lie among those steps. That of random steps is 0.7 of their mean.
        beside = max((np.median(side) / 0.7 for side in sides), default=np.inf)
        if steps[i] > wider * beside and not (whole and values[i + 1] - values[i] < 2):
            found.append((float(values[i]), float(values[i + 1])))
    return found


def _hole(theta: Array, unit: Array) -> tuple[list[Array], Array] | None:
    from scipy import ndimage

    first = distinct_rows(theta)[0]
    on_a_grid = np.prod([len(np.unique(values)) for values in theta.T]) <= 4 * len(first) < len(theta)
    side = _MOST_BINS if on_a_grid else int(min(np.sqrt(len(first) / _IN_A_BIN), _MOST_BINS))
    # Only the bins that hold a value are kept, so the room between nodes, or a stretch, is no hole.
    bins = [
        np.unique((column * side).astype(int).clip(0, side - 1), return_inverse=True)[1]
        for column in unit[first].T
    ]
    counts = np.zeros([each.max() + 1 for each in bins])
    np.add.at(counts, tuple(bins), _SHARP if on_a_grid else 1)
    if counts.all():
        return None
    labels, _ = ndimage.label(counts == 0)
    empty = ndimage.distance_transform_edt(counts == 0) > _FAR * side
    for label in np.flatnonzero(np.bincount(labels.ravel())[1:] >= max(_LEAST * counts.size, 3)) + 1:
        rim = ndimage.binary_dilation(labels == label)
        beyond = ndimage.binary_dilation(rim) & ~rim
        if on_a_grid or (beyond.any() and counts[beyond].mean() >= _SHARP):
            # A bin on the rim may be empty by chance.
            empty |= labels == label if on_a_grid else ndimage.binary_erosion(labels == label, border_value=1)
    edges = []
    for values, index in zip(theta[first].T, bins, strict=True):
        values, ends = np.sort(values), np.cumsum(np.bincount(index))[:-1]
        edges.append((values[ends - 1] + values[ends]) / 2)
    return (edges, empty) if empty.any() else None
