"""Maxima of many log-likelihoods at once, by Fisher scoring inside a box.

``f(rows, points)`` gives (n, m) heights, and (r, n, m) residuals whose slopes J make the curvature JᵀJ.
Each row's m points lie within a tiny step of one another.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from neyman.numerics import Array
from neyman.numerics.threads import over_rows

WithResiduals = Callable[[Array, Array], tuple[Array, Array]]

_STEP = 1e-6  # of a finite difference, in coordinates of order one
_SETTLED = 1e-3  # nats that another step would gain
_ROUGH = 0.03  # the same, as a share of the fall from the top, where it is added as predicted
_MOST_STEPS = 40
_HOPELESS = 15.0  # nats below the likeliest start


class Place(NamedTuple):
    theta: Array  # (n, d)
    height: Array
    slope: Array  # (n, free)
    curvature: Array  # (n, free, free)


def slopes(f: WithResiduals, rows: Array, theta: Array, free: list[int]) -> Place:
    """Along the `free` coordinates. A little curvature is added, so that no step is longer than the box."""
    stencil = _STEP * np.eye(theta.shape[1] + 1, theta.shape[1], -1)[[0, *(j + 1 for j in free)]]

    def table(some: Array) -> Array:
        heights, residuals = f(rows[some], theta[some, None] + stencil)
        jacobian = np.moveaxis(residuals[..., 1:] - residuals[..., :1], 0, 2) / _STEP
        return np.hstack([heights, (jacobian @ jacobian.swapaxes(1, 2)).reshape(len(some), len(free) ** 2)])

    height, nearby, products = np.split(
        over_rows(table, len(rows), 20 * len(stencil)), [1, len(stencil)], axis=1
    )
    curvature = products.reshape(-1, len(free), len(free)) + np.eye(len(free)) / 4
    return Place(theta, height[:, 0], (nearby - height) / _STEP, curvature)


def climb(
    at: Callable[[Array, Array], Place],
    rows: Array,
    start: Array,
    lower: Array,
    upper: Array,
    free: list[int],
    top: Any = None,
) -> Place:
    """From each (n, d) start to a maximum over the `free` coordinates. The last step is only predicted.

    ``at(rows, theta)`` gives the slopes along those. With `top`, a height far below that one may be rough.
    """
    best, lower, upper = at(rows, start.copy()), lower[free], upper[free]
    stride, active, to_come = np.ones(len(rows)), np.arange(len(rows)), np.zeros(len(rows))
    for _ in range(_MOST_STEPS):
        trial, slope = best.theta[active], best.slope[active]
        here = trial[:, free]
        loose = ~((here <= lower) & (slope < 0) | (here >= upper) & (slope > 0))
        bend = np.where(loose[:, None] & loose[..., None], best.curvature[active], np.eye(len(free)))
        move = stride[active, None] * np.linalg.solve(bend, (slope * loose)[..., None])[..., 0]
        trial[:, free], promised = (here + move).clip(lower, upper), (slope * move).sum(axis=1)
        to_come[active] = ((trial[:, free] - here) * slope).sum(axis=1).clip(0, promised) / 2
        going = promised / 2 > (_SETTLED if top is None else _ROUGH * (1 + np.abs(top - best.height)[active]))
        if not len(active := active[going]):
            break
        there = at(rows[active], trial[going])
        share = (there.height - best.height[active]) / promised[going]
        for kept, new in zip(best, there, strict=True):
            kept[active[share > 0]] = new[share > 0]
        # A parabola through the step says how long it should have been.
        stride[active] *= np.where(np.abs(share - 0.5) > 0.2, 0.5 / (1 - share).clip(0.2, 3), 1)
    return best._replace(height=best.height + to_come)


def separate_summits(
    f: WithResiduals,
    rows: Array,
    starts: Array,
    heights: Array,
    promise: Array,
    lower: Array,
    upper: Array,
    most: int,
) -> tuple[Array, Array]:
    """(most, n, d) maxima and their heights, which are -∞ where there are fewer.

    `starts` are (n, m, d), with their `heights` and the log of their `promise`. One that lies on the
    flank of a maximum that has been found is not climbed from.
    """
    n, free = len(starts), list(range(starts.shape[2]))
    found, tops = np.repeat(starts[None, :, 0], most, axis=0), np.full((most, n), -np.inf)
    open_ = promise > promise.max(axis=1, keepdims=True) - _HOPELESS
    for turn in range(most):
        if not len(w := np.flatnonzero(open_.any(axis=1))):
            break
        best = np.where(open_[w], heights[w], -np.inf).argmax(axis=1)
        summit = climb(partial(slopes, f, free=free), rows[w], starts[w, best], lower, upper, free)
        found[turn, w], tops[turn, w], open_[w, best] = summit.theta, summit.height, False
        offsets = starts[w] - summit.theta[:, None]
        fall = ((offsets @ summit.curvature) * offsets).sum(axis=2) / 2
        open_[w] &= fall > 2 * (summit.height[:, None] - heights[w]) + 3
    return found, tops
