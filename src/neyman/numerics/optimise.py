"""Minima and roots of many small problems at once, from function values alone.

Every function here is ``f(rows, points)``: for (n,) problem numbers and (n, m, d) or (1, m, d) points it
gives (n, m) values.
"""

from collections.abc import Callable
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from neyman.numerics import Array
from neyman.numerics.threads import over_rows

Batched = Callable[[Array, Array], Array]


@cache
def spread(count: int, d: int) -> Array:
    """Points that fill the unit cube evenly, the same every time: Sobol's, at the centres of their cells."""
    if d == 1:
        return np.linspace(0, 1, count)[:, None]
    from scipy.stats import qmc  # a slow import, which one parameter never needs

    points = qmc.Sobol(d, scramble=False).random_base2((count - 1).bit_length())
    return points[:count] + 0.5 / len(points)


def lattice(count: int, d: int) -> Array:
    """(countᵈ, d) whole numbers: every node of a grid."""
    return np.indices([count] * d).reshape(d, -1).T


def search(f: Batched, n: int, lower: Array, upper: Array) -> tuple[Array, Array]:
    """The lowest point in the box and its value: the best of a scan, refined."""
    count = 33 if len(lower) == 1 else 128
    unit, width, decades = spread(count, len(lower)), upper - lower, (lower > 0) & (upper > 100 * lower)
    points, spans = lower + width * unit, np.tile(width, (count, 1))
    if decades.any():  # scan evenly in the logarithm too
        rate = np.log(np.where(decades, upper, 1) / np.where(decades, lower, 1))
        points = np.vstack(
            [points, np.where(decades, lower * np.exp(rate * unit), points).clip(lower, upper)]
        )
        spans = np.vstack([spans, np.where(decades, np.minimum(rate * points[count:], width), width)])
    starts = over_rows(lambda rows: f(rows, points[None]).argmin(axis=1), n, len(points))
    return descend(f, points[starts], lower, upper, spans[starts] * 0.5 / count ** (1 / len(lower)))


def descend(f: Batched, start: Array, lower: Array, upper: Array, step: Array) -> tuple[Array, Array]:
    """Newton's method inside a box, from (n, d) starts. `step` is a first guess at the width of a minimum."""
    n, d = start.shape
    lower, upper, step = (np.broadcast_to(a, (n, d)) for a in (lower, upper, step))

    def solve(rows: Array) -> Array:
        point, scale = start[rows].clip(lower[rows], upper[rows]), step[rows].copy()
        value = f(rows, point[:, None])[:, 0].copy()
        active = np.flatnonzero(np.isfinite(value))
        for _ in range(30):
            if not len(active):
                break
            at = rows[active]
            moved, lowered, rise = _newton(f, at, point[active], lower[at], upper[at], scale[active])
            gain = value[active] - lowered
            better = gain > 0
            distance = np.abs(moved - point[active]) * better[:, None]
            point[active[better]], value[active[better]] = moved[better], lowered[better]
            shrunk = scale[active] * np.where(better, 0.25, 0.1)[:, None]
            settled = (rise < 1e-2) & (gain < 1e-5) | (shrunk < 1e-7 * step[at]).all(axis=1)
            scale[active] = np.maximum(shrunk, np.minimum(distance / 4, step[at]))
            active = active[~settled]
        return np.column_stack([point, value])

    found = over_rows(solve, n, 1 + d + d * d)
    return found[:, :-1], found[:, -1]


def derivatives(f: Batched, rows: Array, centre: Array, step: Array) -> tuple[Array, Array, Array]:
    """Gradient and Hessian in units of `step`, and the values on the stencil, by central differences."""
    d = centre.shape[1]
    eye, pairs = np.eye(d), np.array(list(combinations(range(d), 2)), dtype=int).reshape(-1, 2).T
    both = eye[pairs[0]] + eye[pairs[1]]
    values = f(rows, centre[:, None] + step[:, None] * np.vstack([np.zeros(d), eye, -eye, both, -both]))
    finite = np.nan_to_num(values, nan=1e100).clip(-1e100, 1e100)
    up, down, along, against = np.split(finite[:, 1:] - finite[:, :1], [d, 2 * d, 2 * d + len(both)], axis=1)
    bend = up + down
    hessian = bend[:, :, None] * eye
    mixed = (along + against - bend[:, pairs[0]] - bend[:, pairs[1]]) / 2
    hessian[:, pairs[0], pairs[1]] = hessian[:, pairs[1], pairs[0]] = mixed
    return (up - down) / 2, hessian, finite


def _newton(
    f: Batched, rows: Array, point: Array, lower: Array, upper: Array, scale: Array
) -> tuple[Array, ...]:
    scale = np.minimum(scale, (upper - lower) / 2)
    centre = point.clip(lower + scale, upper - scale)
    gradient, hessian, values = derivatives(f, rows, centre, scale)
    shift = np.divide(point - centre, scale, out=np.zeros_like(point), where=scale > 0)
    gradient = gradient + np.einsum("nij,nj->ni", hessian, shift)
    free = ~(((point <= lower) & (gradient > 0)) | ((point >= upper) & (gradient < 0)))
    gradient, hessian = gradient * free, hessian * free[:, :, None] * free[:, None]
    floor = 1e-3 * np.abs(gradient).max(axis=1, keepdims=True) + 1e-300
    if point.shape[1] == 1:
        move = gradient / np.maximum(np.abs(hessian[:, 0]), floor)
    else:
        bend, axes = np.linalg.eigh(hessian)
        along = np.einsum("nji,nj->ni", axes, gradient) / np.maximum(np.abs(bend), floor)
        move = np.einsum("nij,nj->ni", axes, along)
    trials = point[:, None] - (move * scale)[:, None] * np.array([1, 0.3, 0.03])[:, None]
    trials = trials.clip(lower[:, None], upper[:, None])
    results = f(rows, trials)
    pick = np.arange(len(rows)), results.argmin(axis=1)
    rise = np.abs(np.diagonal(hessian, axis1=1, axis2=2)).max(axis=1)
    return trials[pick], results[pick], rise


def count_leading(holds: Callable[[Array], Array], shape: Any, size: int) -> Array:
    """A binary search in many rows at once: at how many of its first `size` positions each row `holds`."""
    count, step = np.zeros(shape, dtype=int), 1 << size.bit_length()
    while step := step // 2:
        further = np.minimum(count + step, size)
        count = np.where(holds(further - 1), further, count)
    return count


def crossing(
    f: Batched, rows: Array, inner: Array, outer: Array, f_inner: Array, f_outer: Array, steps: int = 40
) -> Array:
    """Where `f`, of order one, passes zero between (n, d) points with f ≤ 0 and points with f > 0.

    Regula falsi with the Anderson-Björck rule, bisecting where that stalls, as it does at a jump.
    SciPy's `find_root` cannot be given the values at the ends, and takes several times as long.
    """
    found = np.empty(len(rows))
    active = np.arange(len(rows))
    a, b = np.zeros(len(rows)), np.ones(len(rows))
    f_a, f_b = f_inner.clip(-1e3), f_outer.clip(max=1e3)
    direction = outer - inner
    for iteration in range(steps):
        t = (a + b) / 2 if iteration >= 6 and iteration % 4 else a + (b - a) * f_a / (f_a - f_b)
        found[active] = t
        points = inner[active] + t[:, None] * direction[active]
        value = f(rows[active], points[:, None])[:, 0].clip(-1e3, 1e3)
        same = (value > 0) == (f_b > 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            damping = 1 - value / f_b
        f_a = np.where(same, f_a * np.where(damping > 0, damping, 0.5), f_b)
        a, b, f_b = np.where(same, a, b), t, value
        going = (np.abs(value) > 1e-6) & (np.abs(a - b) > 1e-9)
        if not going.all():
            active, a, b, f_a, f_b = (v[going] for v in (active, a, b, f_a, f_b))
        if not len(active):
            break
    return inner + found[:, None] * direction
