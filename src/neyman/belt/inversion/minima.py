"""Many parameters, and needles that no grid resolves: pieces grown from minima.

A normal distribution is fitted to the part of the region around each minimum. Draws from their mixture give
the size, and the outermost draws are where the search for each extent starts.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtri

from neyman.belt.inversion.pieces import Pieces, evaluate
from neyman.data.space import Space
from neyman.numerics import Array
from neyman.numerics.optimise import Batched, crossing, derivatives, descend, spread

_SCANNED, _TRIES = 1_024, 16
_DRAWS = (256, 256, 512, 2_048)  # around each minimum, in each round of fitting
_WIDE = 2.0  # every fourth draw goes this much further, to find the horns


class Parts(NamedTuple):
    """One for each minimum."""

    size: Array
    covariance: Array  # (parts, d, d)
    tips: Array  # (parts, 2d, d): the outermost points that are inside, down each axis and then up each


def from_minima(excess: Batched, rows: Array, space: Space, log: Array) -> Pieces:
    """Parts whose boxes overlap are one piece. `log` marks the axes that are logarithms."""
    owner, centre = _minima(excess, rows, space)
    if not len(owner):
        return Pieces(owner, centre, centre, np.empty(0))
    shape = _ellipsoids(excess, owner, centre, space)
    each = (
        _sampled(excess, row, centre[owner == row], shape[owner == row], space, log)
        for row in np.unique(owner)
    )
    parts = Parts(*map(np.concatenate, zip(*each, strict=True)))
    lower, upper = _extents(excess, owner, parts, space)
    reaches = (lower[:, None] <= upper).all(axis=2) & (owner[:, None] == owner)
    _, piece = connected_components(reaches & reaches.T)
    order = np.argsort(piece)
    first = np.flatnonzero(np.diff(piece[order], prepend=-1))
    ends = np.minimum.reduceat(lower[order], first), np.maximum.reduceat(upper[order], first)
    return Pieces(owner[order[first]], *ends, np.bincount(piece, parts.size))


def _minima(excess: Batched, rows: Array, space: Space) -> tuple[Array, Array]:
    """Points inside each region that no straight path joins, and the rows that they belong to."""
    scan = space.lower + space.width * spread(_SCANNED, len(space))
    starts = scan[np.argsort(evaluate(excess, rows, scan[None]), axis=1)[:, :_TRIES]]
    found, separate = starts.copy(), np.zeros(starts.shape[:2], dtype=bool)

    def highest_towards_those_found(which: Array, points: Array) -> Array:
        row, earlier = np.nonzero(separate[which])
        path = np.linspace(points[row], found[which[row], earlier], 7, axis=1)
        heights = np.full((len(which), _TRIES), np.inf)
        if len(row):
            heights[row, earlier] = excess(rows[which[row]], path)[:, 1:].max(axis=1)
        return heights.min(axis=1)

    at_starts = evaluate(excess, rows, starts)
    for i in range(_TRIES):
        # A start from which the way to a known minimum leads straight downhill finds nothing new.
        new = highest_towards_those_found(np.arange(len(rows)), starts[:, i]) > at_starts[:, i].clip(0)
        if len(w := np.flatnonzero(new)):
            found[w, i], depth = _descended(
                excess, rows[w], starts[w, i], space.lower, space.upper, space.width / 8
            )
            separate[w, i] = (depth <= 0) & (highest_towards_those_found(w, found[w, i]) > 0)
    return rows[np.nonzero(separate)[0]], found[separate]


def _descended(excess: Batched, owner: Array, start: Array, *box_and_step: Array) -> tuple[Array, Array]:
    return descend(lambda r, points: excess(owner[r], points), start, *box_and_step)


def _ellipsoids(excess: Batched, owner: Array, centre: Array, space: Space) -> Array:
    """(n, d, d) the covariance that each part would have if the excess were quadratic."""
    step = np.tile(space.width / 20, (len(owner), 1))
    for _ in range(3):  # match the stencil to the part
        hessian = derivatives(excess, owner, centre.clip(space.lower + step, space.upper - step), step)[1]
        bend, axes = np.linalg.eigh(hessian)
        inverse = (axes / np.abs(bend).clip(0.1)[:, None]) @ axes.swapaxes(1, 2)
        shape = inverse * step[:, None] * step[..., None]
        along = np.abs(np.diagonal(hessian, axis1=1, axis2=2))
        step = np.minimum(step / np.sqrt(along.clip(1e-2)), space.width / 4)
    return 2 * shape / (len(space) + 2)


def _sampled(excess: Batched, row: int, mean: Array, covariance: Array, space: Space, log: Array) -> Parts:
    """One row's parts, by importance sampling from a mixture that is fitted again in each round."""
    (k, d), seen, labels = mean.shape, [mean], [np.arange(len(mean))]
    for count in _DRAWS:
        root = np.linalg.cholesky(covariance * (1 + 2 / d + 1e-9 * np.eye(d)))
        normal = ndtri(spread(count, d)) * np.where(np.arange(count) < count / 4, _WIDE, 1)[:, None]
        points = (mean[:, None] + normal @ root.swapaxes(1, 2)).reshape(-1, d)
        points = points[((points >= space.lower) & (points <= space.upper)).all(axis=1)]
        points = points[excess(np.array([row]), points[None])[0] <= 0]
        squares = (((points - mean[:, None]) @ np.linalg.inv(root).swapaxes(1, 2)) ** 2).sum(axis=2)
        density = 0.75 * np.exp(-squares / 2) + 0.25 * np.exp(-squares / (2 * _WIDE**2)) / _WIDE**d
        density /= np.diagonal(root, axis1=1, axis2=2).prod(axis=1)[:, None] * (2 * np.pi) ** (d / 2)
        volumes = density / density.sum(axis=0) ** 2 / count  # (k, points), shared among the parts
        seen.append(points)
        labels.append(density.argmax(axis=0))

        shares = volumes / volumes.sum(axis=1, keepdims=True).clip(1e-300)
        effective = shares.sum(axis=1) / (shares**2).sum(axis=1).clip(1e-300)
        trust = (effective / (effective + d))[:, None]
        mean = mean + trust * (shares @ points - mean)
        offsets = points - mean[:, None]
        measured = (offsets.swapaxes(1, 2) * shares[:, None]) @ offsets
        covariance = covariance + trust[..., None] * (measured - covariance)
        covariance[effective == 0] /= 9
    inside, label = np.concatenate(seen), np.concatenate(labels)
    outward = np.where((label == np.arange(k)[:, None])[..., None], np.hstack([-inside, inside]), -np.inf)
    return Parts(volumes @ np.exp(points[:, log].sum(axis=1)), covariance, inside[outward.argmax(axis=1)])


def _extents(excess: Batched, owner: Array, parts: Parts, space: Space) -> tuple[Array, Array]:
    """Where the least excess over the other parameters passes zero, outward from each tip."""
    d, tips = len(space), parts.tips.reshape(-1, len(space)).copy()
    part, side, axis = (a.ravel() for a in np.indices((len(owner), 2, d)))
    fixed, everyone = np.eye(d, dtype=bool)[axis], np.arange(len(part))
    variance = np.diagonal(parts.covariance, axis1=1, axis2=2)
    lean = parts.covariance[part, axis] / variance[part, axis, None]
    step = 1 / np.sqrt(np.diagonal(np.linalg.inv(parts.covariance), axis1=1, axis2=2))

    def profile(which: Array, points: Array) -> Array:
        value = points[:, 0]
        start = tips[which] + lean[which] * (value - tips[which, axis[which], None])
        lower, upper = (np.where(fixed[which], value, bound) for bound in (space.lower, space.upper))
        best, least = _descended(excess, owner[part[which]], start, lower, upper, step[part[which]])
        tips[which[least <= 0]] = best[least <= 0]
        return np.sqrt((least + 1).clip(0))[:, None] - 1

    bound, outer = np.array([space.lower, space.upper])[side, axis], tips[everyone, axis]
    f_outer = profile(everyone, outer[:, None, None])[:, 0].clip(max=0)
    inner, f_inner, stride, w = (
        outer.copy(),
        f_outer.copy(),
        (side - 0.5) * np.sqrt(variance[part, axis]),
        everyone,
    )
    while len(w := w[(f_outer[w] <= 0) & (outer[w] != bound[w])]):
        inner[w], f_inner[w] = outer[w], f_outer[w]
        outer[w] = (outer[w] + stride[w]).clip(space.lower[axis[w]], space.upper[axis[w]])
        f_outer[w], stride = profile(w, outer[w, None, None])[:, 0], 2 * stride
    if len(cut := np.flatnonzero(f_outer > 0)):
        outer[cut] = crossing(
            profile, cut, inner[cut, None], outer[cut, None], f_inner[cut], f_outer[cut], 3
        )[:, 0]
    lower, upper = outer.reshape(-1, 2, d).swapaxes(0, 1)
    return lower, upper
